/* The learner after a backbone: its state, its generated tables, and the parts of the library.
 *
 * The state is a log of features, and the head is a cache of what follows from it. edgecl/engines/numpy/ is the
 * twin of this code, and explains the method. A photo stays in one slot of the log for as long as it is kept.
 */
#ifndef ECL_HEAD_H
#define ECL_HEAD_H

#include <stdbool.h>

#include "edgecl.h"
#include "edgecl_sections.h"
#include "network.h"
#include "numbers.h"

/* A fused multiply-add rounds once where NumPy rounds twice. GCC fuses none under -std=c99. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#endif

enum { ECL_RECORD_HEAD = 3, ECL_FRACTION_BITS = 2, ECL_LOWEST_EXPONENT = -64, ECL_HIGHEST_EXPONENT = 121 };
enum { ECL_NAME_BYTES = 64, ECL_MOST_BLOCK = 16, ECL_MOST_WORN = 2 };
enum { ECL_NOWHERE, ECL_EXPORTED, ECL_IN_RAM }; /* a slot's place, unless that is an address in flash */

#define ECL_LARGEST_COUNT (UINT64_C(1) << 62)
#define ECL_EXPORTED_NAME "\1" /* in the table of names, where "" is none */

/* Offsets in the arena, from edgecl/budget/head.py. Vectors are padded with zeros. */
typedef struct {
    uint32_t directions, strengths, centre, means, mean_shifts, biases; /* the head */
    uint32_t class_sizes, names, vector, record;
    uint32_t places, labels, order; /* by slot, by slot, and the slots from the oldest photo on */
    uint32_t records;
    uint32_t scratch; /* the backbone's; all the rest lie on it, and hold nothing once a job is done */
    uint32_t stored, values, columns, probes, batch, projections, overlaps, amounts, across, units, sums, distances;
    uint32_t whitened, scores, window, nearest, norms, page, entry, tallies, serials;
} ecl_head_map;

typedef struct {
    ecl_head_map map;
    uint32_t arena_bytes, predictor_bytes, features, padded, max_classes, slots, rank, block, window, name_bytes;
    uint32_t least_segment_bytes, most_segments, spare_segments;
    bool ess, in_flash;
    uint64_t earned_macs, backbone_macs; /* for each photo; it earns none if there is no limit */
    const uint16_t *groups;
    uint32_t group_count, name_count;
    const char *const *names;
    const uint8_t *exported; /* a dump */
    /* As ecl_network_advance, or null if the caller embeds. */
    bool (*embed)(
        const uint8_t *image, uint8_t *scratch, float *features, ecl_network_progress *progress,
        ecl_allowance *allowance);
} ecl_head_tables;

extern const ecl_head_tables ecl_head_model;

typedef struct {
    uint64_t seed, images, spent, balance;
    uint32_t examples, undoable, unsolved, peak_examples;
} ecl_head_counters;

/* The metric's single numbers. Its arrays are in the map. */
typedef struct {
    int32_t exponent;
    uint32_t rank;
    float gain, spread, threshold;
} ecl_metric;

typedef struct {
    uint32_t magic, version;
    uint32_t identity, origin; /* checksums of the backbone, and of that with the exported log */
    ecl_head_counters counters;
    uint32_t bytes, features, max_classes, name_bytes, rank, block;
} ecl_dump_head;

/* A call's work is a job, which goes through some of these stages. */
enum { ECL_IDLE, ECL_LEARN, ECL_PREDICT, ECL_EMBED, ECL_SOLVE, ECL_CHECKPOINT, ECL_UNDO, ECL_REMOVE, ECL_NAME };
enum { ECL_EMBEDDING, ECL_CHOOSING, ECL_MAKING_ROOM, ECL_COMMITTING, ECL_UPDATING, ECL_SOLVING, ECL_ANSWERING };

/* How far a change of the log has come. */
typedef struct {
    uint32_t macs, rounds, erased; /* the last: the bytes of the segment that is being opened */
    uint16_t position, slot;
    uint16_t emptied; /* the segment, if the search for room has `paused` */
    uint8_t failures;
    bool paused, retrying, solves;
} ecl_changing;

/* How far a solve, or an update of the means, has come. */
typedef struct {
    uint64_t longest;
    float ridge;
    uint16_t at, inner, label, count;
    uint8_t pass, shift;
    int8_t highest; /* exponent */
} ecl_solving;

typedef struct {
    ecl_allowance allowance; /* it allows everything outside edgecl_work */
    uint8_t job, stage;
    uint16_t argument; /* a label, or a number of photos */
    uint16_t evicted;  /* the class that lost a photo to the new one, or else that one's own */
    bool had_head;     /* when the solve began */
    union {
        const char *name;
        float *features;
        struct {
            uint32_t *label;
            float *confidence, *logits;
        } answer;
    } given;
    union { /* each stage starts with zeros */
        struct {
            const uint8_t *image;
            ecl_network_progress progress;
        } embedding;
        ecl_changing changing;
        ecl_solving solving;
    } of;
} ecl_work;

/* It lies at the start of the arena. */
struct edgecl_learner {
    ecl_head_counters now;
    ecl_metric metric;
    uint32_t classes, name_bytes;
    bool has_head;
    bool is_predictor; /* a copy, which has only the first `predictor_bytes` of the arena */
    edgecl_status fault; /* the first of this call, from code too deep to return one */
    edgecl_flash flash;
    uint32_t segments, segment_bytes; /* no segments if there is no flash */
    uint32_t sequence, first_sequence; /* the highest of any segment, and that of the first of this learner's */
    uint32_t serial;                   /* of the newest entry */
    uint16_t check;                    /* the sum of the live entries' shares */
    uint32_t at, end;                  /* the unwritten part of the open segment */
    uint32_t cursor, spare;            /* the segment opened last, and a free one in case that fails */
    uint16_t worn[ECL_MOST_WORN];      /* 1 more than each of the last segments that failed, or 0 */
    uint32_t snapshot_at, snapshot_bytes;
    enum { ECL_UNRESTORED, ECL_STORED, ECL_UNREAD } storage; /* the last: the flash has more than the RAM */
    ecl_work work;
};

#define MODEL ecl_head_model
#define PART(type, name) ((type *)(void *)((uint8_t *)learner + MODEL.map.name))
#define RECORD_BYTES (ECL_RECORD_HEAD + MODEL.features)

#define CHANGING (&learner->work.of.changing)
#define SOLVING (&learner->work.of.solving)

/* Whether the next piece of the job may be done in this call. */
#define MAY(macs) ecl_take(&learner->work.allowance, macs)

/* Runs the next statement for each `index` from `cursor` up to `count`, as a piece of this many MACs. When no more
 * are allowed, the function returns false, and goes on from there when it is called again. */
#define IN_PIECES(index, cursor, count, macs) \
    for (uint32_t index = (cursor); index < (count) || ((cursor) = 0, false); index++) \
        if (!MAY(macs)) return (cursor) = (uint16_t)index, false; \
        else

static inline float ecl_power_of_two(int exponent) { return ecl_float_of((uint32_t)(exponent + 127) << 23); }

static inline float ecl_size_of(float value) { return ecl_float_of(ecl_bits_of(value) & 0x7FFFFFFF); }

/* The nearest integer within +-largest. */
static inline int32_t ecl_rounded(float value, int32_t largest) {
    const float raised = value + ((float)largest + 1.5f);
    if (!(raised >= 1)) return -largest;
    return raised < (float)(2 * largest + 1) ? (int32_t)raised - largest - 1 : largest;
}

static inline uint32_t ecl_label_of(const uint8_t *record) { return record[0] | (uint32_t)record[1] << 8; }

/* How far a record's codes, times 16, are shifted down for the unit of `exponent`. */
static inline int ecl_shift_down(const uint8_t *record, int exponent) {
    return ECL_LESSER(ECL_GREATER(exponent + 2 - (int8_t)record[2], 0), 15);
}

/* Each change stores the sum of these, so a restore can tell whether it has found every live entry. None is 0. */
static inline uint16_t ecl_share_of(uint32_t serial) { return (uint16_t)(1 + serial % 0xFFFF); }

/* head_kernels.c */
/* sums[j] += vector . rows[j], for `count` rows, a multiple of 4, of `length` values, a multiple of 8. */
void ecl_dots(const int16_t *vector, const int16_t *rows, uint32_t length, uint32_t count, int32_t *sums);
/* values = (16 codes >> down) - centre - (mean << up) */
void ecl_residual(const int8_t *codes, int down, const int16_t *centre, const int8_t *mean, int up, int16_t *values);
void ecl_scatter(const int16_t *values, uint32_t length, uint32_t stride, int16_t *into); /* as for ecl_dots */

/* head_log.c */
void ecl_scale_groups(float *vector);
void ecl_encode(const float *vector, uint32_t label, uint8_t *record);
const uint8_t *ecl_record(edgecl_learner *learner, uint32_t slot); /* good until the next one is read */
void ecl_expand(const uint8_t *record, int exponent, int16_t *values);
int ecl_highest_exponent(edgecl_learner *learner, const uint16_t *slots, uint32_t count);
void ecl_count_classes(edgecl_learner *learner);
uint32_t ecl_victim(edgecl_learner *learner, uint32_t newcomer, uint64_t *macs); /* gives its position */

/* head_scores.c. The means are taken in pieces, and those calls give whether they are finished. */
enum { ECL_EVERY_LABEL = 0x10000 };
bool ecl_rounded_mean(edgecl_learner *learner, uint32_t label, int16_t *mean);
bool ecl_update_mean(edgecl_learner *learner, uint32_t label);
void ecl_update_bias(edgecl_learner *learner, uint32_t label);
#define ECL_BIAS_MACS (3 * (learner->metric.rank + 1) * MODEL.features)
float *ecl_scores(edgecl_learner *learner); /* of the map's vector, by label; it leaves that centred */
bool ecl_is_known(edgecl_learner *learner); /* after ecl_scores */

/* head_solver.c */
uint64_t ecl_solve_macs(const edgecl_learner *learner);
bool ecl_solve(edgecl_learner *learner); /* in pieces; gives whether it is finished */
/* Whether a solve has stopped where it needs nothing in the scratch, and lacks only the biases for a head. */
bool ecl_is_between_blocks(const edgecl_learner *learner);

/* head_work.c */
edgecl_status ecl_ready(edgecl_learner *learner); /* starts a call that needs a whole learner, and no other job */
edgecl_status ecl_begin(edgecl_learner *learner, int job, int stage, uint32_t argument);
edgecl_status ecl_finished(edgecl_learner *learner, edgecl_status begun); /* does all of a job, if it was begun */
bool ecl_pay_for_solving(edgecl_learner *learner);
edgecl_status ecl_answer(edgecl_learner *learner, uint32_t *label, float *confidence, float *logits);
edgecl_status ecl_take_features(edgecl_learner *learner, const float *features);

/* head_names.c */
void ecl_store_name(edgecl_learner *learner, uint32_t label, const char *name);

/* head_dump.c */
ecl_dump_head ecl_exported_head(void);
bool ecl_names_are_sound(const uint8_t *names, uint32_t bytes, uint32_t classes);
void ecl_take_exported_log(edgecl_learner *learner);
void ecl_take_exported(edgecl_learner *learner);
/* For a host that holds the state itself: replaces that of a learner whose buffer is in RAM, and that has no
 * flash, with a dump of the same backbone and as many classes. An error changes nothing. */
edgecl_status ecl_load_dump(edgecl_learner *learner, const void *dump, uint32_t bytes);

/* head_flash.c; head_flash.h has the bytes. A change is ecl_open_log, ecl_make_room, the change in RAM, and
 * a commit. Without flash they do nothing. After a failure, ecl_recover makes the RAM match the flash again.
 * If making room or a commit gives false and the change has `paused`, that is no failure: it is to be called again. */
edgecl_status ecl_attach_flash(edgecl_learner *learner, const edgecl_flash *flash);
void ecl_read_photo(edgecl_learner *learner, uint32_t place, uint8_t *record);
bool ecl_make_room(edgecl_learner *learner, bool for_photo);
void ecl_vacate(edgecl_learner *learner, uint32_t slot);
bool ecl_commit_photo(edgecl_learner *learner, uint32_t slot); /* of the map's record; it sets the slot's place */
bool ecl_commit_snapshot(edgecl_learner *learner);

/* head_restore.c */
edgecl_status ecl_restore_log(edgecl_learner *learner);
bool ecl_open_log(edgecl_learner *learner);
edgecl_status ecl_recover(edgecl_learner *learner);

#endif
