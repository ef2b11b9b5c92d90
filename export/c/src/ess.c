/* Entropy-based sample selection: of the largest class, a crowded example leaves.
 *
 * `nearest` is each example's exact squared distance to its nearest classmate. Raw images are compared whole,
 * and JPEG ones by their thumbnails.
 */
#include "learner.h"

#define ALONE UINT64_MAX
#define THUMBNAIL_SIDE 4
#define PIECE 256u /* bytes that are compared between two looks at the sum */

static const ecl_buffer *const buffer = &ecl_model.buffer;

#define DISTANCE_MACS (4 * buffer->vector_length + 64) /* what one costs a slice, with its reading */
#define NEAREST ECL_PART(uint64_t, learner, nearest)
#define OUTPUTS ECL_PART(uint16_t, learner, stored_outputs)
/* Runs the next statement for each slot `other` below `end` that holds the class `output`. */
#define FOR_EACH_MEMBER(other, output, end) \
    for (uint32_t other = 0; other < (end); other++) \
        if (OUTPUTS[other] == (output))

static uint8_t *thumbnail_of(edgecl_learner *learner, uint32_t slot) {
    return ECL_PART(uint8_t, learner, thumbnails) + slot * buffer->vector_length;
}

/* The mean of each cell of a grid, rounded down. */
static void shrink(const uint8_t *image, uint8_t *thumbnail) {
    const ecl_shape shape = ecl_model.image;
    const int rows = ECL_LESSER(shape.height, THUMBNAIL_SIDE), columns = ECL_LESSER(shape.width, THUMBNAIL_SIDE);
    for (int cell = 0; cell < rows * columns; cell++) {
        int top = cell / columns * shape.height / rows, bottom = (cell / columns + 1) * shape.height / rows;
        int left = cell % columns * shape.width / columns, right = (cell % columns + 1) * shape.width / columns;
        for (int c = 0; c < shape.channels; c++) {
            int sum = 0;
            for (int y = top; y < bottom; y++)
                for (int x = left; x < right; x++) sum += image[(y * shape.width + x) * shape.channels + c];
            *thumbnail++ = (uint8_t)(sum / ((bottom - top) * (right - left)));
        }
    }
}

static const uint8_t *vector_of(edgecl_learner *learner, uint32_t slot, uint32_t room) {
    uint32_t length;
    if (buffer->codec == ECL_JPEG) return thumbnail_of(learner, slot);
    return ecl_payload(learner, slot, ECL_AT(uint8_t, learner, room), &length);
}

static const uint8_t *query_of(edgecl_learner *learner, uint32_t slot) {
    return vector_of(learner, slot, ecl_model.map.other_record);
}

static inline uint32_t sum_of_squares(const uint8_t *a, const uint8_t *b, size_t count) {
    uint32_t sum = 0;
    for (size_t i = 0; i < count; i++) {
        int16_t difference = (int16_t)(a[i] - b[i]);
        sum += (uint32_t)(difference * difference);
    }
    return sum;
}

/* Exact if it is at most `bound`, and otherwise just some number above that. */
static uint64_t distance(edgecl_learner *learner, const uint8_t *query, uint32_t slot, uint64_t bound) {
    const uint8_t *other = vector_of(learner, slot, ecl_model.map.record);
    uint64_t total = 0;
    uint32_t left = buffer->vector_length;
    for (; left >= PIECE; left -= PIECE, query += PIECE, other += PIECE) {
        total += sum_of_squares(query, other, PIECE); /* compilers turn a loop of constant length into vectors */
        if (total > bound) return total;
    }
    return total + sum_of_squares(query, other, left);
}

uint64_t ecl_ess_entry_macs(edgecl_learner *learner, uint32_t output) {
    return (ECL_PART(uint32_t, learner, class_sizes)[output] + 1u) * buffer->distance_macs;
}

/* In sixteenths of a grey level, rounded down. */
static uint64_t spacing(uint64_t squared) { return squared == ALONE ? 0 : ecl_root(256 * squared); }

/* Equation 5.10 of the thesis: the odds are how much nearer its classmate is than the loneliest one's. */
uint32_t ecl_ess_victim(edgecl_learner *learner, uint32_t output) {
    const uint32_t members = ECL_PART(uint32_t, learner, class_sizes)[output];
    uint64_t widest = 0, sum = 0, *generator = &learner->now.select_generator;
    FOR_EACH_MEMBER(slot, output, learner->now.examples) {
        uint64_t own = spacing(NEAREST[slot]);
        widest = ECL_GREATER(own, widest), sum += own;
    }
    if (members * widest == sum) return ecl_member(learner, output, ecl_below(generator, members));
    uint64_t drawn = ecl_draw(generator) % (members * widest - sum);
    for (uint32_t slot = 0;; slot++) {
        uint64_t odds = OUTPUTS[slot] == output ? widest - spacing(NEAREST[slot]) : 0;
        if (drawn < odds) return slot;
        drawn -= odds;
    }
}

/* Pays for `macs`, unless that would leave too little for the newcomer's entry. */
static bool pays(edgecl_learner *learner, uint64_t macs, uint32_t newcomer) {
    if (learner->now.credit < macs + ecl_ess_entry_macs(learner, newcomer)) return false;
    ecl_spend(learner, macs);
    return true;
}

/* Mends the caches for the removal of the offering's slot. It is `refused` if the MACs for that and for the newcomer
 * are lacking. */
void ecl_ess_release(edgecl_learner *learner, ecl_offering *offering, uint32_t newcomer, ecl_slice *slice) {
    const uint32_t slot = offering->slot, output = OUTPUTS[slot], stored = learner->now.examples;
    const uint64_t others = ECL_PART(uint32_t, learner, class_sizes)[output] - 1u;
    if (ECL_DUE(slice, ECL_INDEX_MACS)) {
        offering->refused = !pays(learner, others * buffer->distance_macs, newcomer);
        offering->copies = offering->repairs = 0;
    }
    if (offering->refused) return;

    uint8_t *bereft = ECL_PART(uint8_t, learner, codec);
    if (ECL_OPENS(slice, ECL_SECTION)) {
        const uint8_t *query = query_of(learner, slot);
        FOR_EACH_MEMBER(other, output, stored) {
            if (!ECL_DUE(slice, DISTANCE_MACS)) continue;
            uint64_t squared = other == slot ? ALONE : distance(learner, query, other, NEAREST[other]);
            offering->copies += !squared;
            offering->repairs += bereft[other] = other != slot && squared == NEAREST[other];
        }
    }
    if (ECL_DUE(slice, 0)) {
        /* A still camera fills a class with copies. While two of them stay, no nearest distance changes. */
        if (offering->copies >= 2) offering->repairs = 0;
        offering->refused = !pays(learner, offering->repairs * (others - 1) * buffer->distance_macs, newcomer);
    }
    if (offering->refused || ECL_STOPPED(slice)) return;
    FOR_EACH_MEMBER(member, output, offering->repairs ? stored : 0) {
        if (!bereft[member] || !ECL_OPENS(slice, ECL_SECTION)) continue;
        const uint8_t *query = query_of(learner, member);
        if (ECL_DUE(slice, ECL_INDEX_MACS)) NEAREST[member] = ALONE;
        FOR_EACH_MEMBER(other, output, stored) {
            if (other == slot || other == member || !ECL_DUE(slice, DISTANCE_MACS)) continue;
            uint64_t squared = distance(learner, query, other, NEAREST[member]);
            NEAREST[member] = ECL_LESSER(squared, NEAREST[member]);
        }
    }
    if (!ECL_DUE(slice, 0)) return;
    NEAREST[slot] = NEAREST[stored - 1];
    if (buffer->codec == ECL_JPEG)
        memmove(thumbnail_of(learner, slot), thumbnail_of(learner, stored - 1), buffer->vector_length);
}

/* Learns of the image in `slot`. Later slots are not looked at. */
void ecl_ess_note(edgecl_learner *learner, uint32_t slot, const uint8_t *image, ecl_slice *slice) {
    if (ECL_DUE(slice, ECL_IMAGE_MACS + ECL_INDEX_MACS)) {
        if (buffer->codec == ECL_JPEG) shrink(image, thumbnail_of(learner, slot));
        NEAREST[slot] = ALONE;
    }
    const uint8_t *query = query_of(learner, slot);
    FOR_EACH_MEMBER(other, OUTPUTS[slot], slot) {
        if (!ECL_DUE(slice, DISTANCE_MACS)) continue;
        uint64_t squared = distance(learner, query, other, ECL_GREATER(NEAREST[slot], NEAREST[other]));
        NEAREST[slot] = ECL_LESSER(squared, NEAREST[slot]);
        NEAREST[other] = ECL_LESSER(squared, NEAREST[other]);
    }
}
