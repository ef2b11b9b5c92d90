/* The names of the classes. */
#include "head.h"

/* The names are one string for each label, end to end. */
static const char *stored_name(const edgecl_learner *learner, uint32_t label) {
    const char *name = (const char *)learner + MODEL.map.names;
    while (label--) name += strlen(name) + 1;
    return name;
}

/* A name that the caller has lengthened since it was checked, and that no longer fits, is left out. */
void ecl_store_name(edgecl_learner *learner, uint32_t label, const char *name) {
    char *names = PART(char, names);
    const uint32_t at = (uint32_t)(stored_name(learner, label) - names);
    const uint32_t old_length = (uint32_t)strlen(names + at), length = (uint32_t)strlen(name);
    if (length >= ECL_NAME_BYTES || learner->name_bytes + length - old_length > MODEL.name_bytes) return;
    char copy[ECL_NAME_BYTES]; /* `name` may lie among those that move */
    name = memcpy(copy, name, length);
    memmove(names + at + length, names + at + old_length, learner->name_bytes - at - old_length);
    memcpy(names + at, name, length);
    learner->name_bytes += length - old_length;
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

edgecl_status edgecl_begin_name_class(edgecl_learner *learner, uint32_t label, const char *name) {
    const edgecl_status status = name ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    if (label >= MODEL.max_classes) return EDGECL_BAD_LABEL;
    if (!ecl_open_log(learner)) return EDGECL_FLASH_FAILED;
    uint32_t length = 0;
    for (uint32_t bytes; length < ECL_NAME_BYTES && (bytes = character_bytes((const uint8_t *)name + length)) != 0;)
        length += bytes;
    if (!length || length >= ECL_NAME_BYTES || name[length]) return EDGECL_BAD_NAME;
    const uint32_t owner = label_named(learner, name);
    if (owner < MODEL.max_classes) return owner == label ? EDGECL_OK : EDGECL_BAD_NAME;
    if (learner->name_bytes + length - strlen(stored_name(learner, label)) > MODEL.name_bytes) return EDGECL_BAD_NAME;
    learner->work.given.name = name;
    return ecl_begin(learner, ECL_NAME, ECL_MAKING_ROOM, label);
}

edgecl_status edgecl_name_class(edgecl_learner *learner, uint32_t label, const char *name) {
    return ecl_finished(learner, edgecl_begin_name_class(learner, label, name));
}

const char *edgecl_name_of(const edgecl_learner *learner, uint32_t label) {
    return learner && label < MODEL.max_classes ? meaning_of(stored_name(learner, label), label) : NULL;
}

const char *edgecl_class_name(uint32_t label) { return label < MODEL.name_count ? MODEL.names[label] : NULL; }
