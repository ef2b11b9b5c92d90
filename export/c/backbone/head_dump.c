/* A dump's bytes, written and read: its head, the names, the records from the oldest on, the metric if there is
 * one, and a checksum of all that. The exported state is a dump too. */
#include "head.h"

#define MAGIC 0x484C4345u /* "ECLH" */
#define VERSION 1u

typedef char sizes_are_as_stored[sizeof(ecl_dump_head) == 88 && sizeof(ecl_metric) == 20 ? 1 : -1];

ecl_dump_head ecl_exported_head(void) {
    ecl_dump_head head;
    memcpy(&head, MODEL.exported, sizeof head);
    return head;
}

static uint32_t metric_at(const ecl_dump_head *head) {
    return (uint32_t)sizeof *head + head->name_bytes + head->counters.examples * RECORD_BYTES;
}

static uint32_t metric_bytes(uint32_t rank) {
    return (uint32_t)sizeof(ecl_metric) + 2 * MODEL.features + rank * (4 + MODEL.features);
}

/* Whether they are a string for each of the first `classes` labels, and leave room for the other labels' zeros. */
bool ecl_names_are_sound(const uint8_t *names, uint32_t bytes, uint32_t classes) {
    uint32_t count = 0;
    for (uint32_t at = 0; at < bytes; at++) count += !names[at];
    if (!count || count != classes || classes > MODEL.max_classes || names[bytes - 1]) return false;
    return bytes + (MODEL.max_classes - classes) <= MODEL.name_bytes;
}

static void take_log(edgecl_learner *learner, const uint8_t *dump, const ecl_dump_head *head) {
    const uint8_t *records = dump + sizeof *head + head->name_bytes;
    learner->now = head->counters;
    learner->name_bytes = head->name_bytes;
    memcpy(PART(char, names), dump + sizeof *head, head->name_bytes);
    memset(PART(uint32_t, places), 0, MODEL.slots * sizeof(uint32_t));
    for (uint32_t slot = 0; slot < head->counters.examples; slot++) {
        PART(uint32_t, places)[slot] = ECL_EXPORTED;
        PART(uint16_t, labels)[slot] = (uint16_t)ecl_label_of(records + slot * RECORD_BYTES);
        PART(uint16_t, order)[slot] = (uint16_t)slot;
    }
    if (!MODEL.in_flash) memcpy(PART(uint8_t, records), records, head->counters.examples * RECORD_BYTES);
    ecl_count_classes(learner);
}

/* One that this learner would not have solved is left out, and rebuilt when it is needed. */
static void take_metric(edgecl_learner *learner, const uint8_t *dump, const ecl_dump_head *head) {
    const uint8_t *at = dump + metric_at(head);
    learner->has_head = head->bytes > metric_at(head) + 4 && head->rank == MODEL.rank && head->block == MODEL.block
        && learner->now.examples && (MODEL.earned_macs || !learner->now.unsolved);
    if (!learner->has_head) return;
    memcpy(&learner->metric, at, sizeof(ecl_metric)), at += sizeof(ecl_metric);
    memcpy(PART(int16_t, centre), at, 2 * MODEL.features), at += 2 * MODEL.features;
    memcpy(PART(float, strengths), at, 4 * learner->metric.rank), at += 4 * learner->metric.rank;
    for (uint32_t row = 0; row < learner->metric.rank; row++, at += MODEL.features)
        memcpy(PART(int8_t, directions) + row * MODEL.padded, at, MODEL.features);
    for (uint32_t label = 0; label < MODEL.max_classes; label++)
        if (PART(uint16_t, class_sizes)[label]) ecl_update_mean(learner, label), ecl_update_bias(learner, label);
}

void ecl_take_exported_log(edgecl_learner *learner) {
    const ecl_dump_head head = ecl_exported_head();
    take_log(learner, MODEL.exported, &head);
    learner->serial = head.counters.examples; /* the exported photos have the first */
    learner->at = learner->end = learner->snapshot_at = learner->check = 0;
    for (uint32_t serial = 1; serial <= learner->serial; serial++)
        learner->check = (uint16_t)(learner->check + ecl_share_of(serial));
}

void ecl_take_exported(edgecl_learner *learner) {
    const ecl_dump_head head = ecl_exported_head();
    ecl_take_exported_log(learner);
    take_metric(learner, MODEL.exported, &head);
}

static bool body_is_sound(const uint8_t *dump, const ecl_dump_head *head) {
    const ecl_head_counters *counters = &head->counters;
    if (counters->undoable > counters->examples || counters->unsolved > MODEL.slots) return false;
    if (head->name_bytes > MODEL.name_bytes || counters->balance > ECL_LARGEST_COUNT) return false;
    if (metric_at(head) + 4 > head->bytes) return false;
    if (!ecl_names_are_sound(dump + sizeof *head, head->name_bytes, MODEL.max_classes)) return false;
    for (uint32_t at = (uint32_t)sizeof *head + head->name_bytes; at < metric_at(head); at += RECORD_BYTES)
        if (ecl_label_of(dump + at) >= MODEL.max_classes) return false;
    const uint32_t left = head->bytes - metric_at(head) - 4;
    ecl_metric metric;
    if (left < sizeof metric) return !left;
    memcpy(&metric, dump + metric_at(head), sizeof metric);
    return metric.rank <= head->rank && left == metric_bytes(metric.rank) && metric.exponent >= ECL_LOWEST_EXPONENT
        && metric.exponent <= ECL_HIGHEST_EXPONENT;
}

edgecl_status ecl_load_dump(edgecl_learner *learner, const void *dump, uint32_t bytes) {
    ecl_dump_head head;
    uint32_t crc;
    if (!learner || !dump) return EDGECL_BAD_ARGUMENT;
    if (MODEL.in_flash || learner->segments) return EDGECL_BAD_FLASH;
    if (bytes < sizeof head + sizeof crc) return EDGECL_DAMAGED;
    memcpy(&head, dump, sizeof head), memcpy(&crc, (const uint8_t *)dump + bytes - sizeof crc, sizeof crc);
    if (head.magic != MAGIC || head.bytes != bytes || crc != ecl_crc(0, dump, bytes - 4)) return EDGECL_DAMAGED;
    if (head.version != VERSION || head.identity != ecl_exported_head().identity || head.features != MODEL.features
        || head.max_classes != MODEL.max_classes || head.counters.examples > MODEL.slots)
        return EDGECL_OTHER_MODEL;
    if (!body_is_sound(dump, &head)) return EDGECL_DAMAGED;
    take_log(learner, dump, &head);
    take_metric(learner, dump, &head);
    return EDGECL_OK;
}

typedef struct {
    edgecl_learner *learner;
    int (*write)(void *context, const void *bytes, uint32_t length);
    void *context;
    uint32_t crc;
} writer;

static void put(writer *w, const void *bytes, uint32_t length) {
    if (w->learner->fault || !length) return;
    w->crc = ecl_crc(w->crc, bytes, length);
    if (w->write(w->context, bytes, length)) w->learner->fault = EDGECL_FLASH_FAILED;
}

edgecl_status edgecl_dump(
    edgecl_learner *learner, int (*write)(void *context, const void *bytes, uint32_t length), void *context) {
    const edgecl_status status = write ? ecl_ready(learner) : EDGECL_BAD_ARGUMENT;
    if (status) return status;
    /* With no MAC limit, a head that only a prediction has solved is no part of the state. */
    const bool with_metric = learner->has_head && (MODEL.earned_macs || !learner->now.unsolved);
    const uint32_t rank = learner->metric.rank;
    writer w = {learner, write, context, 0};
    ecl_dump_head head = ecl_exported_head();
    head.counters = learner->now, head.name_bytes = learner->name_bytes;
    head.bytes = metric_at(&head) + (with_metric ? metric_bytes(rank) : 0) + 4;
    put(&w, &head, sizeof head);
    put(&w, PART(char, names), learner->name_bytes);
    for (uint32_t position = 0; position < learner->now.examples; position++)
        put(&w, ecl_record(learner, PART(uint16_t, order)[position]), RECORD_BYTES);
    if (with_metric) {
        put(&w, &learner->metric, sizeof learner->metric);
        put(&w, PART(int16_t, centre), 2 * MODEL.features);
        put(&w, PART(float, strengths), 4 * rank);
        for (uint32_t row = 0; row < rank; row++)
            put(&w, PART(int8_t, directions) + row * MODEL.padded, MODEL.features);
    }
    const uint32_t crc = w.crc;
    put(&w, &crc, sizeof crc);
    return learner->fault;
}
