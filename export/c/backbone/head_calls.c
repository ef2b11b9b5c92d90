/* The public calls of a learner with a backbone. Each checks its input and begins a job, which head_work.c does. */
#include "head.h"

typedef char learner_fits_its_place[sizeof(edgecl_learner) <= 256 ? 1 : -1];

edgecl_status edgecl_init(edgecl_learner **learner, void *arena, size_t arena_bytes, const edgecl_flash *flash) {
    if (!learner || !arena) return EDGECL_BAD_ARGUMENT;
    *learner = NULL;
    if (arena_bytes < MODEL.arena_bytes || (uintptr_t)arena % 8) return EDGECL_BAD_ARENA;
    edgecl_learner *fresh = memset(arena, 0, MODEL.arena_bytes);
    const edgecl_status status = flash ? ecl_attach_flash(fresh, flash) : EDGECL_OK;
    if (status) return status;
    ecl_take_exported(fresh);
    *learner = fresh;
    return EDGECL_OK;
}

edgecl_status edgecl_restore(edgecl_learner *learner) {
    const edgecl_status status = ecl_ready(learner);
    if (status) return status;
    return learner->segments ? ecl_restore_log(learner) : EDGECL_BAD_FLASH;
}

/* Each change is in the flash when its job is done, so only a learner that has made none has anything to write. */
edgecl_status edgecl_begin_checkpoint(edgecl_learner *learner) {
    const edgecl_status status = ecl_ready(learner);
    if (status) return status;
    if (!learner->segments) return EDGECL_BAD_FLASH;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    return learner->storage == ECL_STORED ? EDGECL_OK : ecl_begin(learner, ECL_CHECKPOINT, ECL_MAKING_ROOM, 0);
}

edgecl_status edgecl_checkpoint(edgecl_learner *learner) {
    return ecl_finished(learner, edgecl_begin_checkpoint(learner));
}

static edgecl_status begin_with_image(edgecl_learner *learner, int job, const uint8_t *image, uint32_t label) {
    ecl_begin(learner, job, ECL_EMBEDDING, label);
    learner->work.of.embedding.image = image;
    return EDGECL_OK;
}

/* Whether the scratch and the vector are free. A job that predicts still needs its vector after its solve. */
static bool has_scratch(const edgecl_learner *learner) {
    return !learner->work.job || (learner->work.job != ECL_PREDICT && ecl_is_between_blocks(learner));
}

edgecl_status edgecl_begin_embed(edgecl_learner *learner, const uint8_t *image, float *features) {
    if (!learner || !image || !features || !MODEL.embed) return EDGECL_BAD_ARGUMENT;
    if (learner->work.job) return EDGECL_BUSY;
    learner->fault = EDGECL_OK, learner->work.given.features = features;
    return begin_with_image(learner, ECL_EMBED, image, 0);
}

/* It is no job, so that it can come between the blocks of a solve. */
edgecl_status edgecl_embed(edgecl_learner *learner, const uint8_t *image, float *features) {
    if (!learner || !image || !features || !MODEL.embed) return EDGECL_BAD_ARGUMENT;
    if (!has_scratch(learner)) return EDGECL_BUSY;
    MODEL.embed(image, PART(uint8_t, scratch), features, &(ecl_network_progress){0}, &learner->work.allowance);
    return EDGECL_OK;
}

static edgecl_status open_for_photo(edgecl_learner *learner, uint32_t label) {
    if (label >= MODEL.max_classes) return EDGECL_BAD_LABEL;
    if (MODEL.in_flash && !learner->segments) return EDGECL_BAD_FLASH;
    return ecl_open_log(learner) ? EDGECL_OK : EDGECL_FLASH_FAILED;
}

edgecl_status edgecl_begin_learn_features(edgecl_learner *learner, const float *features, uint32_t label) {
    edgecl_status status = features ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    if (!status) status = ecl_take_features(learner, features);
    if (!status) status = open_for_photo(learner, label);
    return status ? status : ecl_begin(learner, ECL_LEARN, ECL_CHOOSING, label);
}

edgecl_status edgecl_learn_features(edgecl_learner *learner, const float *features, uint32_t label) {
    return ecl_finished(learner, edgecl_begin_learn_features(learner, features, label));
}

edgecl_status edgecl_begin_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    edgecl_status status = image && MODEL.embed ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    if (!status) status = open_for_photo(learner, label);
    return status ? status : begin_with_image(learner, ECL_LEARN, image, label);
}

edgecl_status edgecl_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    return ecl_finished(learner, edgecl_begin_learn(learner, image, label));
}

edgecl_status edgecl_begin_flush(edgecl_learner *learner) {
    const edgecl_status status = ecl_ready(learner);
    return status || !ecl_pay_for_solving(learner) ? status : ecl_begin(learner, ECL_SOLVE, ECL_SOLVING, 0);
}

edgecl_status edgecl_flush(edgecl_learner *learner) { return ecl_finished(learner, edgecl_begin_flush(learner)); }

edgecl_status edgecl_begin_solve(edgecl_learner *learner) {
    const edgecl_status status = ecl_ready(learner);
    return status || learner->has_head || !learner->classes ? status : ecl_begin(learner, ECL_SOLVE, ECL_SOLVING, 0);
}

/* The head is solved, and not trained, so there is nothing to rehearse. */
edgecl_status edgecl_begin_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    const edgecl_status status = taken ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    (void)steps;
    if (!status) *taken = 0;
    return status;
}

edgecl_status edgecl_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    return edgecl_begin_rehearse(learner, steps, taken);
}

int edgecl_can_predict(const edgecl_learner *learner) {
    return learner && learner->classes && has_scratch(learner) && (learner->has_head || learner->work.job);
}

edgecl_status edgecl_begin_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    if (!learner || !image || !label || !MODEL.embed) return EDGECL_BAD_ARGUMENT;
    if (learner->work.job) return EDGECL_BUSY;
    if (!learner->classes) return EDGECL_NO_CLASSES;
    ecl_work *work = &learner->work;
    learner->fault = EDGECL_OK;
    work->given.answer.label = label, work->given.answer.confidence = confidence, work->given.answer.logits = logits;
    return begin_with_image(learner, ECL_PREDICT, image, 0);
}

edgecl_status edgecl_predict_features(
    edgecl_learner *learner, const float *features, uint32_t *label, float *confidence, float *logits) {
    if (!learner || !features || !label) return EDGECL_BAD_ARGUMENT;
    edgecl_status status = has_scratch(learner) ? ecl_take_features(learner, features) : EDGECL_BUSY;
    if (status) return status;
    if (!learner->classes) return EDGECL_NO_CLASSES;
    if (learner->work.job) { /* the directions so far make a head, with biases of its own */
        for (uint32_t each = 0; each < MODEL.max_classes; each++)
            if (PART(uint16_t, class_sizes)[each]) ecl_update_bias(learner, each);
        status = learner->fault;
    } else if (!learner->has_head) {
        status = ecl_finished(learner, edgecl_begin_solve(learner));
    }
    return status ? status : ecl_answer(learner, label, confidence, logits);
}

static edgecl_status embed_as_vector(edgecl_learner *learner, const uint8_t *image) {
    return learner ? edgecl_embed(learner, image, PART(float, vector)) : EDGECL_BAD_ARGUMENT;
}

edgecl_status edgecl_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    const edgecl_status status = embed_as_vector(learner, image);
    return status ? status : edgecl_predict_features(learner, PART(float, vector), label, confidence, logits);
}

edgecl_status edgecl_predict_known_features(edgecl_learner *learner, const float *features, uint32_t *label) {
    const edgecl_status status = edgecl_predict_features(learner, features, label, NULL, NULL);
    if (!status && !ecl_is_known(learner)) *label = EDGECL_UNKNOWN;
    return status;
}

edgecl_status edgecl_predict_known(edgecl_learner *learner, const uint8_t *image, uint32_t *label) {
    const edgecl_status status = embed_as_vector(learner, image);
    return status ? status : edgecl_predict_known_features(learner, PART(float, vector), label);
}

edgecl_status edgecl_copy_predictor(edgecl_learner *learner, edgecl_learner **predictor, void *memory, size_t bytes) {
    edgecl_status status = predictor && memory ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    const uintptr_t own = (uintptr_t)learner, lent = (uintptr_t)memory;
    const bool overlaps = lent < own ? own - lent < MODEL.predictor_bytes : lent - own < MODEL.arena_bytes;
    if (bytes < MODEL.predictor_bytes || lent % 8 || overlaps) return EDGECL_BAD_ARENA;
    status = ecl_finished(learner, edgecl_begin_solve(learner));
    if (status) return status;
    *predictor = memcpy(memory, learner, MODEL.map.scratch);
    (*predictor)->is_predictor = true;
    return EDGECL_OK;
}

edgecl_status edgecl_begin_undo(edgecl_learner *learner, uint32_t images) {
    const edgecl_status status = ecl_ready(learner);
    if (status) return status;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    if (images > learner->now.undoable) return EDGECL_CANNOT_UNDO;
    return images ? ecl_begin(learner, ECL_UNDO, ECL_MAKING_ROOM, images) : EDGECL_OK;
}

edgecl_status edgecl_undo(edgecl_learner *learner, uint32_t images) {
    return ecl_finished(learner, edgecl_begin_undo(learner, images));
}

edgecl_status edgecl_begin_remove_class(edgecl_learner *learner, uint32_t label) {
    const edgecl_status status = ecl_ready(learner);
    if (status) return status;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    if (label >= MODEL.max_classes || !PART(uint16_t, class_sizes)[label]) return EDGECL_BAD_LABEL;
    return ecl_begin(learner, ECL_REMOVE, ECL_MAKING_ROOM, label);
}

edgecl_status edgecl_remove_class(edgecl_learner *learner, uint32_t label) {
    return ecl_finished(learner, edgecl_begin_remove_class(learner, label));
}

edgecl_usage edgecl_used(const edgecl_learner *learner) {
    edgecl_usage used = {0};
    if (!learner) return used;
    used.images = learner->now.images;
    used.macs = learner->now.spent;
    used.classes = learner->classes;
    used.examples = learner->now.examples;
    used.buffer_bytes = learner->now.examples * RECORD_BYTES;
    used.checkpoints = learner->serial - ecl_exported_head().counters.examples;
    return used;
}
