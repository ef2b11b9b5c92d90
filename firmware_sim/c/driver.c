/* The simulated firmware: it makes one call of the library for each request, and answers. */
#include <string.h>

#include "edgecl_model.h"
#include "nor.h"
#include "platform.h"

enum {
    START, LEARN, FLUSH, REHEARSE, PREDICT, CHECKPOINT, DUMP, CUT, CUT_WITH_READS,
    INIT, /* without a restore, and with flash only if the argument is 1 */
    /* The rest need a backbone. These two are sent an image, and the first answers with its features. */
    EMBED, PREDICT_KNOWN,
    LEARN_FEATURES, PREDICT_FEATURES, PREDICT_KNOWN_FEATURES, /* are sent EDGECL_FEATURES floats */
    UNDO, REMOVE_CLASS,
    NAME_CLASS, /* is sent NAME_BYTES, padded with zeros */
    NAME_OF,    /* answers with the name, or nothing */
    SPARE_FLASH, /* of either learner */
    SOLVE, /* only with BEGIN */
    COPY_PREDICTOR, /* on a host */
    /* Either learner takes these. WORK answers with edgecl_can_predict, and at the job's end as its command would. */
    WORK, CAN_PREDICT
};
/* Added to a command: it only begins a job, or it goes to the predictor. */
enum { BEGIN = 0x100, ON_PREDICTOR = 0x200, COMMAND_BITS = 0xFF };
enum { NAME_BYTES = 128 };

typedef struct {
    uint32_t command, argument;
} request;

typedef struct {
    edgecl_usage used;
    uint64_t instructions;
    uint32_t status, value, stack_bytes, unused;
} reply;

#ifdef SIM_ARENA_SECTION
__attribute__((section(SIM_ARENA_SECTION)))
#endif
static uint8_t arena[EDGECL_ARENA_BYTES] __attribute__((aligned(64)));

static edgecl_learner *learner, *predictor;
static uint32_t job, job_value; /* the command that was begun, and its answer */
#ifdef EDGECL_IMAGE_BYTES
static uint8_t image[EDGECL_IMAGE_BYTES];
#else
static uint8_t image[1]; /* a learner that takes features refuses it */
#endif
static float logits[EDGECL_MAX_CLASSES];

/* Sends one piece of the data that precedes a reply. Each starts with its length, and an empty one ends them. */
static int send_piece(void *context, const void *bytes, uint32_t length) {
    (void)context;
    if (length) sim_send(&length, sizeof length), sim_send(bytes, length);
    return 0;
}

static edgecl_status init(uint32_t with_flash) {
    edgecl_flash flash = sim_flash();
    return edgecl_init(&learner, arena, sizeof arena, with_flash ? &flash : NULL);
}

static edgecl_status start(void) {
    edgecl_status status = init(1);
    return status ? status : edgecl_restore(learner);
}

#ifdef EDGECL_FEATURES
static float features[EDGECL_FEATURES];
static char name[NAME_BYTES + 1];

static void receive_for_backbone(uint32_t command) {
    if (command == EMBED || command == PREDICT_KNOWN) sim_receive(image, sizeof image);
    if (command >= LEARN_FEATURES && command <= PREDICT_KNOWN_FEATURES) sim_receive(features, sizeof features);
    if (command == NAME_CLASS) sim_receive(name, NAME_BYTES);
}

static edgecl_status copy_predictor(void) {
#ifdef SIM_ARENA_SECTION
    return EDGECL_BAD_ARENA;
#else
    static uint64_t memory[EDGECL_PREDICTOR_BYTES / 8];
    return edgecl_copy_predictor(learner, &predictor, memory, sizeof memory);
#endif
}

static edgecl_status begin_with_backbone(request asked) {
    switch (asked.command) {
    case EMBED: return edgecl_begin_embed(learner, image, features);
    case LEARN_FEATURES: return edgecl_begin_learn_features(learner, features, asked.argument);
    case UNDO: return edgecl_begin_undo(learner, asked.argument);
    case REMOVE_CLASS: return edgecl_begin_remove_class(learner, asked.argument);
    case NAME_CLASS: return edgecl_begin_name_class(learner, asked.argument, name);
    case SOLVE: return edgecl_begin_solve(learner);
    default: return EDGECL_BAD_ARGUMENT;
    }
}

static edgecl_status call_with_backbone(request asked, uint32_t *value) {
    switch (asked.command) {
    case EMBED: return edgecl_embed(learner, image, features);
    case PREDICT_KNOWN: return edgecl_predict_known(learner, image, value);
    case LEARN_FEATURES: return edgecl_learn_features(learner, features, asked.argument);
    case PREDICT_FEATURES: return edgecl_predict_features(learner, features, value, NULL, logits);
    case PREDICT_KNOWN_FEATURES: return edgecl_predict_known_features(learner, features, value);
    case UNDO: return edgecl_undo(learner, asked.argument);
    case REMOVE_CLASS: return edgecl_remove_class(learner, asked.argument);
    case NAME_CLASS: return edgecl_name_class(learner, asked.argument, name);
    case COPY_PREDICTOR: return copy_predictor();
    default: return EDGECL_OK;
    }
}

static void send_for_backbone(request asked) {
    const char *found = asked.command == NAME_OF ? edgecl_name_of(learner, asked.argument) : NULL;
    if (found) send_piece(NULL, found, (uint32_t)strlen(found));
    if (asked.command == EMBED) send_piece(NULL, features, sizeof features);
}
#else
#define receive_for_backbone(command)
#define begin_with_backbone(asked) EDGECL_BAD_ARGUMENT
#define call_with_backbone(asked, value) EDGECL_BAD_ARGUMENT
#define send_for_backbone(asked)
#endif

static edgecl_status begin(request asked) {
    switch (asked.command) {
    case LEARN: return edgecl_begin_learn(learner, image, asked.argument);
    case FLUSH: return edgecl_begin_flush(learner);
    case REHEARSE: return edgecl_begin_rehearse(learner, asked.argument, &job_value);
    case PREDICT: return edgecl_begin_predict(learner, image, &job_value, NULL, logits);
    case CHECKPOINT: return edgecl_begin_checkpoint(learner);
    default: return begin_with_backbone(asked);
    }
}

static edgecl_status call(request asked, uint32_t *value) {
    switch (asked.command) {
    case START: return start();
    case LEARN: return edgecl_learn(learner, image, asked.argument);
    case FLUSH: return edgecl_flush(learner);
    case REHEARSE: return edgecl_rehearse(learner, asked.argument, value);
    case PREDICT: return edgecl_predict(learner, image, value, NULL, logits);
    case CHECKPOINT: return edgecl_checkpoint(learner);
    case DUMP: return edgecl_dump(learner, send_piece, NULL);
    case CUT:
    case CUT_WITH_READS: return sim_plan_cut(asked.argument, asked.command == CUT_WITH_READS), EDGECL_OK;
    case SPARE_FLASH: return *value = edgecl_spare_flash(learner), EDGECL_OK;
    case INIT: return init(asked.argument);
    case WORK: return edgecl_work(learner, asked.argument);
    case CAN_PREDICT: return *value = (uint32_t)edgecl_can_predict(learner), EDGECL_OK;
    default: return call_with_backbone(asked, value);
    }
}

static void swap_learners(void) {
    edgecl_learner *const other = predictor;
    predictor = learner, learner = other;
}

void sim_serve(void) {
    static const uint32_t no_piece = 0;
    static reply answer;
    for (request asked;;) {
        sim_receive(&asked, sizeof asked);
        const uint32_t manner = asked.command;
        asked.command &= COMMAND_BITS;
        if (manner & ON_PREDICTOR) swap_learners();
        if (asked.command == LEARN || asked.command == PREDICT) sim_receive(image, sizeof image);
        receive_for_backbone(asked.command);
        const uint64_t before = sim_instructions();
        answer.status = manner & BEGIN ? begin(asked) : call(asked, &answer.value);
        answer.instructions = sim_instructions() - before;
        if (manner & BEGIN) {
            if (!answer.status) job = asked.command;
            asked.command = START; /* which sends nothing */
        } else if (asked.command == WORK && answer.status == EDGECL_WORKING) {
            answer.value = (uint32_t)edgecl_can_predict(learner);
        } else if (asked.command == WORK) {
            asked.command = job, answer.value = job_value;
        }
        answer.used = edgecl_used(learner);
        answer.stack_bytes = sim_stack_bytes();
        if (asked.command == PREDICT || asked.command == PREDICT_FEATURES) send_piece(NULL, logits, sizeof logits);
        send_for_backbone(asked);
        if (manner & ON_PREDICTOR) swap_learners();
        sim_send(&no_piece, sizeof no_piece);
        sim_send(&answer, sizeof answer);
    }
}
