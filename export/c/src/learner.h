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

/* The learner. It lies at the start of the arena, and `ecl_model.map` locates the rest. */
struct edgecl_learner {
    ecl_counters now;
    edgecl_status fault; /* the first of this call, from code too deep to return one */
    edgecl_flash flash;
    uint32_t areas, area_bytes, sequence;
    uint32_t kept_area, next_area; /* that of the newest whole checkpoint, or `areas`; and the one to try next */
    /* For a buffer in flash: whether its records are still the exported ones, and where new ones go. */
    bool exported;
    uint32_t journal_page, journal_at, journal_end;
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
uint32_t ecl_record_head(uint32_t output, uint32_t length, uint8_t *head); /* gives the head's length */
bool ecl_parse_head(const uint8_t *head, uint32_t room, uint32_t *output, uint32_t *length, uint32_t *head_length);
const uint8_t *ecl_payload(edgecl_learner *learner, uint32_t slot, uint8_t *room, uint32_t *length);
bool ecl_append(edgecl_learner *learner, uint32_t output, const uint8_t *payload, uint32_t length);
uint32_t ecl_record_bytes(edgecl_learner *learner, uint32_t slot);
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
typedef struct {
    bool exported;    /* or else in flash */
    uint32_t address; /* of the head */
} ecl_place;

void ecl_fetch(edgecl_learner *learner, bool exported, uint32_t address, void *into, uint32_t length);
bool ecl_write_body(edgecl_learner *learner, ecl_sink sink, void *context);
uint8_t *ecl_head_page(edgecl_learner *learner, uint32_t sequence, uint32_t body_bytes, uint32_t body_crc);
bool ecl_body_is_whole(edgecl_learner *learner, ecl_place place, uint32_t body_bytes, uint32_t body_crc);
bool ecl_load(edgecl_learner *learner, ecl_place place, uint32_t body_bytes);
void ecl_load_exported(edgecl_learner *learner);
void ecl_readdress(edgecl_learner *learner, ecl_place place);

/* flash.c */
edgecl_status ecl_mount(edgecl_learner *learner, const edgecl_flash *flash);
edgecl_status ecl_restore(edgecl_learner *learner);
edgecl_status ecl_checkpoint(edgecl_learner *learner);
bool ecl_journal_append(edgecl_learner *learner, const uint8_t *bytes, uint32_t length);
void ecl_read_records(edgecl_learner *learner, uint32_t address, uint8_t *into, uint32_t length);

#endif
