/* The class means, and a vector's scores against them. It follows edgecl/engines/numpy/head.py bit for bit. */
#include <float.h>

#include "head.h"

#define LARGEST_VALUE 0x1p24f

static int8_t *mean_of(edgecl_learner *learner, uint32_t label) { return PART(int8_t, means) + label * MODEL.padded; }

bool ecl_rounded_mean(edgecl_learner *learner, uint32_t label, int16_t *mean) {
    enum { RAISED = 4096 }; /* above any value, so that the division rounds down */
    const uint32_t features = MODEL.features;
    int32_t *sums = PART(int32_t, sums);
    if (!SOLVING->at) memset(sums, 0, features * sizeof(int32_t));
    for (uint32_t position = SOLVING->at; position < learner->now.examples; position++) {
        const uint32_t slot = PART(uint16_t, order)[position];
        if (label != ECL_EVERY_LABEL && PART(uint16_t, labels)[slot] != label) continue;
        if (!MAY(4 * features)) return SOLVING->at = (uint16_t)position, false;
        const uint8_t *record = ecl_record(learner, slot);
        const int8_t *codes = (const int8_t *)record + ECL_RECORD_HEAD;
        const int down = ecl_shift_down(record, learner->metric.exponent);
        for (uint32_t at = 0; at < features; at++) sums[at] += codes[at] * 16 >> down;
    }
    SOLVING->at = (uint16_t)learner->now.examples;
    if (!MAY((2 * features + learner->now.examples) * ECL_VALUE_MACS)) return false;
    SOLVING->at = 0;
    const int32_t count =
        (int32_t)(label == ECL_EVERY_LABEL ? learner->now.examples : PART(uint16_t, class_sizes)[label]);
    for (uint32_t at = 0; count && at < features; at++)
        mean[at] = (int16_t)((sums[at] + RAISED * count + count / 2) / count - RAISED);
    return true;
}

bool ecl_update_mean(edgecl_learner *learner, uint32_t label) {
    const int16_t *centre = PART(int16_t, centre);
    int16_t *values = PART(int16_t, values);
    int shift = 0;
    if (!ecl_rounded_mean(learner, label, values)) return false;
    for (uint32_t at = 0; at < MODEL.features; at++)
        while (ECL_GREATER(values[at] - centre[at], centre[at] - values[at]) > 127 << shift) shift++;
    for (uint32_t at = 0; at < MODEL.features; at++)
        mean_of(learner, label)[at] = (int8_t)((values[at] - centre[at] + (1 << shift >> 1)) >> shift);
    PART(uint8_t, mean_shifts)[label] = (uint8_t)shift;
    return true;
}

static float unit_of(edgecl_learner *learner, uint32_t label) {
    return ecl_power_of_two(PART(uint8_t, mean_shifts)[label]);
}

static float product_of_codes(const int8_t *a, const int8_t *b) {
    int32_t sum = 0;
    for (uint32_t at = 0; at < MODEL.padded; at += 4)
        sum += a[at] * b[at] + a[at + 1] * b[at + 1] + a[at + 2] * b[at + 2] + a[at + 3] * b[at + 3];
    return (float)sum;
}

void ecl_update_bias(edgecl_learner *learner, uint32_t label) {
    const int8_t *mean = mean_of(learner, label);
    const float unit = unit_of(learner, label);
    float squared = product_of_codes(mean, mean) * unit * unit;
    for (uint32_t row = 0; row < learner->metric.rank; row++) {
        const float overlap = product_of_codes(mean, PART(int8_t, directions) + row * MODEL.padded) * unit;
        squared -= overlap * overlap * PART(float, strengths)[row];
    }
    const float bonus = learner->metric.spread * 1.55f / ((float)PART(uint16_t, class_sizes)[label] + 0.7f);
    PART(float, biases)[label] = 0.5f * (squared - bonus);
}

static float product(const float *vector, const int8_t *codes) {
    float sum = 0;
    for (uint32_t at = 0; at < MODEL.features; at++) sum += vector[at] * (float)codes[at];
    return sum;
}

float *ecl_scores(edgecl_learner *learner) {
    const float scale = ecl_power_of_two(ECL_FRACTION_BITS - learner->metric.exponent);
    float *centred = PART(float, vector), *whitened = PART(float, whitened), *scores = PART(float, scores);
    for (uint32_t at = 0; at < MODEL.features; at++) {
        const float scaled = ECL_LESSER(ECL_GREATER(centred[at] * scale, -LARGEST_VALUE), LARGEST_VALUE);
        whitened[at] = centred[at] = scaled - (float)PART(int16_t, centre)[at];
    }
    for (uint32_t row = 0; row < learner->metric.rank; row++) {
        const int8_t *direction = PART(int8_t, directions) + row * MODEL.padded;
        const float amount = product(centred, direction) * PART(float, strengths)[row];
        for (uint32_t at = 0; at < MODEL.features; at++) whitened[at] -= amount * (float)direction[at];
    }
    for (uint32_t label = 0; label < MODEL.max_classes; label++) {
        scores[label] = -FLT_MAX;
        if (!PART(uint16_t, class_sizes)[label]) continue;
        const float overlap = product(whitened, mean_of(learner, label)) * unit_of(learner, label);
        scores[label] = learner->metric.gain * (overlap - PART(float, biases)[label]);
    }
    return scores;
}

bool ecl_is_known(edgecl_learner *learner) {
    for (uint32_t label = 0; label < MODEL.max_classes; label++) {
        const float size = (float)PART(uint16_t, class_sizes)[label], unit = unit_of(learner, label);
        float squared = 0;
        if (size < 1) continue;
        for (uint32_t at = 0; at < MODEL.features; at++) {
            const float apart = PART(float, vector)[at] - (float)mean_of(learner, label)[at] * unit;
            squared += apart * apart;
        }
        if (squared * size / (size + 1) <= learner->metric.threshold) return true;
    }
    return false;
}
