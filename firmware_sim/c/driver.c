/* The simulated firmware: it makes one call of the library for each request, and answers. */
#include "edgecl_model.h"
#include "nor.h"
#include "platform.h"

enum { START, LEARN, FLUSH, REHEARSE, PREDICT, CHECKPOINT, DUMP, CUT, CUT_WITH_READS };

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

static edgecl_learner *learner;
static uint8_t image[EDGECL_IMAGE_BYTES];
static float logits[EDGECL_MAX_CLASSES];

/* Sends one piece of the data that precedes a reply. Each starts with its length, and an empty one ends them. */
static int send_piece(void *context, const void *bytes, uint32_t length) {
    (void)context;
    if (length) sim_send(&length, sizeof length), sim_send(bytes, length);
    return 0;
}

static edgecl_status start(void) {
    edgecl_flash flash = sim_flash();
    edgecl_status status = edgecl_init(&learner, arena, sizeof arena, &flash);
    return status ? status : edgecl_restore(learner);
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
    default: return sim_plan_cut(asked.argument, asked.command == CUT_WITH_READS), EDGECL_OK;
    }
}

void sim_serve(void) {
    static const uint32_t no_piece = 0;
    static reply answer;
    for (request asked;;) {
        sim_receive(&asked, sizeof asked);
        if (asked.command == LEARN || asked.command == PREDICT) sim_receive(image, sizeof image);
        const uint64_t before = sim_instructions();
        answer.status = call(asked, &answer.value);
        answer.instructions = sim_instructions() - before;
        answer.used = edgecl_used(learner);
        answer.stack_bytes = sim_stack_bytes();
        if (asked.command == PREDICT) send_piece(NULL, logits, sizeof logits);
        sim_send(&no_piece, sizeof no_piece);
        sim_send(&answer, sizeof answer);
    }
}
