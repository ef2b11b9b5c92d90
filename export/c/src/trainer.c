/* The training step. It takes the same random numbers, and counts the same MACs, as
 * edgecl/engines/pytorch/trainer.py.
 *
 * It is cut into stages, which ecl_train lists. slice.h explains how a stage stops, and goes on in a later call. */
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
static void make_latents(edgecl_learner *learner, uint8_t *images, int count, ecl_slice *slice) {
    const uint32_t floats = ecl_model.prefix.result_floats;
    if (ECL_DUE(slice, 0)) ecl_spend(learner, ecl_program_macs(&ecl_model.prefix, count));
    for (int row = 0; row < count; row++) {
        ecl_pass pass = {1, 0, image_at(images, row), NULL, NULL, 0, 0, slice};
        const float *latent = ecl_run(learner, &ecl_model.prefix, &pass);
        if (ECL_DUE(slice, floats)) memcpy(latent_at(learner, row), latent, floats * sizeof(float));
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

int ecl_take_waiting(edgecl_learner *learner) {
    learner->work.pending = (int)learner->now.waiting, learner->now.waiting = 0;
    return ECL_RECODING;
}

static uint8_t *payload_at(edgecl_learner *learner, int row) {
    return ECL_PART(uint8_t, learner, payloads) + (uint32_t)row * buffer->longest;
}

/* If only stored images bore the codec's marks, the network would learn to know old classes by them. */
static int recode(edgecl_learner *learner, ecl_slice *slice) {
    uint8_t *waiting = ECL_PART(uint8_t, learner, waiting);
    if (stores_latents()) make_latents(learner, waiting, learner->work.pending, slice);
    for (int row = 0; row < learner->work.pending && buffer->slots; row++) {
        if (!ECL_DUE(slice, 2 * ECL_CODEC_MACS)) continue;
        void *example = stores_latents() ? (void *)latent_at(learner, row) : image_at(waiting, row);
        ECL_PART(uint32_t, learner, payload_lengths)[row] = ecl_recode(learner, example, payload_at(learner, row));
    }
    return ECL_PLANNING;
}

/* Marks a pending image if it is a near-copy of a stored example. A stored example stands in for a copy, which would
 * outweigh the rest of its class. A settled learner passes over a copy that it cannot store, or a still camera would
 * overfit it to the buffer. */
static void mark_copy(edgecl_learner *learner, int row) {
    const uint32_t output = ECL_PART(uint16_t, learner, waiting_outputs)[row];
    const bool is_copy = ecl_is_copy(learner, output, image_at(ECL_PART(uint8_t, learner, waiting), row));
    ECL_PART(uint8_t, learner, is_copy)[row] = is_copy;
    learner->work.fresh += !is_copy;
    learner->work.counted += !is_copy || ecl_takes_copy(learner, output, buffer->longest) || !ecl_is_settled(learner);
}

static int plan_steps(edgecl_learner *learner, ecl_slice *slice) {
    ecl_work *work = &learner->work;
    if (ECL_DUE(slice, 0)) work->new_classes = ecl_new_classes(learner, work->pending);
    for (int row = 0; row < work->pending && !work->new_classes; row++)
        if (ECL_DUE(slice, ECL_IMAGE_MACS + ECL_INDEX_MACS)) mark_copy(learner, row);
    const int counted = work->counted, replayed = replay_count(learner, counted);
    work->replayed = replayed + counted - work->fresh;
    return counted && affords(learner, counted, replayed) ? ECL_GATHERING : ECL_OFFERING;
}

/* Gathers the pending images that are no copies, and a fresh replay, as the network is to see them. */
static int gather(edgecl_learner *learner, ecl_slice *slice) {
    const int fresh = learner->work.fresh, images = fresh + learner->work.replayed;
    uint16_t *outputs = ECL_PART(uint16_t, learner, step_outputs);
    uint32_t *slots = ECL_PART(uint32_t, learner, drawn);
    uint8_t *pixels = ECL_PART(uint8_t, learner, pixels), *decoded = ECL_PART(uint8_t, learner, decoded);
    if (ECL_DUE(slice, (uint32_t)(images - fresh) * ECL_INDEX_MACS)) {
        memcpy(outputs, ECL_PART(uint16_t, learner, waiting_outputs), (size_t)fresh * sizeof(uint16_t));
        ecl_draw_replay(learner, images - fresh, slots);
    }
    if (stores_latents()) {
        for (int row = fresh; row < images; row++)
            if (ECL_DUE(slice, 2 * ECL_VALUE_MACS * ecl_model.prefix.result_floats))
                outputs[row] = ecl_example(learner, slots[row - fresh], latent_at(learner, row));
        return ECL_STEPPING;
    }
    uint64_t *generator = &learner->now.augment_generator;
    for (int row = 0, pending = 0; row < images; row++, pending++) {
        while (row < fresh && ECL_PART(uint8_t, learner, is_copy)[pending]) pending++;
        if (!ECL_DUE(slice, ECL_IMAGE_MACS + (row < fresh ? 0 : ECL_CODEC_MACS))) continue;
        if (row < fresh) outputs[row] = ECL_PART(uint16_t, learner, waiting_outputs)[pending];
        else outputs[row] = ecl_example(learner, slots[row - fresh], decoded);
        const uint8_t *image = row < fresh ? image_at(ECL_PART(uint8_t, learner, waiting), pending) : decoded;
        ecl_crop_and_flip(generator, image, image_at(pixels, row));
    }
    for (int row = 0; row < images && recipe->jitter > 0; row++)
        if (ECL_DUE(slice, ECL_IMAGE_MACS)) ecl_jitter(generator, image_at(pixels, row));
    if (ecl_model.prefix.count) make_latents(learner, pixels, images, slice);
    return ECL_STEPPING;
}

static int step(edgecl_learner *learner, ecl_slice *slice) {
    ecl_work *work = &learner->work;
    const uint8_t *pixels = ecl_model.prefix.count ? NULL : ECL_PART(uint8_t, learner, pixels);
    ecl_pass pass = {
        work->fresh + work->replayed, work->fresh, pixels, latent_at(learner, 0), ECL_PART(float, learner, weights),
        recipe->learning_rate, NORM_MOMENTUM, slice};
    if (learner->fault) return ECL_TRAINED;
    if (work->job != ECL_REHEARSE) {
        /* A flushed batch is short, and its effect shrinks with it. */
        const float counted = (float)work->counted, fullness = counted / (float)recipe->batch;
        /* The first batches replace BatchNorm's made-up starting statistics. */
        const float first_share = counted / ((float)learner->now.images_trained + counted);
        pass.rate *= fullness, pass.norm_momentum = ECL_GREATER(NORM_MOMENTUM * fullness, first_share);
    }
    if (ECL_DUE(slice, 0)) ecl_spend(learner, ecl_program_macs(&ecl_model.training, pass.images));
    ecl_run(learner, &ecl_model.training, &pass);
    if (ECL_STOPPED(slice)) return ECL_STEPPING;
    return ++work->step < (uint32_t)recipe->steps ? ECL_GATHERING : ECL_AVERAGING;
}

static int average(edgecl_learner *learner, ecl_slice *slice) {
    const int images = learner->work.counted;
    if (ECL_DUE(slice, 0)) {
        if (recipe->steady) ecl_grow_older(learner, images);
        else if (recipe->average) learner->now.images_since_new_class += (uint64_t)images;
    }
    if (!recipe->average) return ECL_TRAINED;
    float grown_on = recipe->steady ? ecl_images_averaged(learner) : (float)learner->now.images_since_new_class;
    float window = ECL_LESSER((float)recipe->average, AVERAGE_GROWTH * grown_on);
    float share = (float)images < window ? (float)images / window : 1;
    const float *weights = ECL_PART(float, learner, weights);
    ecl_approach((int)ecl_model.weight_count, share, weights, ECL_PART(float, learner, average), slice);
    return ECL_TRAINED;
}

static int count_batch(edgecl_learner *learner) {
    ecl_work *work = &learner->work;
    work->step = 0;
    if (work->job == ECL_REHEARSE) return work->of.rehearsal.done++, ECL_NEXT_BATCH;
    learner->now.images_trained += (uint64_t)work->counted;
    return ECL_OFFERING;
}

static int offer(edgecl_learner *learner, ecl_slice *slice) {
    ecl_work *work = &learner->work;
    for (int row = (int)work->row; row < work->pending && buffer->slots; work->row = (uint32_t)++row) {
        ecl_offer(
            learner, ECL_PART(uint16_t, learner, waiting_outputs)[row], payload_at(learner, row),
            ECL_PART(uint32_t, learner, payload_lengths)[row], image_at(ECL_PART(uint8_t, learner, waiting), row),
            slice);
        if (ECL_STOPPED(slice)) return ECL_OFFERING;
    }
    work->row = 0;
    return work->new_classes ? ECL_NEXT_ROUND : ECL_ENDED;
}

void ecl_plan_rehearsal(edgecl_learner *learner, uint32_t steps) {
    const ecl_counters *now = &learner->now;
    ecl_work *work = &learner->work;
    const int images = recipe->batch + recipe->replay;
    const uint64_t earned = recipe->macs_limit * now->images_received, credit = now->credit;
    uint64_t batches = ecl_memory_size(learner) ? steps / (uint32_t)recipe->steps : 0;
    if (recipe->macs_limit) {
        /* The stream keeps what it is saving for its next batch. */
        uint64_t taken =
            now->spent + (recipe->trains_on_all ? ECL_LESSER(credit, now->waiting * recipe->macs_planned) : credit);
        batches = ECL_LESSER(batches, (earned - ECL_LESSER(earned, taken)) / batch_macs(0, images));
    }
    work->counted = work->replayed = images;
    work->of.rehearsal.credit = credit, work->of.rehearsal.batches = (uint32_t)batches;
}

static int next_rehearsed_batch(edgecl_learner *learner) {
    ecl_counters *now = &learner->now;
    const ecl_work *work = &learner->work;
    if (work->of.rehearsal.done < work->of.rehearsal.batches && !learner->fault) return ECL_GATHERING;
    const uint64_t earned = recipe->macs_limit * now->images_received, credit = work->of.rehearsal.credit;
    now->credit = recipe->macs_limit ? ECL_LESSER(credit, earned - now->spent) : credit;
    *work->of.rehearsal.taken = work->of.rehearsal.done * (uint32_t)recipe->steps;
    return ECL_ENDED;
}

int ecl_train(edgecl_learner *learner, ecl_slice *slice) {
    switch (learner->work.stage) {
    case ECL_RECODING: return recode(learner, slice);
    case ECL_PLANNING: return plan_steps(learner, slice);
    case ECL_NEXT_BATCH: return next_rehearsed_batch(learner);
    case ECL_GATHERING: return gather(learner, slice);
    case ECL_STEPPING: return step(learner, slice);
    case ECL_AVERAGING: return average(learner, slice);
    case ECL_TRAINED: return count_batch(learner);
    case ECL_OFFERING: return offer(learner, slice);
    case ECL_NEXT_ROUND: return ecl_next_round(learner);
    default: return ecl_fit_round(learner, slice);
    }
}
