/* edgecl: a classifier that goes on learning on the device. Include edgecl_model.h, which adds its sizes.
 *
 * The library allocates nothing and has no static state: all of it lives in one arena of the caller's. It needs
 * a little-endian core, and no two calls on one learner at a time. A call that returns an error below
 * EDGECL_FLASH_FAILED has changed nothing.
 */
#ifndef EDGECL_H
#define EDGECL_H

#include <stddef.h>
#include <stdint.h>

#include "edgecl_version.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EDGECL_OK = 0,
    EDGECL_BAD_ARGUMENT = 1,   /* a null pointer */
    EDGECL_BAD_ARENA = 2,      /* smaller than EDGECL_ARENA_BYTES, or not aligned to 8 bytes */
    EDGECL_BAD_FLASH = 3,      /* none was given, its sectors do not suit, or two areas do not fit */
    EDGECL_BAD_LABEL = 4,      /* not below EDGECL_MAX_CLASSES */
    EDGECL_NO_CLASSES = 5,     /* nothing has been learned, so there is no answer */
    EDGECL_DIVERGED = 6,       /* its numbers are no longer finite; edgecl_restore goes back */
    EDGECL_NO_CHECKPOINT = 7,  /* the flash holds none, as on the first start */
    EDGECL_OTHER_MODEL = 8,    /* the flash holds only those of another export, or that has overwritten these */
    EDGECL_DAMAGED = 9,        /* no checkpoint is whole */
    EDGECL_FLASH_FAILED = 10,  /* the chip does not answer, or too much of it is worn */
    EDGECL_BAD_EXAMPLE = 11,   /* a stored example did not decode, and the step that drew it was skipped */
    EDGECL_RESTORED_OLDER = 12, /* the newest checkpoint is damaged or erased, and what is left was restored */
    /* Only a learner with a backbone returns these, and then it has changed nothing. */
    EDGECL_BAD_FEATURES = 13,  /* one is a NaN or an infinity */
    EDGECL_CANNOT_UNDO = 14,   /* there are fewer images since the last eviction or removal */
    EDGECL_BAD_NAME = 15,      /* see edgecl_name_class */
    /* Only a program that calls an edgecl_begin_ function meets these. */
    EDGECL_WORKING = 16,       /* no error: call edgecl_work again */
    EDGECL_BUSY = 17           /* a job is unfinished, so this call has changed nothing */
} edgecl_status;

/* A region of flash that is the library's alone. Addresses count from its start, and callbacks return 0 for
 * success. It needs EDGECL_FLASH_BYTES(sector_bytes); a larger one lasts longer in proportion. Pages that fail or
 * do not read back are stepped past. */
typedef struct {
    void *context;
    uint32_t bytes;
    uint32_t sector_bytes; /* the unit of erasing: a multiple of EDGECL_PAGE_BYTES */
    /* Any address and length. Bytes that a power cut has torn may read as anything, or fail to read, as
     * they do with error correction (ECC). */
    int (*read)(void *context, uint32_t address, void *into, uint32_t length);
    /* One aligned page of EDGECL_PAGE_BYTES, once after its sector was erased. Return when it is durable. */
    int (*program)(void *context, uint32_t address, const void *page);
    /* The sector that starts at `address`. */
    int (*erase)(void *context, uint32_t address);
} edgecl_flash;

#define EDGECL_PAGE_BYTES 256u

typedef struct {
    uint64_t images;        /* received, since the learner was first made */
    uint64_t macs;          /* spent on them */
    uint32_t classes;       /* seen so far */
    uint32_t examples;      /* in the buffer */
    uint32_t buffer_bytes;  /* that they take */
    uint32_t checkpoints;   /* committed to this flash so far, by any export */
} edgecl_usage;

typedef struct edgecl_learner edgecl_learner;

/* Sets *learner to the exported state. `flash` is copied, and may be null if nothing is to be kept. */
edgecl_status edgecl_init(edgecl_learner **learner, void *arena, size_t arena_bytes, const edgecl_flash *flash);

/* Goes on from the newest whole checkpoint. Call it after edgecl_init at each start: without it, the next
 * checkpoint supersedes all that was learned. If a read fails midway, the learner is back at the exported state.
 * A new export of the same state with as many classes carries on, and any other gets EDGECL_OTHER_MODEL. After a
 * rollback, EDGECL_OK says that nothing which this export committed was lost. */
edgecl_status edgecl_restore(edgecl_learner *learner);

/* Takes one image: EDGECL_IMAGE_BYTES in rows from the top, RGB or grey. A label may be new at any time.
 * Images wait until there are EDGECL_BATCH, so one call in as many does the work.
 * Where the buffer lives in flash, it checkpoints first if the buffer needs room. If that fails, the image is
 * not taken. */
edgecl_status edgecl_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label);

/* Learns from the images that still wait. */
edgecl_status edgecl_flush(edgecl_learner *learner);

/* Trains on the buffer alone, for at most `steps` and within the MAC credit that the stream has left.
 * It takes them EDGECL_STEPS at a time, so ask for at least that many. */
edgecl_status edgecl_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken);

/* `confidence` and `logits` may be null. The latter takes EDGECL_MAX_CLASSES values, by label, with -FLT_MAX
 * for those not yet seen. */
edgecl_status edgecl_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits);

/* Commits the state, waiting images included. A power cut at any moment leaves it or the one before. It writes what
 * has changed and moves some old examples, and if nothing has changed it writes nothing.
 * If it fails again and again, stored examples may have decayed in flash: edgecl_restore goes back to whole ones. */
edgecl_status edgecl_checkpoint(edgecl_learner *learner);

/* The bytes of flash that are spare for wear. A new region of EDGECL_FLASH_BYTES has two sectors or more (with a
 * backbone, segments), and each worn place takes one off. At 0, a further one may bring EDGECL_FLASH_FAILED. */
uint32_t edgecl_spare_flash(const edgecl_learner *learner);

/* Passes the state to `write` in pieces, such as for a serial port. `edgecl import` reads those bytes, or a
 * copy of the flash. If `write` returns other than 0, it stops with EDGECL_FLASH_FAILED. */
edgecl_status edgecl_dump(
    edgecl_learner *learner, int (*write)(void *context, const void *bytes, uint32_t length), void *context);

edgecl_usage edgecl_used(const edgecl_learner *learner);

/* The UTF-8 name of a label that was known at export, or null. */
const char *edgecl_class_name(uint32_t label);

/* The cooperative form. Each edgecl_begin_ call checks its input and begins a job; if it returns EDGECL_OK, call
 * edgecl_work while that returns EDGECL_WORKING. The job then ends with the status and the bits of the blocking call.
 * - The job's results are written through the pointers given here, so keep those good until it ends.
 * - An image is read in place until then, so leave it as it is. Only edgecl_begin_learn without a backbone copies it.
 * - Meanwhile, other calls that return a status give EDGECL_BUSY, except as edgecl_can_predict says.
 * - A power cut, or edgecl_init, drops the job. The flash then has all of its change or none.
 * edgecl_init, edgecl_restore and edgecl_dump have no such form. Feed a watchdog in their callbacks. */
edgecl_status edgecl_begin_learn(edgecl_learner *learner, const uint8_t *image, uint32_t label);
edgecl_status edgecl_begin_flush(edgecl_learner *learner);
edgecl_status edgecl_begin_rehearse(edgecl_learner *learner, uint32_t steps, uint32_t *taken);
edgecl_status edgecl_begin_checkpoint(edgecl_learner *learner);
edgecl_status edgecl_begin_predict(
    edgecl_learner *learner, const uint8_t *image, uint32_t *label, float *confidence, float *logits);

#define EDGECL_WORK_MACS 1000000u

/* Does at most `macs` multiply-accumulates of the job, or as much other work, or one erase. 0 stands for
 * EDGECL_WORK_MACS, and UINT32_MAX finishes the job. However few are asked for, it does one piece, such as a tile of a
 * convolution or the coding of one image. A call that meets a worn page may do more. With no job it gives EDGECL_OK. */
edgecl_status edgecl_work(edgecl_learner *learner, uint32_t macs);

/* Whether edgecl_predict would answer now, without solving a head first. During a job it does so between two steps of
 * training, or with a backbone between two blocks of a solve. edgecl_work returns at each of those moments. */
int edgecl_can_predict(const edgecl_learner *learner);

/* The calls below exist where the learner has a backbone, and edgecl_model.h then defines EDGECL_FEATURES.
 * Such a learner differs in these ways:
 * - No image waits. Each counts in the next prediction, and edgecl_flush solves the exact head if the MACs allow.
 * - With flash, every change is durable when its call returns, and a power cut leaves all of it or none. Without
 *   edgecl_restore, the first change supersedes all that was learned.
 * - The first prediction after edgecl_restore solves the head again, so it is slow.
 * - EDGECL_RESTORED_OLDER says that photos were damaged, or erased by other firmware. The rest are restored.
 * - A new export of the same state and backbone carries on from the flash, also with more classes or a larger
 *   buffer, while EDGECL_SEGMENT_BYTES stays the same. Any other gets EDGECL_OTHER_MODEL.
 * - After EDGECL_FLASH_FAILED from a change, the learner holds what the flash does; edgecl_used says how much.
 * - If it was exported for your own network's features, the calls that take an image return EDGECL_BAD_ARGUMENT.
 */
#define EDGECL_UNKNOWN 0xFFFFFFFFu

/* Writes an image's EDGECL_FEATURES features. The calls that take them do what those that take the image do. */
edgecl_status edgecl_embed(edgecl_learner *learner, const uint8_t *image, float *features);

edgecl_status edgecl_learn_features(edgecl_learner *learner, const float *features, uint32_t label);

edgecl_status edgecl_predict_features(
    edgecl_learner *learner, const float *features, uint32_t *label, float *confidence, float *logits);

/* Sets *label to EDGECL_UNKNOWN for an image like none that was taught. */
edgecl_status edgecl_predict_known(edgecl_learner *learner, const uint8_t *image, uint32_t *label);

edgecl_status edgecl_predict_known_features(edgecl_learner *learner, const float *features, uint32_t *label);

/* Forgets the last images. A class goes with its last one, though its label keeps its name. */
edgecl_status edgecl_undo(edgecl_learner *learner, uint32_t images);

/* Forgets a class and its name, and frees its label. A label with no images gives EDGECL_BAD_LABEL. */
edgecl_status edgecl_remove_class(edgecl_learner *learner, uint32_t label);

/* Copies a name: 1 to 63 bytes of UTF-8 without control characters, that no other label has. With more than 33
 * classes, the names given here share about 2 KiB. */
edgecl_status edgecl_name_class(edgecl_learner *learner, uint32_t label, const char *name);

/* The name given at export or since, or null. It is good until the next call that changes the learner. */
const char *edgecl_name_of(const edgecl_learner *learner, uint32_t label);

/* The cooperative forms of those calls. `features` are copied at once, and `name` only when the job ends. */
edgecl_status edgecl_begin_embed(edgecl_learner *learner, const uint8_t *image, float *features);
edgecl_status edgecl_begin_learn_features(edgecl_learner *learner, const float *features, uint32_t label);
edgecl_status edgecl_begin_undo(edgecl_learner *learner, uint32_t images);
edgecl_status edgecl_begin_remove_class(edgecl_learner *learner, uint32_t label);
edgecl_status edgecl_begin_name_class(edgecl_learner *learner, uint32_t label, const char *name);

/* Begins the solve that the next prediction would make first, if there is one: after edgecl_restore, and after each
 * image where there is no MAC limit. */
edgecl_status edgecl_begin_solve(edgecl_learner *learner);

/* Copies the head into EDGECL_PREDICTOR_BYTES of other memory, aligned to 8 bytes, after that solve if one is due. The
 * copy answers as the learner does now, whatever the learner does meanwhile, also from another thread. It takes the
 * calls that predict, embed or give names, and edgecl_work; the rest return EDGECL_BAD_ARGUMENT. Between the blocks of
 * a solve the learner itself answers from the new head so far, which needs no memory but is less accurate. */
edgecl_status edgecl_copy_predictor(edgecl_learner *learner, edgecl_learner **predictor, void *memory, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
