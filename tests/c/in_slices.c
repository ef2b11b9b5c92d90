/* Two learners of one export get the same calls: one in their blocking form, and one in slices of random sizes.
 * The arguments are the number of images, and the most MACs of a slice. It prints what the slices came to. */
#include "fuzz.h"
#include "learner.h"

enum { SECTOR = 1024, BYTES = EDGECL_FLASH_BYTES(SECTOR), LATE_IMAGES = 24 };

typedef struct {
    edgecl_learner *learner;
    void *arena;
    uint32_t erases;
    uint8_t chip[BYTES];
} device;

static device blocking, sliced;
static uint8_t image[EDGECL_IMAGE_BYTES], lent_image[EDGECL_IMAGE_BYTES], scene[EDGECL_IMAGE_BYTES];
static uint32_t most_macs, slices, answers, fitting_slices;

static int read_chip(void *context, uint32_t address, void *into, uint32_t length) {
    return memcpy(into, ((device *)context)->chip + address, length), 0;
}

static int program_page(void *context, uint32_t address, const void *page) {
    uint8_t *cells = ((device *)context)->chip + address;
    for (uint32_t i = 0; i < EDGECL_PAGE_BYTES; i++) CHECK(cells[i] == 0xFF);
    return memcpy(cells, page, EDGECL_PAGE_BYTES), 0;
}

static int erase_sector(void *context, uint32_t address) {
    ((device *)context)->erases++;
    return memset(((device *)context)->chip + address, 0xFF, SECTOR), 0;
}

static edgecl_status restart(device *own) {
    const edgecl_flash flash = {own, BYTES, SECTOR, read_chip, program_page, erase_sector};
    CHECK(!edgecl_init(&own->learner, own->arena, EDGECL_ARENA_BYTES, &flash));
    return edgecl_restore(own->learner);
}

/* What an application may try between two slices. */
static void interrupt(edgecl_learner *learner) {
    uint32_t label;
    CHECK(edgecl_learn(learner, scene, 0) == EDGECL_BUSY && edgecl_flush(learner) == EDGECL_BUSY);
    CHECK(edgecl_checkpoint(learner) == EDGECL_BUSY && edgecl_restore(learner) == EDGECL_BUSY);
    CHECK(edgecl_rehearse(learner, 1, &label) == EDGECL_BUSY);
    CHECK(edgecl_dump(learner, digest_piece, &label) == EDGECL_BUSY);
    CHECK(edgecl_begin_predict(learner, scene, &label, NULL, NULL) == EDGECL_BUSY);
    const bool is_training = learner->work.stage > ECL_ENDED;
    if (!is_training && below(20)) return;
    const edgecl_status status = edgecl_predict(learner, scene, &label, NULL, NULL);
    CHECK(edgecl_can_predict(learner) ? !status : status == EDGECL_BUSY || status == EDGECL_NO_CLASSES);
    answers += is_training && !status;
}

/* Now and then a job that was cut is finished in one call. */
static void finish(edgecl_status begun) {
    CHECK(!begun);
    for (edgecl_status status = EDGECL_WORKING; status; slices++) {
        const uint32_t erases = sliced.erases, rest = !below(3000);
        status = edgecl_work(sliced.learner, rest ? UINT32_MAX : 1 + below(most_macs));
        CHECK(rest ? !status : (!status || status == EDGECL_WORKING) && sliced.erases <= erases + 1);
        fitting_slices += sliced.learner->work.stage == ECL_FITTING;
        if (status) interrupt(sliced.learner);
    }
    CHECK(digest_of(sliced.learner) == digest_of(blocking.learner));
}

static void learn(uint32_t label) {
    CHECK(!edgecl_learn(blocking.learner, image, label));
    const edgecl_status begun = edgecl_begin_learn(sliced.learner, memcpy(lent_image, image, sizeof image), label);
    memset(lent_image, 0, sizeof lent_image);
    finish(begun);
}

static void rehearse(void) {
    uint32_t taken, taken_in_slices;
    CHECK(!edgecl_rehearse(blocking.learner, 2 * EDGECL_STEPS, &taken));
    finish(edgecl_begin_rehearse(sliced.learner, 2 * EDGECL_STEPS, &taken_in_slices));
    CHECK(taken == taken_in_slices);
}

static void predict(void) {
    uint32_t labels[2];
    float results[2][1 + EDGECL_MAX_CLASSES];
    CHECK(!edgecl_predict(blocking.learner, image, &labels[0], results[0], results[0] + 1));
    finish(edgecl_begin_predict(sliced.learner, image, &labels[1], results[1], results[1] + 1));
    CHECK(labels[0] == labels[1] && !memcmp(results[0], results[1], sizeof results[0]));
}

/* Only the second starts again, so it must build the caches that the first has kept. Before that, it drops a job. */
static void checkpoint_and_restart(void) {
    CHECK(!edgecl_checkpoint(blocking.learner));
    finish(edgecl_begin_checkpoint(sliced.learner));
    uint32_t taken;
    CHECK(!edgecl_begin_rehearse(sliced.learner, EDGECL_STEPS, &taken));
    for (uint32_t calls = below(10); calls--;) edgecl_work(sliced.learner, most_macs);
    CHECK(!restart(&sliced) && digest_of(sliced.learner) == digest_of(blocking.learner));
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    const uint32_t images = (uint32_t)atoi(arguments[1]);
    most_macs = (uint32_t)atoi(arguments[2]);
    blocking.arena = malloc(EDGECL_ARENA_BYTES), sliced.arena = malloc(EDGECL_ARENA_BYTES);
    CHECK(restart(&blocking) == EDGECL_NO_CHECKPOINT && restart(&sliced) == EDGECL_NO_CHECKPOINT);
    fill(scene, sizeof scene, 256);
    for (uint32_t number = 0, label = 0; number < images; number++) {
        if (number % 5 != 4) { /* or else the camera has not moved */
            fill(image, sizeof image, 1 + below(256));
            label = below(EDGECL_MAX_CLASSES - (number + LATE_IMAGES < images));
        }
        learn(label);
        if (number % 11 == 5) checkpoint_and_restart();
        if (number % 13 == 5) rehearse(), predict();
        if (number % 17 == 8) {
            CHECK(!edgecl_flush(blocking.learner));
            finish(edgecl_begin_flush(sliced.learner));
        }
    }
    free(blocking.arena), free(sliced.arena);
    return printf("%u %u %u\n", (unsigned)slices, (unsigned)answers, (unsigned)fitting_slices) < 0;
}
