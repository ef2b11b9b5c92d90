/* Fits a new class's output on the features of the network that predicts. It takes the same random numbers, and counts
 * the same MACs, as edgecl/engines/pytorch/steady.py; readout.py there explains the constants. */
#include <float.h>
#include <math.h>

#include "learner.h"

enum { OWN = 5, OTHERS = 15, EXAMPLES = OWN + OTHERS };
#define RATE 9.f
#define RATE_ROUNDS 4.f
#define LEAST_BIAS_RATE 0.07f
#define CLEARANCE 0.42f
#define DENSE_CLEARANCE 0.25f
#define CAUTION 6.f
#define GAP_SHARE 0.28f
#define LEAST_GAP_SHARE 0.4f

static const ecl_recipe *const recipe = &ecl_model.recipe;

static const ecl_operation *last_operation(void) {
    return &ecl_model.prediction.operations[ecl_model.prediction.count - 1];
}

/* The mean of `count` values that lie `stride` apart. */
static float mean_of(const float *values, int count, int stride) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += values[i * stride];
    return sum / (float)count;
}

static float dot(int count, const float *a, const float *b) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* Predicts a drawn example of the class `drawn`, and gives how far `output` is above the best other one. */
static float measure(edgecl_learner *learner, uint32_t drawn, uint32_t output, int width, float *features) {
    uint8_t *decoded = ECL_PART(uint8_t, learner, decoded);
    uint8_t *pixels = (uint8_t *)(ECL_PART(float, learner, pixels) + (EXAMPLES + 2) * width);
    ecl_decode_stored(learner, ecl_draw_of_class(learner, drawn), decoded);
    ecl_crop_and_flip(&learner->now.augment_generator, decoded, pixels);
    if (recipe->jitter > 0) ecl_jitter(&learner->now.augment_generator, pixels);
    float *weights = recipe->average ? ECL_PART(float, learner, average) : ECL_PART(float, learner, weights);
    ecl_pass pass = {1, 0, pixels, NULL, weights, 0, 0};
    const float *logits = ecl_run(learner, &ecl_model.prediction, &pass);
    memcpy(features, ECL_AT(float, learner, last_operation()->reads[0]), (size_t)width * sizeof(float));
    float best = -FLT_MAX;
    for (uint32_t other = 0; other < learner->now.classes; other++)
        if (other != output) best = ECL_GREATER(logits[other], best);
    return logits[output] - best;
}

/* A step of logistic regression on centred features. The bias is then set by the others' margins, which bounds what
 * their classes lose. */
static void fit_round(edgecl_learner *learner, uint32_t output, uint32_t rounds, uint32_t taught) {
    const ecl_layer *head = &ecl_model.layers[last_operation()->layer];
    const int width = head->input.channels;
    /* No step runs meanwhile, so these borrow its pixels. One image follows them there. */
    float *features = ECL_PART(float, learner, pixels), *centre = features + EXAMPLES * width, *step = centre + width;
    float margins[EXAMPLES], moved[OTHERS], *after = margins + OWN;
    ecl_spend(learner, recipe->fitting_macs);
    for (int row = 0; row < EXAMPLES; row++) {
        uint32_t drawn = row < OWN ? output : ecl_draw_class(learner, output);
        margins[row] = measure(learner, drawn, output, width, features + row * width);
    }
    if (learner->fault) return;

    const float others = mean_of(after, OTHERS, 1), gap = mean_of(margins, OWN, 1) - others;
    for (int i = 0; i < width; i++) {
        centre[i] = (mean_of(features + i, OWN, width) + mean_of(features + OWN * width + i, OTHERS, width)) / 2;
        step[i] = 0;
    }
    for (int row = 0; row < EXAMPLES; row++) {
        float odds[2] = {margins[row] - others - gap / 2, 0};
        ecl_softmax(2, odds);
        float error = row < OWN ? odds[1] / OWN : -odds[0] / OTHERS;
        for (int i = 0; i < width; i++) step[i] += error * (features[row * width + i] -= centre[i]);
    }
    const float variance = dot(EXAMPLES * width, features, features) / EXAMPLES;
    const float rate = variance > 1e-12f ? RATE * RATE_ROUNDS / (RATE_ROUNDS + (float)rounds) / variance : 0;
    for (int i = 0; i < width; i++) step[i] *= rate;

    for (int row = 0; row < OTHERS; row++) moved[row] = dot(width, features + (OWN + row) * width, step);
    const float shift = mean_of(moved, OTHERS, 1);
    float best = -FLT_MAX, squares = 0;
    for (int row = 0; row < OTHERS; row++) {
        after[row] += moved[row] - shift;
        best = ECL_GREATER(after[row], best);
        squares += (after[row] - others) * (after[row] - others);
    }
    const float clearance = recipe->dense ? DENSE_CLEARANCE : CLEARANCE, deviation = sqrtf(squares / OTHERS);
    const float threshold = ECL_GREATER(best + clearance * deviation - GAP_SHARE * gap, others + LEAST_GAP_SHARE * gap);
    const float excess = threshold + CAUTION / (float)taught * deviation;
    const float bias = -(dot(width, centre, step) + shift) - ECL_GREATER(LEAST_BIAS_RATE, 1 / (float)rounds) * excess;

    for (int averaged = 0; averaged <= (recipe->average > 0); averaged++) {
        float *weights = averaged ? ECL_PART(float, learner, average) : ECL_PART(float, learner, weights);
        for (int i = 0; i < width; i++) weights[head->matrix + output * (uint32_t)width + (uint32_t)i] += step[i] / head->gain;
        weights[head->vectors + output] += bias;
    }
}

static bool is_new_among(edgecl_learner *learner, uint32_t output, int images) {
    for (int row = 0; row < images; row++)
        if (ECL_PART(uint16_t, learner, waiting_outputs)[row] == output) return ecl_is_new(learner, output);
    return false;
}

/* How many new classes these pending images have. Their outputs are fitted, and the network is left alone. */
uint32_t ecl_new_classes(edgecl_learner *learner, int images) {
    uint32_t count = 0;
    if (!recipe->fitting_period || ecl_memory_size(learner) < 2 * learner->now.classes) return 0;
    for (uint32_t output = 0; output < learner->now.classes; output++) count += is_new_among(learner, output, images);
    return count;
}

/* Fits the new classes of the images just stored, with the MACs that their steps would have taken. */
void ecl_fit_new_classes(edgecl_learner *learner, int images, uint32_t new_classes) {
    const uint32_t period = recipe->fitting_period * new_classes;
    for (uint32_t output = 0; output < learner->now.classes; output++) {
        if (!is_new_among(learner, output, images)) continue;
        const uint32_t age = (uint32_t)ECL_GREATER(ECL_PART(float, learner, shares)[output], 0);
        const uint32_t size = ecl_class_size(learner, output);
        for (uint32_t rounds = age / period + 1; rounds <= (age + (uint32_t)images) / period; rounds++) {
            uint32_t taught = ecl_has_few_examples(learner, output) ? ECL_LESSER(size, rounds * period) : rounds * period;
            bool can_fit = size >= 2 && size < ecl_memory_size(learner) && learner->now.credit >= recipe->fitting_macs;
            if (can_fit && !learner->fault) fit_round(learner, output, rounds, taught);
        }
    }
    ecl_grow_older(learner, images);
    learner->now.images_trained += (uint64_t)images;
}
