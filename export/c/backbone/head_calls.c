/* The public calls of a learner with a backbone. They follow edgecl/engines/numpy/learner.py MAC for MAC. */
#include "head.h"

typedef char learner_fits_its_place[sizeof(edgecl_learner) <= 256 ? 1 : -1];

/* Starts a call. */
static bool ready(edgecl_learner *learner) {
    if (learner) learner->fault = EDGECL_OK;
    return learner != NULL;
}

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
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    return learner->segments ? ecl_restore_log(learner) : EDGECL_BAD_FLASH;
}

/* Each change is in the flash when its call returns, so only a learner that has made none has anything to write. */
edgecl_status edgecl_checkpoint(edgecl_learner *learner) {
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    if (!learner->segments) return EDGECL_BAD_FLASH;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    if (learner->storage == ECL_STORED) return EDGECL_OK;
    return ecl_make_room(learner, false) && ecl_commit_snapshot(learner) ? EDGECL_OK : ecl_recover(learner);
}

edgecl_status edgecl_embed(edgecl_learner *learner, const uint8_t *image, float *features) {
    if (!learner || !image || !features || !MODEL.embed) return EDGECL_BAD_ARGUMENT;
    MODEL.embed(image, PART(uint8_t, scratch), features);
    return EDGECL_OK;
}

/* Starts a call that takes features. It puts them in the map's vector, with their groups scaled. */
static edgecl_status take_features(edgecl_learner *learner, const float *features) {
    if (!ready(learner) || !features) return EDGECL_BAD_ARGUMENT;
    for (uint32_t at = 0; at < MODEL.features; at++)
        if (!ecl_is_finite(features[at])) return EDGECL_BAD_FEATURES;
    ecl_scale_groups(memmove(PART(float, vector), features, MODEL.features * sizeof(float)));
    return EDGECL_OK;
}

/* An image's features, or null, which the calls that take them refuse. */
static const float *embedded(edgecl_learner *learner, const uint8_t *image) {
    return !learner || edgecl_embed(learner, image, PART(float, vector)) ? NULL : PART(float, vector);
}

static void spend(edgecl_learner *learner, uint64_t macs) {
    learner->now.spent += macs;
    if (MODEL.earned_macs) learner->now.balance -= macs;
}

/* Pays for the exact head, if the log has changed and the balance allows. */
static bool pay_for_solving(edgecl_learner *learner) {
    const uint64_t macs = ecl_solve_macs(learner);
    if (!learner->now.unsolved || (MODEL.earned_macs && macs > learner->now.balance)) return false;
    spend(learner, macs);
    learner->now.unsolved = 0;
    return true;
}

static uint64_t update_macs(edgecl_learner *learner, uint32_t label) {
    return (uint64_t)(PART(uint16_t, class_sizes)[label] + MODEL.rank + 1) * MODEL.features;
}

/* Counts a new photo and pays for it. `evicted` is the class that lost one, or `label`. Gives whether to solve. */
static bool count_photo(edgecl_learner *learner, uint32_t label, uint32_t evicted, uint64_t macs) {
    ecl_head_counters *now = &learner->now;
    now->images++;
    now->unsolved = ECL_LESSER(now->unsolved + 1, MODEL.slots);
    now->peak_examples = ECL_GREATER(now->examples, now->peak_examples);
    if (!MODEL.earned_macs) return spend(learner, macs), false;
    now->balance = ECL_LESSER(now->balance + MODEL.earned_macs, ECL_LARGEST_COUNT);
    spend(learner, macs + update_macs(learner, label) + (evicted == label ? 0 : update_macs(learner, evicted)));
    return 2 * now->unsolved > now->examples && pay_for_solving(learner);
}

edgecl_status edgecl_learn_features(edgecl_learner *learner, const float *features, uint32_t label) {
    const edgecl_status status = take_features(learner, features);
    if (status) return status;
    if (label >= MODEL.max_classes) return EDGECL_BAD_LABEL;
    if (MODEL.in_flash && !learner->segments) return EDGECL_BAD_FLASH;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    ecl_head_counters *now = &learner->now;
    uint16_t *order = PART(uint16_t, order), *sizes = PART(uint16_t, class_sizes);
    const bool is_full = now->examples == MODEL.slots;
    uint64_t macs = MODEL.backbone_macs;
    const uint32_t position = is_full ? ecl_victim(learner, label, &macs) : 0;
    if (learner->fault || !ecl_make_room(learner, true)) return ecl_recover(learner);

    uint32_t slot = 0, evicted = label;
    if (is_full) {
        slot = order[position], evicted = PART(uint16_t, labels)[slot];
        memmove(order + position, order + position + 1, (--now->examples - position) * sizeof *order);
        learner->classes -= !--sizes[evicted];
        ecl_vacate(learner, slot);
    }
    while (!is_full && PART(uint32_t, places)[slot]) slot++;
    order[now->examples++] = (uint16_t)slot, PART(uint16_t, labels)[slot] = (uint16_t)label;
    learner->classes += !sizes[label]++;
    now->undoable = is_full ? 0 : now->undoable + 1;
    const bool solves = count_photo(learner, label, evicted, macs);
    ecl_encode(PART(float, vector), label, PART(uint8_t, record));
    if (!MODEL.in_flash) memcpy(PART(uint8_t, records) + slot * RECORD_BYTES, PART(uint8_t, record), RECORD_BYTES);
    if (!ecl_commit_photo(learner, slot)) return ecl_recover(learner);

    if (solves) {
        ecl_solve(learner);
    } else if (learner->has_head && MODEL.earned_macs) {
        ecl_update_mean(learner, label), ecl_update_bias(learner, label);
        if (evicted != label) ecl_update_mean(learner, evicted), ecl_update_bias(learner, evicted);
        learner->has_head = !learner->fault;
    } else {
        learner->has_head = false;
    }
    return learner->fault;
}

edgecl_status edgecl_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label) {
    return edgecl_learn_features(learner, embedded(learner, image), label);
}

edgecl_status edgecl_flush(edgecl_learner *learner) {
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    if (pay_for_solving(learner)) ecl_solve(learner);
    return learner->fault;
}

/* The head is solved, and not trained, so there is nothing to rehearse. */
edgecl_status edgecl_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken) {
    (void)steps;
    if (!learner || !taken) return EDGECL_BAD_ARGUMENT;
    *taken = 0;
    return EDGECL_OK;
}

edgecl_status edgecl_predict_features(
    edgecl_learner *learner, const float *features, uint32_t *label, float *confidence, float *logits) {
    const edgecl_status status = label ? take_features(learner, features) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    if (!learner->classes) return EDGECL_NO_CLASSES;
    if (!learner->has_head) {
        ecl_solve(learner);
        if (learner->fault) return learner->fault;
        if (MODEL.earned_macs) learner->now.unsolved = 0; /* with no limit, the next flush is still charged */
    }
    const float *scores = ecl_scores(learner);
    uint32_t best = 0;
    float total = 0;
    for (uint32_t each = 0; each < MODEL.max_classes; each++)
        if (scores[each] > scores[best]) best = each;
    for (uint32_t each = 0; each < MODEL.max_classes; each++) total += ecl_exp(scores[each] - scores[best]);
    *label = best;
    if (confidence) *confidence = 1 / total;
    if (logits) memcpy(logits, scores, MODEL.max_classes * sizeof *scores);
    return EDGECL_OK;
}

edgecl_status edgecl_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits) {
    return edgecl_predict_features(learner, embedded(learner, image), label, confidence, logits);
}

edgecl_status edgecl_predict_known_features(edgecl_learner *learner, const float *features, uint32_t *label) {
    const edgecl_status status = edgecl_predict_features(learner, features, label, NULL, NULL);
    if (!status && !ecl_is_known(learner)) *label = EDGECL_UNKNOWN;
    return status;
}

edgecl_status edgecl_predict_known(edgecl_learner *learner, const uint8_t *image, uint32_t *label) {
    return edgecl_predict_known_features(learner, embedded(learner, image), label);
}

/* The names are one string for each label, end to end. */
static const char *stored_name(const edgecl_learner *learner, uint32_t label) {
    const char *name = (const char *)learner + MODEL.map.names;
    while (label--) name += strlen(name) + 1;
    return name;
}

static void store_name(edgecl_learner *learner, uint32_t label, const char *name) {
    char *names = PART(char, names);
    const uint32_t at = (uint32_t)(stored_name(learner, label) - names);
    const uint32_t old_length = (uint32_t)strlen(names + at), length = (uint32_t)strlen(name);
    memmove(names + at + length, names + at + old_length, learner->name_bytes - at - old_length);
    memcpy(names + at, name, length);
    learner->name_bytes += length - old_length;
}

/* Forgets the photos of `label`, and all from position `first` on. The head is rebuilt outside the MAC limit. */
static edgecl_status forget(edgecl_learner *learner, uint32_t label, uint32_t first) {
    uint16_t *order = PART(uint16_t, order);
    uint32_t kept = 0;
    for (uint32_t position = 0; position < learner->now.examples; position++) {
        const uint16_t slot = order[position];
        if (position < first && PART(uint16_t, labels)[slot] != label) order[kept++] = slot;
        else ecl_vacate(learner, slot);
    }
    learner->now.examples = kept, learner->now.unsolved = 0;
    ecl_count_classes(learner);
    if (!ecl_commit_snapshot(learner)) return ecl_recover(learner);
    ecl_solve(learner);
    return learner->fault;
}

edgecl_status edgecl_undo(edgecl_learner *learner, uint32_t images) {
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    if (images > learner->now.undoable) return EDGECL_CANNOT_UNDO;
    if (!images) return EDGECL_OK;
    if (!ecl_make_room(learner, false)) return ecl_recover(learner);
    learner->now.undoable -= images;
    return forget(learner, MODEL.max_classes, learner->now.examples - images);
}

edgecl_status edgecl_remove_class(edgecl_learner *learner, uint32_t label) {
    if (!ready(learner)) return EDGECL_BAD_ARGUMENT;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    if (label >= MODEL.max_classes || !PART(uint16_t, class_sizes)[label]) return EDGECL_BAD_LABEL;
    if (!ecl_make_room(learner, false)) return ecl_recover(learner);
    learner->now.undoable = 0;
    store_name(learner, label, "");
    return forget(learner, label, learner->now.examples);
}

static const char *meaning_of(const char *stored, uint32_t label) {
    if (!strcmp(stored, ECL_EXPORTED_NAME)) return edgecl_class_name(label);
    return *stored ? stored : NULL;
}

/* The label that has this name, or max_classes. */
static uint32_t label_named(const edgecl_learner *learner, const char *name) {
    uint32_t label = 0;
    for (const char *stored = stored_name(learner, 0); label < MODEL.max_classes; stored += strlen(stored) + 1) {
        const char *other = meaning_of(stored, label);
        if (other && !strcmp(other, name)) break;
        label++;
    }
    return label;
}

/* The bytes of the UTF-8 character at `text`, or 0 if that is malformed or a control character. */
static uint32_t character_bytes(const uint8_t *text) {
    static const uint32_t lowest[] = {0, ' ', 0xA0, 0x800, 0x10000};
    const uint32_t bytes = *text < 0x80 ? 1 : *text < 0xC0 ? 0 : *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    uint32_t code = *text & (0xFFu >> bytes);
    for (uint32_t at = 1; at < bytes; at++) {
        if (text[at] >> 6 != 2) return 0;
        code = code << 6 | (text[at] & 0x3Fu);
    }
    return code < lowest[bytes] || code == 0x7F || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : bytes;
}

edgecl_status edgecl_name_class(edgecl_learner *learner, uint32_t label, const char *name) {
    if (!ready(learner) || !name) return EDGECL_BAD_ARGUMENT;
    if (label >= MODEL.max_classes) return EDGECL_BAD_LABEL;
    uint32_t length = 0;
    for (uint32_t bytes; length < ECL_NAME_BYTES && (bytes = character_bytes((const uint8_t *)name + length)) != 0;)
        length += bytes;
    if (!length || length >= ECL_NAME_BYTES || name[length]) return EDGECL_BAD_NAME;
    char copy[ECL_NAME_BYTES]; /* `name` may lie among those that move */
    name = memcpy(copy, name, length + 1);
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    const uint32_t owner = label_named(learner, name);
    if (owner < MODEL.max_classes) return owner == label ? EDGECL_OK : EDGECL_BAD_NAME;
    if (learner->name_bytes + length - strlen(stored_name(learner, label)) > MODEL.name_bytes) return EDGECL_BAD_NAME;
    if (!ecl_make_room(learner, false)) return ecl_recover(learner);
    store_name(learner, label, name);
    return ecl_commit_snapshot(learner) ? EDGECL_OK : ecl_recover(learner);
}

const char *edgecl_name_of(const edgecl_learner *learner, uint32_t label) {
    return learner && label < MODEL.max_classes ? meaning_of(stored_name(learner, label), label) : NULL;
}

const char *edgecl_class_name(uint32_t label) { return label < MODEL.name_count ? MODEL.names[label] : NULL; }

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
