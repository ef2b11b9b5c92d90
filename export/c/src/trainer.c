/* The training step. It takes the same random numbers, and counts the same MACs, as
 * edgecl/engines/pytorch/trainer.py. */
#include "kernels.h"
#include "learner.h"

#define NORM_MOMENTUM 0.1f
#define AVERAGE_GROWTH 0.3f /* images of window for each image learned since the last new class */

static const ecl_recipe *const recipe = &ecl_model.recipe;
static const ecl_buffer *const buffer = &ecl_model.buffer;

static bool stores_latents(void) { return buffer->slots && buffer->codec == ECL_LATENT; }

static uint8_t *image_at(uint8_t *images, int row) { return images + row * ecl_values(ecl_model.image); }

static float *latent_at(edgecl_learner *learner, int row) {
    return ECL_PART(float, learner, latents) + (uint32_t)row * ecl_model.prefix.result_floats;
}

/* Runs the frozen blocks. They need no batch, so images go through them one at a time. */
static void make_latents(edgecl_learner *learner, uint8_t *images, int count) {
    ecl_spend(learner, ecl_program_macs(&ecl_model.prefix, count));
    for (int row = 0; row < count; row++) {
        ecl_pass pass = {1, 0, image_at(images, row), NULL, NULL, 0, 0};
        const float *latent = ecl_run(learner, &ecl_model.prefix, &pass);
        memcpy(latent_at(learner, row), latent, ecl_model.prefix.result_floats * sizeof(float));
    }
}

/* The most MACs that all steps on one batch can cost. */
static uint64_t batch_macs(int fresh, int replayed) {
    uint64_t step = ecl_program_macs(&ecl_model.training, fresh + replayed);
    if (!stores_latents()) step += ecl_program_macs(&ecl_model.prefix, fresh + replayed);
    if (buffer->finds_copies) replayed += fresh; /* a stored example may stand in for a near-copy */
    step += (uint64_t)replayed * ECL_GREATER(buffer->codec_macs, ecl_model.composites.macs);
    return (uint64_t)recipe->steps * step;
}

/* Whether the MAC budget covers this batch's training and its buffer update. */
static bool affords(const edgecl_learner *learner, int fresh, int replayed) {
    return learner->now.credit >= batch_macs(fresh, replayed) + (uint64_t)fresh * buffer->selection_macs;
}

/* The examples to replay, in proportion to the new images: rounded up, unless that would skip a step that is
 * due. */
static int replay_count(const edgecl_learner *learner, int fresh) {
    int stored = (int)ecl_memory_size(learner), wanted = recipe->replay * fresh;
    int more = ECL_LESSER(stored, (wanted + recipe->batch - 1) / recipe->batch);
    if (!recipe->trains_on_all || affords(learner, fresh, more)) return more;
    return ECL_LESSER(stored, wanted / recipe->batch);
}

/* Marks the pending images that are near-copies of stored examples, and gives how many are not. A stored example
 * stands in for a copy, which would outweigh the rest of its class. A settled learner passes over a copy that it cannot
 * store, or a still camera would overfit it to the buffer. */
static int mark_copies(edgecl_learner *learner, int pending, int *stand_ins) {
    const uint16_t *outputs = ECL_PART(uint16_t, learner, waiting_outputs);
    int fresh = 0;
    for (int row = 0; row < pending; row++) {
        bool is_copy = ecl_is_copy(learner, outputs[row], image_at(ECL_PART(uint8_t, learner, waiting), row));
        ECL_PART(uint8_t, learner, is_copy)[row] = is_copy;
        if (!is_copy) fresh++;
        else *stand_ins += ecl_takes_copy(learner, outputs[row], buffer->longest) || !ecl_is_settled(learner);
    }
    return fresh;
}

/* Gathers the pending images that are no copies, and a fresh replay, as the network is to see them. */
static void gather(edgecl_learner *learner, int fresh, int images) {
    uint16_t *outputs = ECL_PART(uint16_t, learner, step_outputs);
    uint32_t *slots = ECL_PART(uint32_t, learner, drawn);
    uint8_t *pixels = ECL_PART(uint8_t, learner, pixels), *decoded = ECL_PART(uint8_t, learner, decoded);
    memcpy(outputs, ECL_PART(uint16_t, learner, waiting_outputs), (size_t)fresh * sizeof(uint16_t));
    ecl_draw_replay(learner, images - fresh, slots);
    if (stores_latents()) {
        for (int row = fresh; row < images; row++)
            outputs[row] = ecl_example(learner, *slots++, latent_at(learner, row));
        return;
    }
    uint64_t *generator = &learner->now.augment_generator;
    for (int row = 0, pending = 0; row < images; row++) {
        const uint8_t *image = decoded;
        if (row < fresh) {
            while (ECL_PART(uint8_t, learner, is_copy)[pending]) pending++;
            outputs[row] = ECL_PART(uint16_t, learner, waiting_outputs)[pending];
            image = image_at(ECL_PART(uint8_t, learner, waiting), pending++);
        } else {
            outputs[row] = ecl_example(learner, *slots++, decoded);
        }
        ecl_crop_and_flip(generator, image, image_at(pixels, row));
    }
    for (int row = 0; row < images && recipe->jitter > 0; row++) ecl_jitter(generator, image_at(pixels, row));
    if (ecl_model.prefix.count) make_latents(learner, pixels, images);
}

/* Takes the recipe's steps on a batch that counts as this many `images`. */
static void train(edgecl_learner *learner, int images, int fresh, int replayed, float rate, float norm_momentum) {
    float *weights = ECL_PART(float, learner, weights);
    const uint8_t *pixels = ecl_model.prefix.count ? NULL : ECL_PART(uint8_t, learner, pixels);
    ecl_pass pass = {fresh + replayed, fresh, pixels, latent_at(learner, 0), weights, rate, norm_momentum};
    for (int step = 0; step < recipe->steps; step++) {
        gather(learner, fresh, pass.images);
        if (learner->fault) return;
        ecl_spend(learner, ecl_program_macs(&ecl_model.training, pass.images));
        ecl_run(learner, &ecl_model.training, &pass);
    }
    if (recipe->steady) ecl_grow_older(learner, images);
    if (!recipe->average) return;
    if (!recipe->steady) learner->now.images_since_new_class += (uint64_t)images;
    float grown_on = recipe->steady ? ecl_images_averaged(learner) : (float)learner->now.images_since_new_class;
    float window = ECL_LESSER((float)recipe->average, AVERAGE_GROWTH * grown_on);
    float share = (float)images < window ? (float)images / window : 1;
    ecl_approach((int)ecl_model.weight_count, share, weights, ECL_PART(float, learner, average));
}

void ecl_learn_waiting(edgecl_learner *learner) {
    const int fresh = (int)learner->now.waiting;
    const uint16_t *outputs = ECL_PART(uint16_t, learner, waiting_outputs);
    uint8_t *waiting = ECL_PART(uint8_t, learner, waiting), *payloads = ECL_PART(uint8_t, learner, payloads);
    uint32_t *lengths = ECL_PART(uint32_t, learner, payload_lengths);
    if (!fresh) return;
    learner->now.waiting = 0;

    /* If only stored images bore the codec's marks, the network would learn to know old classes by them. */
    if (stores_latents()) make_latents(learner, waiting, fresh);
    for (int row = 0; row < fresh && buffer->slots; row++) {
        void *example = stores_latents() ? (void *)latent_at(learner, row) : image_at(waiting, row);
        lengths[row] = ecl_recode(learner, example, payloads + (uint32_t)row * buffer->longest);
    }

    const uint32_t new_classes = ecl_new_classes(learner, fresh);
    int stand_ins = 0;
    const int varied = new_classes ? 0 : mark_copies(learner, fresh, &stand_ins), counted = varied + stand_ins;
    /* A flushed batch is short, and its effect shrinks with it. */
    const float fullness = (float)counted / (float)recipe->batch;
    const int replayed = replay_count(learner, counted);
    if (counted && affords(learner, counted, replayed)) {
        /* The first batches replace BatchNorm's made-up starting statistics. */
        float first_share = (float)counted / ((float)learner->now.images_trained + (float)counted);
        float norm_momentum = ECL_GREATER(NORM_MOMENTUM * fullness, first_share);
        train(learner, counted, varied, replayed + stand_ins, recipe->learning_rate * fullness, norm_momentum);
        learner->now.images_trained += (uint64_t)counted;
    }

    for (int row = 0; row < fresh && buffer->slots; row++) {
        bool wanted = !buffer->keep_per_class || ecl_class_size(learner, outputs[row]) < buffer->keep_per_class;
        const uint8_t *payload = payloads + (uint32_t)row * buffer->longest;
        if (wanted && lengths[row] <= buffer->longest)
            ecl_offer(learner, outputs[row], payload, lengths[row], image_at(waiting, row));
    }
    if (new_classes) ecl_fit_new_classes(learner, fresh, new_classes);
}

uint32_t ecl_rehearse(edgecl_learner *learner, uint32_t steps) {
    ecl_counters *now = &learner->now;
    const int images = recipe->batch + recipe->replay;
    const uint64_t earned = recipe->macs_limit * now->images_received, credit = now->credit;
    uint64_t batches = ecl_memory_size(learner) ? steps / (uint32_t)recipe->steps : 0;
    if (recipe->macs_limit) {
        /* The stream keeps what it is saving for its next batch. */
        uint64_t taken =
            now->spent + (recipe->trains_on_all ? ECL_LESSER(credit, now->waiting * recipe->macs_planned) : credit);
        batches = ECL_LESSER(batches, (earned - ECL_LESSER(earned, taken)) / batch_macs(0, images));
    }
    uint32_t done = 0;
    for (; done < batches && !learner->fault; done++)
        train(learner, images, 0, images, recipe->learning_rate, NORM_MOMENTUM);
    now->credit = recipe->macs_limit ? ECL_LESSER(credit, earned - now->spent) : credit;
    return done * (uint32_t)recipe->steps;
}
