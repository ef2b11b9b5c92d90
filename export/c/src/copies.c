/* Near-copies among a class's examples, such as the frames of a camera that does not move. It takes the same random
 * numbers as edgecl/buffer/copies.py.
 *
 * `copy_counts` has each example's near-copies among its classmates, and `crowded` each class's examples that have
 * any. Both follow from the buffer's contents, whatever their order.
 */
#include "learner.h"

#define GRID_SIDE 8
#define SIGNATURE_BYTES 8
#define NEAR 40             /* the summed difference of two signatures: the cells differ by about 6 grey levels */
#define MOST_COPIES 65535u  /* of one class, so that a count fits in two bytes */
#define WHOLE_WEIGHT 65536u /* in replay, of an example that has no copy */

#define COUNTS ECL_PART(uint16_t, learner, copy_counts)
#define CROWDED ECL_PART(uint32_t, learner, crowded)
#define OUTPUTS ECL_PART(uint16_t, learner, stored_outputs)

/* A bit for each cell of the grid, and half of them set: a set bit adds the cell, and a clear one subtracts it. */
static const uint64_t SIGNS[SIGNATURE_BYTES] = {
    0x9036A43CF85DEF90u, 0xB456D4D8881B79F2u, 0x2AF53CE7E2169990u, 0x8784C9867E8C36F5u,
    0x69D610D949574ADDu, 0xFF928945ED10F02Eu, 0x98DEA5333A75186Au, 0xA9CB0A6B6B2C95B8u,
};

static uint8_t *signature_of(edgecl_learner *learner, uint32_t slot) {
    return ECL_PART(uint8_t, learner, signatures) + slot * SIGNATURE_BYTES;
}

/* Random projections of an image's 8x8 grey thumbnail, each modulo 256. */
static void sign(const uint8_t *image, uint8_t *signature) {
    const ecl_shape shape = ecl_model.image;
    const int rows = ECL_LESSER(shape.height, GRID_SIDE), columns = ECL_LESSER(shape.width, GRID_SIDE);
    const uint32_t root = (uint32_t)ecl_root((uint64_t)(rows * columns));
    uint32_t sums[SIGNATURE_BYTES];
    /* A multiple of 256 roots keeps each sum positive, and leaves the signature as it is. */
    for (int i = 0; i < SIGNATURE_BYTES; i++) sums[i] = 256 * root * GRID_SIDE * GRID_SIDE;
    for (int cell = 0; cell < rows * columns; cell++) {
        int top = cell / columns * shape.height / rows, bottom = (cell / columns + 1) * shape.height / rows;
        int left = cell % columns * shape.width / columns * shape.channels;
        int right = (cell % columns + 1) * shape.width / columns * shape.channels;
        uint32_t mean = 0;
        for (int y = top; y < bottom; y++)
            for (int x = left; x < right; x++) mean += image[y * shape.width * shape.channels + x];
        mean /= (uint32_t)((bottom - top) * (right - left));
        for (int i = 0; i < SIGNATURE_BYTES; i++) sums[i] += SIGNS[i] >> cell & 1 ? mean : 0u - mean;
    }
    for (int i = 0; i < SIGNATURE_BYTES; i++) signature[i] = (uint8_t)(sums[i] / root);
}

static bool is_near(edgecl_learner *learner, const uint8_t *signature, uint32_t output, uint32_t slot) {
    if (OUTPUTS[slot] != output) return false;
    const uint8_t *other = signature_of(learner, slot);
    int distance = 0;
    for (int i = 0; i < SIGNATURE_BYTES; i++) {
        int difference = (uint8_t)(signature[i] - other[i]);
        distance += ECL_LESSER(difference, 256 - difference);
    }
    return distance <= NEAR;
}

bool ecl_is_copy(edgecl_learner *learner, uint32_t output, const uint8_t *image) {
    uint8_t signature[SIGNATURE_BYTES];
    if (!ecl_model.buffer.finds_copies) return false;
    sign(image, signature);
    for (uint32_t slot = 0; slot < learner->now.examples; slot++)
        if (is_near(learner, signature, output, slot)) return true;
    return false;
}

static uint32_t most_crowded_class(edgecl_learner *learner) {
    uint32_t most = 0;
    for (uint32_t output = 1; output < learner->now.classes; output++)
        if (CROWDED[output] > CROWDED[most]) most = output;
    return most;
}

/* Whether a near-copy with a record of this size can be stored. It never evicts a varied example, but classes share
 * what room those leave. */
bool ecl_takes_copy(edgecl_learner *learner, uint32_t output, uint32_t size) {
    bool has_place = ecl_has_room(learner, size) || CROWDED[most_crowded_class(learner)] > CROWDED[output] + 2;
    return has_place && CROWDED[output] < MOST_COPIES;
}

/* Finds the example with the most copies, in the class that has most. False if no example has one. */
bool ecl_copy_victim(edgecl_learner *learner, uint32_t *victim) {
    if (!ecl_model.buffer.finds_copies) return false;
    const uint32_t output = most_crowded_class(learner);
    uint32_t most = 0;
    for (uint32_t slot = 0; CROWDED[output] && slot < learner->now.examples; slot++)
        if (OUTPUTS[slot] == output && COUNTS[slot] > most) most = COUNTS[slot], *victim = slot;
    return most > 0;
}

static uint32_t weight_of(edgecl_learner *learner, uint32_t output, uint32_t slot) {
    return OUTPUTS[slot] == output ? WHOLE_WEIGHT / (COUNTS[slot] + 1u) : 0;
}

/* Samples one of a class's examples. Copies of one another together count as one. */
uint32_t ecl_draw_among_copies(edgecl_learner *learner, uint32_t output) {
    uint64_t total = 0;
    for (uint32_t slot = 0; slot < learner->now.examples; slot++) total += weight_of(learner, output, slot);
    uint64_t drawn = ecl_draw(&learner->now.replay_generator) % total;
    for (uint32_t slot = 0;; slot++) {
        uint32_t weight = weight_of(learner, output, slot);
        if (drawn < weight) return slot;
        drawn -= weight;
    }
}

/* Counts the image in `slot`. Later slots are not looked at, so slot 0 starts afresh. */
void ecl_copies_note(edgecl_learner *learner, uint32_t slot, const uint8_t *image) {
    const uint32_t output = OUTPUTS[slot];
    if (!slot) memset(CROWDED, 0, ecl_model.outputs * sizeof(uint32_t));
    sign(image, signature_of(learner, slot));
    COUNTS[slot] = 0;
    for (uint32_t other = 0; other < slot; other++) {
        if (!is_near(learner, signature_of(learner, slot), output, other)) continue;
        CROWDED[output] += (uint32_t)!COUNTS[other]++;
        CROWDED[output] += (uint32_t)!COUNTS[slot]++;
    }
}

/* Mends the counts for the removal of `slot`, which the last example then takes. */
void ecl_copies_release(edgecl_learner *learner, uint32_t slot) {
    const uint32_t output = OUTPUTS[slot], last = learner->now.examples - 1;
    for (uint32_t other = 0; other <= last && COUNTS[slot]; other++) {
        if (other == slot || !is_near(learner, signature_of(learner, slot), output, other)) continue;
        CROWDED[output] -= (uint32_t)!--COUNTS[other];
        CROWDED[output] -= (uint32_t)!--COUNTS[slot];
    }
    COUNTS[slot] = COUNTS[last];
    memmove(signature_of(learner, slot), signature_of(learner, last), SIGNATURE_BYTES);
}
