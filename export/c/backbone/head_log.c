/* The log's records, and which of them leaves a full one. It follows edgecl/buffer/embeddings.py draw for draw. */
#include <math.h>

#include "head.h"

void ecl_scale_groups(float *vector) {
    for (uint32_t group = 0; group < MODEL.group_count; vector += MODEL.groups[group++]) {
        float squared = 0;
        for (uint32_t at = 0; at < MODEL.groups[group]; at++) squared += vector[at] * vector[at];
        const float length = sqrtf(squared);
        for (uint32_t at = 0; at < MODEL.groups[group]; at++) vector[at] = length > 0 ? vector[at] / length : 0;
    }
}

void ecl_encode(const float *vector, uint32_t label, uint8_t *record) {
    float largest = 0;
    for (uint32_t at = 0; at < MODEL.features; at++) largest = ECL_GREATER(ecl_size_of(vector[at]), largest);
    const int exponent = ECL_GREATER((int)(ecl_bits_of(largest) >> 23) - 127 - 6, ECL_LOWEST_EXPONENT);
    record[0] = (uint8_t)label, record[1] = (uint8_t)(label >> 8), record[2] = (uint8_t)exponent;
    for (uint32_t at = 0; at < MODEL.features; at++)
        record[ECL_RECORD_HEAD + at] = (uint8_t)ecl_rounded(vector[at] * ecl_power_of_two(-exponent), 127);
}

const uint8_t *ecl_record(edgecl_learner *learner, uint32_t slot) {
    const uint32_t place = PART(uint32_t, places)[slot];
    if (!MODEL.in_flash) return PART(uint8_t, records) + slot * RECORD_BYTES;
    if (place == ECL_EXPORTED)
        return MODEL.exported + sizeof(ecl_dump_head) + ecl_exported_head().name_bytes + slot * RECORD_BYTES;
    ecl_read_photo(learner, place, PART(uint8_t, stored));
    return PART(uint8_t, stored);
}

void ecl_expand(const uint8_t *record, int exponent, int16_t *values) {
    const int down = ecl_shift_down(record, exponent);
    const int8_t *codes = (const int8_t *)record + ECL_RECORD_HEAD;
    uint32_t at = 0;
    for (; at < MODEL.features; at++) values[at] = (int16_t)(codes[at] * 16 >> down);
    for (; at < MODEL.padded; at++) values[at] = 0;
}

int ecl_highest_exponent(edgecl_learner *learner, const uint16_t *slots, uint32_t count) {
    int highest = ECL_LOWEST_EXPONENT;
    while (count--) {
        const int own = (int8_t)ecl_record(learner, slots[count])[2];
        highest = ECL_GREATER(own, highest);
    }
    return ECL_LESSER(highest, ECL_HIGHEST_EXPONENT);
}

void ecl_count_classes(edgecl_learner *learner) {
    uint16_t *sizes = memset(PART(uint16_t, class_sizes), 0, MODEL.max_classes * sizeof(uint16_t));
    learner->classes = 0;
    for (uint32_t position = 0; position < learner->now.examples; position++)
        learner->classes += !sizes[PART(uint16_t, labels)[PART(uint16_t, order)[position]]]++;
}

static uint32_t label_at(edgecl_learner *learner, uint32_t position) {
    return PART(uint16_t, labels)[PART(uint16_t, order)[position]];
}

static uint32_t size_with(edgecl_learner *learner, uint32_t position, uint32_t newcomer) {
    const uint32_t label = label_at(learner, position);
    return PART(uint16_t, class_sizes)[label] + (uint32_t)(label == newcomer);
}

/* Any photo of the largest classes, with the newcomer counted. */
static uint32_t of_largest_class(edgecl_learner *learner, uint32_t newcomer, uint64_t *generator) {
    uint32_t most = 0, tied = 0, position;
    for (position = 0; position < learner->now.examples; position++) {
        const uint32_t size = size_with(learner, position, newcomer);
        if (size > most) most = size, tied = 0;
        tied += size == most;
    }
    position = 0;
    for (uint32_t skipped = ecl_below(generator, tied); size_with(learner, position, newcomer) < most || skipped--;)
        position++;
    return position;
}

static uint32_t next_classmate(edgecl_learner *learner, uint32_t position) {
    const uint32_t label = label_at(learner, position);
    do position = position + 1 < learner->now.examples ? position + 1 : 0;
    while (label_at(learner, position) != label);
    return position;
}

/* Entropy-based sample selection among `count` photos: the nearer its neighbour, the likelier one is to leave. */
static uint32_t crowded(edgecl_learner *learner, const uint16_t *slots, uint32_t count, uint64_t *generator) {
    const int exponent = ecl_highest_exponent(learner, slots, count);
    int16_t *window = PART(int16_t, window);
    int32_t *norms = PART(int32_t, norms), *products = norms + MODEL.window;
    uint64_t *nearest = PART(uint64_t, nearest), least = UINT32_MAX;
    for (uint32_t own = 0; own < count; own++) {
        ecl_expand(ecl_record(learner, slots[own]), exponent, window + own * MODEL.padded);
        memset(products, 0, MODEL.window * sizeof *products);
        ecl_dots(window + own * MODEL.padded, window, MODEL.padded, own / 4 * 4 + 4, products);
        norms[own] = products[own], nearest[own] = UINT32_MAX;
        for (uint32_t other = 0; other < own; other++) {
            const uint32_t squared = (uint32_t)norms[own] + (uint32_t)norms[other] - 2 * (uint32_t)products[other];
            nearest[own] = ECL_LESSER(squared, nearest[own]), nearest[other] = ECL_LESSER(squared, nearest[other]);
        }
    }
    uint64_t *odds = nearest;
    uint32_t sum = 0, chosen = 0;
    for (uint32_t own = 0; own < count; own++) least = ECL_LESSER(nearest[own], least);
    for (uint32_t own = 0; own < count; own++) sum += (uint32_t)(odds[own] = ((least + 1) << 16) / (nearest[own] + 1));
    for (uint64_t drawn = ecl_below(generator, sum); drawn >= odds[chosen];) drawn -= odds[chosen++];
    return chosen;
}

uint32_t ecl_victim(edgecl_learner *learner, uint32_t newcomer, uint64_t *macs) {
    uint64_t generator = learner->now.seed + 2 * learner->now.images * UINT64_C(0x9E3779B97F4A7C15);
    uint32_t position = of_largest_class(learner, newcomer, &generator);
    if (!MODEL.ess) return position;
    const uint32_t count = ECL_LESSER(PART(uint16_t, class_sizes)[label_at(learner, position)], MODEL.window);
    uint16_t slots[64] = {0};
    for (uint32_t member = 0, at = position; member < count; member++, at = next_classmate(learner, at))
        slots[member] = PART(uint16_t, order)[at];
    for (uint32_t skipped = crowded(learner, slots, count, &generator); skipped--;)
        position = next_classmate(learner, position);
    *macs += count * (count + 1) / 2 * MODEL.features;
    return position;
}
