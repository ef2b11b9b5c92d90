/* A learner's state, and the parts of the library that work on it. */
#ifndef ECL_LEARNER_H
#define ECL_LEARNER_H

#include "edgecl.h"
#include "numbers.h"
#include "tables.h"

/* The counters that start a checkpoint's body, in this order. */
typedef struct {
    uint64_t images_received, images_trained, images_since_new_class, credit, spent;
    uint64_t replay_generator, augment_generator, select_generator, offered;
    uint32_t classes, waiting, examples, record_bytes, peak_examples, peak_record_bytes;
} ecl_counters;

#define ECL_NOWHERE UINT32_MAX
#define ECL_MOST_WORN 6

/* Where a checkpoint's parts lie. A head of format 2 has these numbers, in this order. */
typedef struct {
    uint32_t ring_bytes, sector_bytes; /* the first is 0 for the exported state, which is not in flash */
    uint32_t head, end, span;          /* it needs the `span` bytes before `end`, which are whole sectors */
    uint32_t front, weights, index;    /* `front` has the counters, the labels and the waiting images */
    uint32_t records;                  /* without an index, they lie end to end from here */
    uint32_t front_bytes, weight_bytes, examples;
    uint32_t model_crc, body_crc;      /* of the front and the weights; and of those and the records */
    uint32_t first_sequence;           /* since another export last wrote */
    uint32_t worn[ECL_MOST_WORN];      /* pages that are left out */
} ecl_place;

/* What has been written since the kept checkpoint. Sizes count from its end. */
typedef struct {
    uint32_t page, filled; /* the address of the page that is being filled in RAM, and its bytes so far */
    uint32_t erased;
    uint32_t journal_sectors, journal_end; /* the bytes in sectors that hold new records, and the most there may be */
    uint8_t failures;
    bool stopped; /* a page failed, and there was no room to note it */
} ecl_pending;

/* A checkpoint that is being written. */
typedef struct {
    uint8_t phase;
    bool for_journal, changed, indexed;
    uint32_t slot, offset, cursor; /* how far this phase has come */
    uint32_t index_slot, index_at; /* the entry of the kept index that was read last */
    uint32_t oldest;               /* the greatest age at which a record is not copied */
    ecl_place draft;
} ecl_writer;

/* The learner. It lies at the start of the arena, and `ecl_model.map` locates the rest. */
struct edgecl_learner {
    ecl_counters now;
    edgecl_status fault; /* the first of this call, from code too deep to return one */
    uint32_t sequence;
    edgecl_flash flash;
    uint32_t region_bytes; /* 0 without flash */
    bool exported;         /* the records are still the exported ones */
    bool superseded;       /* the flash has a damaged checkpoint that is newer than the kept one */
    ecl_place kept;        /* the newest whole checkpoint, which no write may harm */
    ecl_pending log;
    ecl_writer writer;
};

#define ECL_AT(type, learner, offset) ((type *)(void *)((uint8_t *)(learner) + (offset)))
#define ECL_PART(type, learner, name) ECL_AT(type, learner, ecl_model.map.name)

static inline void ecl_fail(edgecl_learner *learner, edgecl_status status) {
    if (!learner->fault) learner->fault = status;
}

static inline void ecl_spend(edgecl_learner *learner, uint64_t macs) {
    learner->now.credit -= ECL_LESSER(macs, learner->now.credit);
    learner->now.spent += macs;
}

/* program.c */
typedef struct {
    int images, fresh; /* in the batch; the first `fresh` are new */
    const uint8_t *pixels; /* (N, H, W, C), or null for... */
    const float *latents;  /* ...what the frozen blocks gave */
    float *weights;
    float rate, norm_momentum;
} ecl_pass;

float *ecl_run(edgecl_learner *learner, const ecl_program *program, const ecl_pass *pass); /* gives its result */
uint64_t ecl_program_macs(const ecl_program *program, int images);

/* loss.c */
void ecl_softmax(int count, float *values);
void ecl_loss_gradient(edgecl_learner *learner, const ecl_pass *pass, const float *logits, float *gradient);

/* ages.c */
void ecl_grow_older(edgecl_learner *learner, int images);
bool ecl_is_new(edgecl_learner *learner, uint32_t output);
bool ecl_has_few_examples(edgecl_learner *learner, uint32_t output);
bool ecl_is_settled(edgecl_learner *learner);
float ecl_images_averaged(edgecl_learner *learner);
void ecl_add_batch_prior(edgecl_learner *learner, const ecl_pass *pass, float *logits);

/* readout.c */
uint32_t ecl_new_classes(edgecl_learner *learner, int images);
void ecl_fit_new_classes(edgecl_learner *learner, int images, uint32_t new_classes);

/* trainer.c */
void ecl_learn_waiting(edgecl_learner *learner);
uint32_t ecl_rehearse(edgecl_learner *learner, uint32_t steps);

/* augment.c */
void ecl_crop_and_flip(uint64_t *generator, const uint8_t *image, uint8_t *moved);
void ecl_mirror(const uint8_t *image, uint8_t *mirrored_image);
void ecl_jitter(uint64_t *generator, uint8_t *image);

/* memory.c: composites have the first slots, and the stored examples the rest. */
uint32_t ecl_memory_size(const edgecl_learner *learner);
uint32_t ecl_class_size(edgecl_learner *learner, uint32_t output);
uint32_t ecl_draw_class(edgecl_learner *learner, uint32_t except);
uint32_t ecl_draw_of_class(edgecl_learner *learner, uint32_t output); /* gives a slot */
void ecl_draw_replay(edgecl_learner *learner, int count, uint32_t *slots);
uint16_t ecl_example(edgecl_learner *learner, uint32_t slot, void *into); /* gives its output */
void ecl_decode_stored(edgecl_learner *learner, uint32_t stored_slot, void *into);
uint32_t ecl_recode(edgecl_learner *learner, void *example, uint8_t *payload); /* gives the payload's length */

/* quantised.c */
void ecl_pack_latent(float *values, uint8_t *payload); /* rounds `values` as well */
void ecl_unpack_latent(const uint8_t *payload, float *values);
void ecl_compose(uint32_t slot, float *scratch, uint8_t *image);

/* store.c */
#define ECL_RECORD_HEAD_BYTES 8
#define ECL_UNSAVED 0x80000000u /* marks the address of a record in RAM while a checkpoint is being written */
uint32_t ecl_record_head(uint32_t output, uint32_t length, uint8_t *head); /* gives the head's length */
bool ecl_parse_head(const uint8_t *head, uint32_t room, uint32_t *output, uint32_t *length, uint32_t *head_length);
const uint8_t *ecl_payload(edgecl_learner *learner, uint32_t slot, uint8_t *room, uint32_t *length);
bool ecl_append(edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length);
uint32_t ecl_record_bytes(edgecl_learner *learner, uint32_t slot);
/* Copies at most `room` bytes of a record from `offset` on, and gives how many it has from there. */
uint32_t ecl_record_piece(edgecl_learner *learner, uint32_t slot, uint32_t offset, uint8_t *into, uint32_t room);
void ecl_remove(edgecl_learner *learner, uint32_t slot, uint32_t size);
uint32_t ecl_member(edgecl_learner *learner, uint32_t output, uint32_t index);

/* selection.c */
bool ecl_has_room(const edgecl_learner *learner, uint32_t size);
void ecl_offer(edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length, const uint8_t *image);

/* copies.c */
bool ecl_is_copy(edgecl_learner *learner, uint32_t output, const uint8_t *image);
bool ecl_takes_copy(edgecl_learner *learner, uint32_t output, uint32_t size);
bool ecl_copy_victim(edgecl_learner *learner, uint32_t *victim);
uint32_t ecl_draw_among_copies(edgecl_learner *learner, uint32_t output);
void ecl_copies_note(edgecl_learner *learner, uint32_t slot, const uint8_t *image);
void ecl_copies_release(edgecl_learner *learner, uint32_t slot);

/* ess.c */
uint64_t ecl_ess_entry_macs(edgecl_learner *learner, uint32_t output);
uint32_t ecl_ess_victim(edgecl_learner *learner, uint32_t output);
bool ecl_ess_release(edgecl_learner *learner, uint32_t slot, uint32_t newcomer);
void ecl_ess_note(edgecl_learner *learner, uint32_t slot, const uint8_t *image);

/* state.c */
#define ECL_MAGIC 0x4B4C4345u /* "ECLK" */
#define ECL_VERSION 1u
typedef struct {
    uint32_t magic, version, fingerprint, outputs, sequence, body_bytes, body_crc, head_crc;
} ecl_head; /* it takes a whole page */

typedef int (*ecl_sink)(void *context, const void *bytes, uint32_t length);
typedef enum { ECL_WHOLE, ECL_MODEL_WHOLE, ECL_BROKEN } ecl_condition;

bool ecl_write_body(edgecl_learner *learner, ecl_sink sink, void *context);
uint8_t *ecl_head_page(edgecl_learner *learner, uint32_t sequence, uint32_t body_bytes, uint32_t body_crc);
void ecl_measure_model(const ecl_counters *counters, ecl_place *place);
const uint8_t *ecl_model_piece(edgecl_learner *learner, uint32_t offset, uint32_t *length); /* 0 bytes at its end */
ecl_place ecl_no_place(const edgecl_learner *learner, uint32_t ring_bytes);
bool ecl_locate_format_1(
    edgecl_learner *learner, uint32_t ring_bytes, uint32_t address, const ecl_head *head, ecl_place *place);
ecl_condition ecl_check(edgecl_learner *learner, const ecl_place *place);
bool ecl_load(edgecl_learner *learner, const ecl_place *place, bool skip_damaged);
void ecl_load_exported(edgecl_learner *learner);

/* ring.c. What cannot be read comes as zeros. A call that gives ECL_AGAIN has made one erase, or met a worn page. */
typedef enum { ECL_DONE, ECL_AGAIN, ECL_FAILED } ecl_progress;

uint32_t ecl_whole_sectors(const edgecl_learner *learner, uint64_t bytes);
uint32_t ecl_distance(const ecl_place *place, uint32_t from, uint32_t to);
uint32_t ecl_advance(const ecl_place *place, uint32_t address, uint32_t bytes);
bool ecl_read_flash(edgecl_learner *learner, uint32_t address, void *into, uint32_t length);
bool ecl_fetch(edgecl_learner *learner, const ecl_place *place, uint32_t address, void *into, uint32_t length);
uint32_t ecl_worn_bytes(const edgecl_learner *learner); /* a worn place may cost a whole sector */
uint32_t ecl_room(const edgecl_learner *learner);       /* for the journal and the next checkpoint */
uint32_t ecl_written(const edgecl_learner *learner);
uint32_t ecl_next_address(const edgecl_learner *learner);
uint32_t ecl_put(edgecl_learner *learner, const void *bytes, uint32_t length); /* gives how many the page took */
ecl_progress ecl_erase_to(edgecl_learner *learner, uint32_t bytes);
ecl_progress ecl_write_page(edgecl_learner *learner, bool of_journal);
ecl_progress ecl_write_head(edgecl_learner *learner, ecl_place *draft, uint32_t behind);
void ecl_rewind(edgecl_learner *learner, bool keep_page); /* to the end of the journal, after a failure */
void ecl_keep(edgecl_learner *learner, const ecl_place *place);
bool ecl_journal_append(edgecl_learner *learner, const uint8_t *bytes, uint32_t length);

/* flash.c */
edgecl_status ecl_mount(edgecl_learner *learner, const edgecl_flash *flash);
edgecl_status ecl_restore(edgecl_learner *learner);
const uint8_t *ecl_log_head_page(edgecl_learner *learner, const ecl_place *place);
bool ecl_kept_head_is_whole(edgecl_learner *learner);
uint32_t ecl_spare(const edgecl_learner *learner);
uint32_t ecl_margin(const edgecl_learner *learner); /* the part of that which is kept free for the next worn pages */

/* commit.c. A checkpoint is written by a state machine whose state is `writer`: begin, then step while that gives
 * true. `fault` then has the status. ecl_checkpoint is that loop.
 *
 * A step makes at most one erase, and programs or compares at most 16 pages. Two steps also read a few bytes for each
 * example. Between steps the learner may predict and dump, but it must not change unless the checkpoint is abandoned.
 *
 * Before a batch is learned, a full journal needs a checkpoint `for_journal`. After that, ecl_journal_erase_step may be
 * called while it gives true, one erase each. The batch then erases nothing, unless it meets a worn page. */
void ecl_checkpoint_begin(edgecl_learner *learner, bool for_journal);
bool ecl_checkpoint_step(edgecl_learner *learner);
void ecl_checkpoint_abandon(edgecl_learner *learner);
edgecl_status ecl_checkpoint(edgecl_learner *learner, bool for_journal);
uint32_t ecl_batch_record_bytes(void);
bool ecl_journal_is_full(const edgecl_learner *learner);
bool ecl_journal_erase_step(edgecl_learner *learner);

static inline bool ecl_same(const uint8_t *one, const uint8_t *other, uint32_t length) {
    int differs = 0;
    for (uint32_t i = 0; i < length; i++) differs |= one[i] ^ other[i];
    return !differs;
}

#endif
