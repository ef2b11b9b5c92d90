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

bool ecl_has_room(const edgecl_learner *learner, uint32_t size) {
    return learner->now.examples < buffer->slots && learner->now.record_bytes + size <= buffer->room;
}

/* Stores a recoded image if the selection wants it, evicting as many examples as that takes. */
void ecl_offer(
    edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length, const uint8_t *image) {
    ecl_counters *now = &learner->now;
    uint8_t head[ECL_RECORD_HEAD_BYTES];
    const uint32_t size = ecl_record_head(output, length, head) + length;
    if (size > buffer->room || learner->fault == EDGECL_FLASH_FAILED) return;
    now->offered++;
    if (!admits(learner, output)) return;
    for (const bool is_copy = ecl_is_copy(learner, output, image);;) {
        if (is_copy && !ecl_takes_copy(learner, output, size)) return;
        if (ecl_has_room(learner, size)) break;
        if (!now->examples) return; /* only a flash that reads differently each time leads here */
        uint32_t slot = victim(learner), freed = ecl_record_bytes(learner, slot);
        if (learner->fault == EDGECL_FLASH_FAILED) return;
        if (buffer->select == ECL_ESS && !ecl_ess_release(learner, slot, output)) return;
        if (buffer->finds_copies) ecl_copies_release(learner, slot);
        ecl_remove(learner, slot, freed);
    }
    if (!ecl_append(learner, output, payload, length)) return;
    if (buffer->finds_copies) ecl_copies_note(learner, now->examples - 1, image);
    if (buffer->select != ECL_ESS) return;
    ecl_spend(learner, ECL_PART(uint32_t, learner, class_sizes)[output] * buffer->distance_macs);
    ecl_ess_note(learner, now->examples - 1, image);
}
