/* The steady step: how the loss and the averaged weights treat a class that is new, or has few examples.
 * edgecl/engines/pytorch/ages.py explains the constants.
 *
 * A class's age is the images trained on, of any class, since its first one came. The ages lie where a recipe that is
 * not steady has the running prior.
 */
#include "kernels.h"
#include "learner.h"

#define YOUNG_IMAGES 400.f
#define MATURE_IMAGES 1000.f
#define SETTLED_IMAGES 3000.f
#define FEW_EXAMPLES 10u
#define BOOST 4.f
#define FAVOUR 1.f
#define KEPT_IMAGES 500.f

#define AGES ECL_PART(float, learner, shares)
#define FOR_EACH_CLASS for (uint32_t output = 0; output < learner->now.classes; output++)

static float oldest(edgecl_learner *learner) {
    float age = 0;
    FOR_EACH_CLASS age = ECL_GREATER(AGES[output], age);
    return age;
}

/* From 1, for a class that has just joined a trained learner, to 0. */
static float youth(float age, float oldest_age) {
    return ECL_GREATER(1 - age / YOUNG_IMAGES, 0) * ECL_LESSER((oldest_age - age) / MATURE_IMAGES, 1);
}

/* Over the most that any class has, this goes from near 0 for a class without examples to 1 for one with a few. */
static float evidence(edgecl_learner *learner, uint32_t output) {
    uint32_t size = ecl_class_size(learner, output);
    return (float)(ECL_LESSER(size, FEW_EXAMPLES) + 1);
}

static float most_evidence(edgecl_learner *learner) {
    float most = 1;
    FOR_EACH_CLASS most = ECL_GREATER(evidence(learner, output), most);
    return most;
}

bool ecl_is_settled(edgecl_learner *learner) {
    FOR_EACH_CLASS if (AGES[output] < SETTLED_IMAGES) return false;
    return true;
}

/* Logit adjustment by this batch's own prior. A running one lags behind a class that has just come. */
void ecl_add_batch_prior(edgecl_learner *learner, const ecl_pass *pass, float *logits) {
    const uint16_t *targets = ECL_PART(uint16_t, learner, step_outputs);
    const float replayed = (float)ECL_GREATER(pass->images - pass->fresh, 1) / (float)learner->now.classes;
    const float oldest_age = oldest(learner), most = most_evidence(learner);
    FOR_EACH_CLASS {
        int fresh = 0;
        for (int image = 0; image < pass->fresh; image++) fresh += targets[image] == output;
        float prior = ecl_memory_size(learner) ? (float)fresh + replayed : 1;
        float wanted = evidence(learner, output) / most * (1 + FAVOUR * youth(AGES[output], oldest_age));
        float offset = ecl_log(prior / wanted);
        for (int image = 0; image < pass->images; image++) logits[(uint32_t)image * ecl_model.outputs + output] += offset;
    }
}

/* Enlarges the part of a new class's gradient that differs between the images. */
void ecl_boost_new_classes(edgecl_learner *learner, int images, float *gradient) {
    const float oldest_age = oldest(learner);
    const uint32_t end = (uint32_t)images * ecl_model.outputs;
    float total = 0;
    FOR_EACH_CLASS total += youth(AGES[output], oldest_age);
    FOR_EACH_CLASS {
        float boost = BOOST * youth(AGES[output], oldest_age) / ECL_GREATER(total, 1), mean = 0;
        for (uint32_t at = output; at < end; at += ecl_model.outputs) mean += gradient[at];
        mean /= (float)images;
        for (uint32_t at = output; at < end; at += ecl_model.outputs)
            gradient[at] = gradient[at] * (1 + boost) - boost * mean;
    }
}

/* Lets the ages and the averaged weights follow the steps on this many images. A new class has no past to average, so
 * its output follows at once. The rest keeps a window that is long enough to hide the noise of single steps. */
void ecl_follow_steadily(edgecl_learner *learner, int images) {
    FOR_EACH_CLASS AGES[output] += (float)images;
    if (!ecl_model.recipe.average) return;
    const float oldest_age = oldest(learner), most = most_evidence(learner);
    float window = (float)ecl_model.recipe.average;
    FOR_EACH_CLASS {
        float share = evidence(learner, output) / most;
        float kept = ECL_LESSER(oldest_age - AGES[output], KEPT_IMAGES / (share * share));
        window = ECL_LESSER(window, ECL_AVERAGE_GROWTH * (AGES[output] + kept));
    }
    const float rate = ECL_LESSER((float)images / window, 1), *weights = ECL_PART(float, learner, weights);
    float *average = ECL_PART(float, learner, average);
    ecl_approach((int)ecl_model.weight_count, rate, weights, average);

    const ecl_layer *head = &ecl_model.layers[ecl_model.prediction.operations[ecl_model.prediction.count - 1].layer];
    FOR_EACH_CLASS {
        float own = ECL_LESSER((float)images / (ECL_AVERAGE_GROWTH * AGES[output]), 1);
        if (own <= rate) continue;
        uint32_t row = head->matrix + output * (uint32_t)head->input.channels, bias = head->vectors + output;
        ecl_approach(head->input.channels, (own - rate) / (1 - rate), weights + row, average + row);
        ecl_approach(1, (own - rate) / (1 - rate), weights + bias, average + bias);
    }
}
