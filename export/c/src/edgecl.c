/* The public calls. Each checks its input and begins a job, which work.c does. */
#include "learner.h"

typedef char learner_fits_its_place[sizeof(edgecl_learner) <= 512 && sizeof(ecl_counters) == 96 ? 1 : -1];

/* Starts a call that needs the learner to itself. */
static edgecl_status ready(edgecl_learner *learner) {
    if (!learner) return EDGECL_BAD_ARGUMENT;
    if (learner->work.job) return EDGECL_BUSY;
    return learner->fault = EDGECL_OK;
}

static edgecl_status begin(edgecl_learner *learner, int job, int stage) {
    learner->work.job = (uint8_t)job, learner->work.stage = (uint8_t)stage;
    return EDGECL_OK;
}

static edgecl_status finished(edgecl_learner *learner, edgecl_status begun) {
    return begun ? begun : edgecl_work(learner, UINT32_MAX);
}

edgecl_status edgecl_init(edgecl_learner **learner, void *arena, size_t arena_bytes, const edgecl_flash *flash) {
    if (!learner || !arena) return EDGECL_BAD_ARGUMENT;
    *learner = NULL;
    if (arena_bytes < ecl_model.map.bytes || (uintptr_t)arena % 8) return EDGECL_BAD_ARENA;
    edgecl_learner *fresh = memset(arena, 0, ecl_model.map.bytes);
    edgecl_status status = flash ? ecl_mount(fresh, flash) : EDGECL_OK;
    if (status) return status;
    ecl_load_exported(fresh);
    *learner = fresh;
    return EDGECL_OK;
}

edgecl_status edgecl_restore(edgecl_learner *learner) {
    const edgecl_status status = ready(learner);
    if (status) return status;
    return learner->region_bytes ? ecl_restore(learner) : EDGECL_BAD_FLASH;
}

edgecl_status edgecl_begin_checkpoint(edgecl_learner *learner) {
    const edgecl_status status = ready(learner);
    if (status) return status;
    return learner->region_bytes ? begin(learner, ECL_CHECKPOINT, ECL_CHECKING) : EDGECL_BAD_FLASH;
}

edgecl_status edgecl_checkpoint(edgecl_learner *learner) { return finished(learner, edgecl_begin_checkpoint(learner)); }

uint32_t edgecl_spare_flash(const edgecl_learner *learner) {
    return learner && learner->region_bytes ? ecl_spare(learner) : 0;
}

/* Begins a job that learns. An image that only waits needs no caches. */
static edgecl_status begin_learning(edgecl_learner *learner, int job) {
    if (job != ECL_REHEARSE && ecl_model.buffer.in_flash && !learner->region_bytes) return EDGECL_BAD_FLASH;
    const bool only_waits = job == ECL_LEARN && learner->now.waiting + 1 < (uint32_t)ecl_model.recipe.batch;
    return begin(learner, job, learner->has_caches || only_waits ? ecl_stage_after_caching(learner, job) : ECL_CACHING);
}

edgecl_status edgecl_begin_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    const edgecl_status status = image ? ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    if (label >= ecl_model.outputs) return EDGECL_BAD_LABEL;
    const uint32_t image_bytes = (uint32_t)ecl_values(ecl_model.image);
    memcpy(ECL_PART(uint8_t, learner, waiting) + learner->now.waiting * image_bytes, image, image_bytes);
    learner->work.label = (uint16_t)label;
    return begin_learning(learner, ECL_LEARN);
}

edgecl_status edgecl_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    return finished(learner, edgecl_begin_learn(learner, image, label));
}

edgecl_status edgecl_begin_flush(edgecl_learner *learner) {
    const edgecl_status status = ready(learner);
    return status || !learner->now.waiting ? status : begin_learning(learner, ECL_FLUSH);
}

edgecl_status edgecl_flush(edgecl_learner *learner) { return finished(learner, edgecl_begin_flush(learner)); }

edgecl_status edgecl_begin_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    const edgecl_status status = taken ? ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    ecl_plan_rehearsal(learner, steps);
    learner->work.of.rehearsal.taken = taken, *taken = 0;
    return begin_learning(learner, ECL_REHEARSE);
}

edgecl_status edgecl_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    return finished(learner, edgecl_begin_rehearse(learner, steps, taken));
}

int edgecl_can_predict(const edgecl_learner *learner) {
    return learner && learner->now.classes && ecl_is_at_rest(learner);
}

edgecl_status edgecl_begin_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    const edgecl_status status = image && label ? ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    if (!learner->now.classes) return EDGECL_NO_CLASSES;
    ecl_work *work = &learner->work;
    work->of.prediction.image = image, work->of.prediction.label = label;
    work->of.prediction.confidence = confidence, work->of.prediction.logits = logits;
    return begin(learner, ECL_PREDICT, ECL_PREDICTING);
}

/* It is no job, so that it can come between the steps of one. */
edgecl_status edgecl_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    if (!learner || !image || !label) return EDGECL_BAD_ARGUMENT;
    if (!ecl_is_at_rest(learner)) return EDGECL_BUSY;
    return learner->now.classes ? ecl_predict(learner, image, label, confidence, logits, NULL) : EDGECL_NO_CLASSES;
}

static int add_to_head(void *context, const void *bytes, uint32_t length) {
    ecl_head *head = context;
    head->body_bytes += length;
    head->body_crc = ecl_crc(head->body_crc, bytes, length);
    return 0;
}

edgecl_status edgecl_dump(
    edgecl_learner *learner, int (*write)(void *context, const void *bytes, uint32_t length), void *context) {
    const edgecl_status status = write ? ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    ecl_head head = {0};
    bool written = ecl_write_body(learner, add_to_head, &head)
        && !write(context, ecl_head_page(learner, learner->sequence, head.body_bytes, head.body_crc), EDGECL_PAGE_BYTES)
        && ecl_write_body(learner, write, context);
    return written ? EDGECL_OK : EDGECL_FLASH_FAILED;
}

edgecl_usage edgecl_used(const edgecl_learner *learner) {
    edgecl_usage used = {0};
    if (!learner) return used;
    used.images = learner->now.images_received;
    used.macs = learner->now.spent;
    used.classes = learner->now.classes;
    used.examples = ecl_memory_size(learner);
    used.buffer_bytes = ecl_model.buffer.other_bytes + learner->now.record_bytes;
    used.checkpoints = learner->sequence;
    return used;
}

const char *edgecl_class_name(uint32_t label) { return label < ecl_model.name_count ? ecl_model.names[label] : NULL; }
