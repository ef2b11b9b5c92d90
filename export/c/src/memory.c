/* The rehearsal buffer, whatever its codec, and the sampling of what a step replays. */
#include "jpeg.h"
#include "learner.h"

static const ecl_buffer *const buffer = &ecl_model.buffer;
static const ecl_composites *const composites = &ecl_model.composites;

static uint32_t composed(void) { return composites->classes * composites->examples; }

/* The place of a class among the composites, or their number if it has none. */
static uint32_t composite_of(uint32_t output) {
    uint32_t place = 0;
    while (place < composites->classes && composites->outputs[place] != output) place++;
    return place;
}

static uint32_t composed_of(uint32_t output) {
    return composite_of(output) < composites->classes ? composites->examples : 0;
}

uint32_t ecl_memory_size(const edgecl_learner *learner) { return composed() + learner->now.examples; }

uint32_t ecl_class_size(edgecl_learner *learner, uint32_t output) {
    return composed_of(output) + ECL_PART(uint32_t, learner, class_sizes)[output];
}

/* Samples one of the classes that have examples, but for one, so that a rare class is replayed as often as any. */
uint32_t ecl_draw_class(edgecl_learner *learner, uint32_t except) {
    uint32_t present = 0, output = 0;
    for (uint32_t each = 0; each < learner->now.classes; each++) present += each != except && ecl_class_size(learner, each);
    uint32_t skipped = ecl_below(&learner->now.replay_generator, present);
    while (output == except || !ecl_class_size(learner, output) || skipped--) output++;
    return output;
}

uint32_t ecl_draw_of_class(edgecl_learner *learner, uint32_t output) {
    uint64_t *generator = &learner->now.replay_generator;
    if (buffer->finds_copies && ECL_PART(uint32_t, learner, crowded)[output])
        return ecl_draw_among_copies(learner, output);
    uint32_t index = ecl_below(generator, ecl_class_size(learner, output)), synthetic = composed_of(output);
    if (index < synthetic) return composite_of(output) * synthetic + index;
    return composed() + ecl_member(learner, output, index - synthetic);
}

void ecl_draw_replay(edgecl_learner *learner, int count, uint32_t *slots) {
    uint32_t left = (uint32_t)count, stored = ecl_memory_size(learner);
    if (ecl_model.recipe.replay_by_class) {
        while (left--) *slots++ = ecl_draw_of_class(learner, ecl_draw_class(learner, ecl_model.outputs));
        return;
    }
    /* Samples examples without replacement (Floyd's algorithm). If there are too few, all come first. */
    if (left > stored) {
        for (uint32_t i = 0; i < left - left % stored; i++) *slots++ = i % stored;
        left %= stored;
    }
    for (uint32_t drawn = 0; drawn < left; drawn++) {
        uint32_t last = stored - left + drawn, slot = ecl_below(&learner->now.replay_generator, last + 1);
        for (uint32_t earlier = 0; earlier < drawn; earlier++)
            if (slots[earlier] == slot) slot = last;
        slots[drawn] = slot;
    }
}

void ecl_decode_stored(edgecl_learner *learner, uint32_t stored_slot, void *into) {
    uint32_t length;
    const uint8_t *payload = ecl_payload(learner, stored_slot, ECL_PART(uint8_t, learner, record), &length);
    if (buffer->codec == ECL_RAW) memcpy(into, payload, length);
    else if (buffer->codec == ECL_LATENT) ecl_unpack_latent(payload, into);
    else if (!ecl_jpeg_decode(buffer->jpeg, ecl_model.image, payload, length, into, ECL_PART(uint8_t, learner, codec)))
        ecl_fail(learner, EDGECL_BAD_EXAMPLE);
}

uint16_t ecl_example(edgecl_learner *learner, uint32_t slot, void *into) {
    if (slot < composed()) {
        ecl_spend(learner, composites->macs);
        ecl_compose(slot, ECL_PART(float, learner, codec), into);
        return composites->outputs[slot / composites->examples];
    }
    ecl_spend(learner, buffer->codec_macs);
    ecl_decode_stored(learner, slot - composed(), into);
    return ECL_PART(uint16_t, learner, stored_outputs)[slot - composed()];
}

/* Encodes `example`, and overwrites it with what that decodes to. A raw image is its own payload, in the same
 * bytes. */
uint32_t ecl_recode(edgecl_learner *learner, void *example, uint8_t *payload) {
    ecl_spend(learner, 2 * buffer->codec_macs);
    if (buffer->codec == ECL_LATENT) ecl_pack_latent(example, payload);
    if (buffer->codec != ECL_JPEG) return buffer->fixed_length;
    uint8_t *scratch = ECL_PART(uint8_t, learner, codec);
    return ecl_jpeg_recode(buffer->jpeg, ecl_model.image, example, payload, buffer->longest, scratch);
}
