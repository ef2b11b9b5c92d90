/* Selection: which images enter and leave a full buffer. It takes the same random numbers as
 * edgecl/buffer/selection.py. */
#include "learner.h"

static const ecl_buffer *const buffer = &ecl_model.buffer;

static bool admits(edgecl_learner *learner, uint32_t output) {
    ecl_counters *now = &learner->now;
    if (buffer->select == ECL_ESS) return now->credit >= ecl_ess_entry_macs(learner, output);
    if (buffer->select != ECL_RESERVOIR) return true;
    return ecl_draw(&now->select_generator) % now->offered < now->examples || now->offered == now->examples + 1u;
}

static uint32_t largest_class(edgecl_learner *learner) {
    const uint32_t *sizes = ECL_PART(uint32_t, learner, class_sizes);
    uint32_t most = 0, tied = 0, output = 0;
    for (uint32_t each = 0; each < learner->now.classes; each++) {
        if (sizes[each] > most) most = sizes[each], tied = 0;
        tied += sizes[each] == most;
    }
    for (uint32_t skipped = ecl_below(&learner->now.select_generator, tied); sizes[output] < most || skipped--;)
        output++;
    return output;
}

static uint32_t victim(edgecl_learner *learner) {
    uint64_t *generator = &learner->now.select_generator;
    uint32_t copy = 0;
    if (ecl_copy_victim(learner, &copy)) return copy;
    if (buffer->select == ECL_RANDOM || buffer->select == ECL_RESERVOIR)
        return ecl_below(generator, learner->now.examples);
    uint32_t output = largest_class(learner);
    if (buffer->select == ECL_ESS) return ecl_ess_victim(learner, output);
    return ecl_member(learner, output, ecl_below(generator, ECL_PART(uint32_t, learner, class_sizes)[output]));
}

/* Adds a stored example to caches that have those before it. That is outside the MAC limit: it was paid for when the
 * image came. */
void ecl_cache(edgecl_learner *learner, uint32_t slot, ecl_slice *slice) {
    uint8_t *decoded = ECL_PART(uint8_t, learner, decoded);
    if (ECL_DUE(slice, ECL_CODEC_MACS + ECL_INDEX_MACS)) {
        ecl_decode_stored(learner, slot, decoded);
        if (learner->fault == EDGECL_BAD_EXAMPLE) learner->fault = EDGECL_OK; /* it is reported when it is replayed */
        if (buffer->finds_copies) ecl_copies_note(learner, slot, decoded);
    }
    if (buffer->select == ECL_ESS) ecl_ess_note(learner, slot, decoded, slice);
}

bool ecl_has_room(const edgecl_learner *learner, uint32_t size) {
    return learner->now.examples < buffer->slots && learner->now.record_bytes + size <= buffer->room;
}

enum { ADMITTING, CHOOSING, RELEASING, REMOVING, STORING, NOTING, OVER }; /* the stages of an offer */

static int admit(edgecl_learner *learner, uint32_t output, uint32_t length, uint32_t size, const uint8_t *image) {
    const bool wanted = !buffer->keep_per_class || ecl_class_size(learner, output) < buffer->keep_per_class;
    if (!wanted || length > buffer->longest || size > buffer->room) return OVER;
    if (learner->fault == EDGECL_FLASH_FAILED) return OVER;
    learner->now.offered++;
    if (!admits(learner, output)) return OVER;
    learner->work.of.offering.is_copy = ecl_is_copy(learner, output, image);
    return CHOOSING;
}

static int choose(edgecl_learner *learner, uint32_t output, uint32_t size) {
    ecl_offering *offering = &learner->work.of.offering;
    if (offering->is_copy && !ecl_takes_copy(learner, output, size)) return OVER;
    if (ecl_has_room(learner, size)) return STORING;
    if (!learner->now.examples) return OVER; /* only a flash that reads differently each time leads here */
    offering->slot = victim(learner), offering->freed = ecl_record_bytes(learner, offering->slot);
    return learner->fault == EDGECL_FLASH_FAILED ? OVER : buffer->select == ECL_ESS ? RELEASING : REMOVING;
}

static int store(
    edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length, const uint8_t *image) {
    if (!ecl_append(learner, output, payload, length)) return OVER;
    if (buffer->finds_copies) ecl_copies_note(learner, learner->now.examples - 1, image);
    if (buffer->select != ECL_ESS) return OVER;
    ecl_spend(learner, ECL_PART(uint32_t, learner, class_sizes)[output] * buffer->distance_macs);
    return NOTING;
}

/* Stores a recoded image if the selection wants it, evicting as many examples as that takes. */
void ecl_offer(
    edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length, const uint8_t *image,
    ecl_slice *slice) {
    enum { ROOT_MACS = 400 }; /* what ESS's odds cost for each member of a class */
    ecl_offering *offering = &learner->work.of.offering;
    uint8_t head[ECL_RECORD_HEAD_BYTES];
    const uint32_t size = ecl_record_head(output, length, head) + length;
    const uint32_t writing = buffer->in_flash ? (size / EDGECL_PAGE_BYTES + 1) * ECL_PAGE_MACS : size;
    for (int next = OVER; offering->stage != OVER; offering->stage = (uint8_t)next, ecl_slice_restart(slice)) {
        switch (offering->stage) {
        case ADMITTING:
            if (ECL_DUE(slice, ECL_IMAGE_MACS + ECL_INDEX_MACS)) next = admit(learner, output, length, size, image);
            break;
        case CHOOSING:
            if (ECL_DUE(slice, ECL_INDEX_MACS + learner->now.examples * ROOT_MACS * (buffer->select == ECL_ESS)))
                next = choose(learner, output, size);
            break;
        case RELEASING:
            ecl_ess_release(learner, offering, output, slice);
            next = offering->refused ? OVER : REMOVING;
            break;
        case REMOVING: /* in RAM, records of different lengths close up */
            next = CHOOSING;
            if (!ECL_DUE(slice, 2 * ECL_INDEX_MACS + (buffer->in_flash ? 0 : learner->now.record_bytes))) break;
            if (buffer->finds_copies) ecl_copies_release(learner, offering->slot);
            ecl_remove(learner, offering->slot, offering->freed);
            break;
        case STORING:
            if (ECL_DUE(slice, writing + ECL_IMAGE_MACS + ECL_INDEX_MACS))
                next = store(learner, output, payload, length, image);
            break;
        default: ecl_ess_note(learner, learner->now.examples - 1, image, slice), next = OVER;
        }
        if (ECL_STOPPED(slice)) return;
    }
    *offering = (ecl_offering){.stage = ADMITTING};
}
