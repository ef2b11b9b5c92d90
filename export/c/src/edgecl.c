/* The public calls: they check their input, map labels to outputs, and hold images until a batch is full. */
#include <float.h>

#include "learner.h"

typedef char learner_fits_its_place[sizeof(edgecl_learner) <= 512 && sizeof(ecl_counters) == 96 ? 1 : -1];

/* Starts a call. */
static bool ready(edgecl_learner *learner) {
    if (learner) learner->fault = EDGECL_OK;
    return learner != NULL;
}

static bool all_finite(const float *values, uint32_t count) {
    int finite = 1;
    for (uint32_t i = 0; i < count; i++) finite &= ecl_is_finite(values[i]);
    return finite;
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
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    return learner->region_bytes ? ecl_restore(learner) : EDGECL_BAD_FLASH;
}

static edgecl_status checkpoint(edgecl_learner *learner, bool for_journal) {
    if (!learner->region_bytes) return EDGECL_BAD_FLASH;
    /* A diverged learner must not supersede the last good state. */
    if (!all_finite(ECL_PART(float, learner, weights), ecl_model.weight_count)) return EDGECL_DIVERGED;
    return ecl_checkpoint(learner, for_journal);
}

edgecl_status edgecl_checkpoint(edgecl_learner *learner) {
    return ready(learner) ? checkpoint(learner, false) : EDGECL_BAD_ARGUMENT;
}

uint32_t edgecl_spare_flash(const edgecl_learner *learner) {
    return learner && learner->region_bytes ? ecl_spare(learner) : 0;
}

/* Makes room in the journal for a batch of the longest records. */
static edgecl_status make_room(edgecl_learner *learner) {
    if (!ecl_journal_is_full(learner)) return EDGECL_OK;
    const edgecl_status status = checkpoint(learner, true);
    return !status && ecl_journal_is_full(learner) ? EDGECL_FLASH_FAILED : status;
}

/* A label's output. Outputs are given out in the order of arrival, so that those still masked are the last. */
static uint16_t output_for(edgecl_learner *learner, uint32_t label) {
    uint16_t *labels = ECL_PART(uint16_t, learner, labels), output = 0;
    while (output < learner->now.classes && labels[output] != label) output++;
    if (output == learner->now.classes && output < ecl_model.outputs) {
        labels[learner->now.classes++] = (uint16_t)label;
        learner->now.images_since_new_class = 0;
    }
    return output;
}

edgecl_status edgecl_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    if (!ready(learner) || !image) return EDGECL_BAD_ARGUMENT;
    if (label >= ecl_model.outputs) return EDGECL_BAD_LABEL;
    edgecl_status status = make_room(learner);
    if (status) return status;
    const ecl_recipe *recipe = &ecl_model.recipe;
    const uint32_t image_bytes = (uint32_t)ecl_values(ecl_model.image);
    const uint16_t output = output_for(learner, label);
    if (output == ecl_model.outputs) return EDGECL_BAD_LABEL;
    ecl_counters *now = &learner->now;
    now->credit += recipe->macs_limit ? ECL_LESSER(recipe->macs_planned, recipe->macs_limit) : recipe->macs_planned;
    now->images_received++;
    memcpy(ECL_PART(uint8_t, learner, waiting) + now->waiting * image_bytes, image, image_bytes);
    ECL_PART(uint16_t, learner, waiting_outputs)[now->waiting++] = output;
    if (now->waiting == (uint32_t)recipe->batch) ecl_learn_waiting(learner);
    return learner->fault;
}

edgecl_status edgecl_flush(edgecl_learner *learner) {
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    edgecl_status status = learner->now.waiting ? make_room(learner) : EDGECL_OK;
    if (status) return status;
    ecl_learn_waiting(learner);
    return learner->fault;
}

edgecl_status edgecl_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    if (!ready(learner) || !taken) return EDGECL_BAD_ARGUMENT;
    *taken = ecl_rehearse(learner, steps);
    return learner->fault;
}

/* The logits of an image, or their mean with those of its mirror image. That borrows the step's pixels. */
static float *logits_of(edgecl_learner *learner, const uint8_t *image) {
    float *weights = ecl_model.recipe.average ? ECL_PART(float, learner, average) : ECL_PART(float, learner, weights);
    ecl_pass pass = {1, 0, image, NULL, weights, 0, 0};
    float *logits = ecl_run(learner, &ecl_model.prediction, &pass);
    if (!ecl_model.recipe.mirror) return logits;
    float *first = memcpy(ECL_PART(float, learner, pixels), logits, ecl_model.outputs * sizeof(float));
    uint8_t *mirrored = (uint8_t *)(first + ecl_model.outputs);
    ecl_mirror(image, mirrored);
    pass.pixels = mirrored;
    logits = ecl_run(learner, &ecl_model.prediction, &pass);
    for (uint32_t output = 0; output < ecl_model.outputs; output++) logits[output] = (first[output] + logits[output]) / 2;
    return logits;
}

edgecl_status edgecl_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    if (!ready(learner) || !image || !label) return EDGECL_BAD_ARGUMENT;
    const uint32_t classes = learner->now.classes;
    const uint16_t *labels = ECL_PART(uint16_t, learner, labels);
    if (!classes) return EDGECL_NO_CLASSES;
    float *scores = logits_of(learner, image);
    if (!all_finite(scores, classes)) return EDGECL_DIVERGED;
    uint32_t best = 0;
    for (uint32_t each = 0; logits && each < ecl_model.outputs; each++) logits[each] = -FLT_MAX;
    for (uint32_t output = 0; output < classes; output++) {
        if (logits) logits[labels[output]] = scores[output];
        if (scores[output] > scores[best]) best = output;
    }
    ecl_softmax((int)classes, scores);
    *label = labels[best];
    if (confidence) *confidence = scores[best];
    return EDGECL_OK;
}

static int add_to_head(void *context, const void *bytes, uint32_t length) {
    ecl_head *head = context;
    head->body_bytes += length;
    head->body_crc = ecl_crc(head->body_crc, bytes, length);
    return 0;
}

edgecl_status edgecl_dump(
    edgecl_learner *learner, int (*write)(void *context, const void *bytes, uint32_t length), void *context) {
    if (!ready(learner) || !write) return EDGECL_BAD_ARGUMENT;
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
