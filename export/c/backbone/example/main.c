/* Teaches and names a class, undoes a photo, starts again and predicts, all under a watchdog. An array stands in for
 * the flash. */
#include <stdio.h>
#include <string.h>

#include "edgecl_model.h"

#define SECTOR_BYTES 4096u
#define NEW_LABEL (EDGECL_MAX_CLASSES - 1)

EDGECL_ARENA(arena);
static uint8_t chip[EDGECL_FLASH_BYTES(SECTOR_BYTES)];
static float features[EDGECL_FEATURES];

static int read_flash(void *context, uint32_t address, void *into, uint32_t length) {
    memcpy(into, (uint8_t *)context + address, length);
    return 0;
}

static int program_page(void *context, uint32_t address, const void *page) {
    memcpy((uint8_t *)context + address, page, EDGECL_PAGE_BYTES);
    return 0;
}

static int erase_sector(void *context, uint32_t address) {
    memset((uint8_t *)context + address, 0xFF, SECTOR_BYTES);
    return 0;
}

static void feed_watchdog(void) {} /* your board's own call goes here */

/* Does a job in slices. Calls such as edgecl_learn and edgecl_flush do the same in one go. */
static edgecl_status work(edgecl_learner *learner, edgecl_status begun) {
    edgecl_status status = begun ? begun : EDGECL_WORKING;
    while (status == EDGECL_WORKING) {
        status = edgecl_work(learner, EDGECL_WORK_MACS);
        feed_watchdog();
        /* The rest of the main loop goes here. It may predict if edgecl_can_predict says so, and at any time with a
         * copy from edgecl_copy_predictor. */
    }
    return status;
}

#ifdef EDGECL_IMAGE_BYTES
/* Stripes stand in for the camera. edgecl_learn and edgecl_predict take an image directly. */
static edgecl_status look(edgecl_learner *learner, uint32_t number) {
    static uint8_t image[EDGECL_IMAGE_BYTES];
    for (uint32_t i = 0; i < EDGECL_IMAGE_BYTES; i++)
        image[i] = (i / (EDGECL_IMAGE_WIDTH * EDGECL_IMAGE_CHANNELS) + number) % 8 < 4 ? 220 : 30;
    return work(learner, edgecl_begin_embed(learner, image, features));
}

/* On a device, put test_photo.ppm through your own cropping and resizing, and compare that image too. */
static void check_test_image(edgecl_learner *learner) {
    static float logits[EDGECL_MAX_CLASSES];
    uint32_t label, same = !edgecl_predict(learner, edgecl_test_image, &label, NULL, logits) || !EDGECL_KNOWN_CLASSES;
    for (label = 0; label < EDGECL_MAX_CLASSES; label++) {
        float expected = edgecl_test_logits[label], apart = logits[label] - expected;
        if (edgecl_class_name(label) && apart * apart > 1e-3f * (1 + expected * expected)) same = 0;
    }
    printf("the test image gives %s logits\n", same ? "its" : "OTHER");
}
#else
/* A pattern stands in for your own network's output. */
static edgecl_status look(edgecl_learner *learner, uint32_t number) {
    (void)learner;
    for (uint32_t i = 0; i < EDGECL_FEATURES; i++)
        features[i] = (i % 2 ? 1.0f : -1.0f) + 0.1f * (float)((i + number) % 3);
    return EDGECL_OK;
}
#endif

/* At every power-on. Whatever edgecl_restore finds, the learner can go on. */
static edgecl_status start(edgecl_learner **learner) {
    const edgecl_flash flash = {chip, sizeof chip, SECTOR_BYTES, read_flash, program_page, erase_sector};
    edgecl_status status = edgecl_init(learner, arena, sizeof arena, &flash);
    if (status) return status;
    status = edgecl_restore(*learner);
    if (status == EDGECL_OK) printf("restored, with %lu photos\n", (unsigned long)edgecl_used(*learner).examples);
    else printf("nothing whole to restore (status %d)\n", (int)status);
    return status == EDGECL_FLASH_FAILED ? status : work(*learner, edgecl_begin_solve(*learner));
}

static edgecl_status teach(edgecl_learner *learner) {
    edgecl_status status = EDGECL_OK;
    if (!edgecl_name_of(learner, NEW_LABEL))
        status = work(learner, edgecl_begin_name_class(learner, NEW_LABEL, "taught here"));
    for (uint32_t number = 0; !status && number < 5; number++) {
        status = look(learner, number);
        if (!status) status = work(learner, edgecl_begin_learn_features(learner, features, NEW_LABEL));
        if (!status) status = work(learner, edgecl_begin_flush(learner));
    }
    if (!status) status = work(learner, edgecl_begin_undo(learner, 1));
    return status == EDGECL_CANNOT_UNDO ? EDGECL_OK : status; /* as it is once the buffer is full */
}

static edgecl_status run(void) {
    edgecl_learner *learner;
    edgecl_status status = start(&learner);
#ifdef EDGECL_IMAGE_BYTES
    if (!status) check_test_image(learner);
#endif
    if (!status) status = teach(learner);

    if (!status) status = start(&learner); /* as after a power cut */
    uint32_t label;
    if (!status) status = look(learner, 0);
    if (!status) status = edgecl_predict_known_features(learner, features, &label);
    if (status) return status;
    const char *name = edgecl_name_of(learner, label);
    if (label == EDGECL_UNKNOWN) printf("unknown\n");
    else printf("label %lu (%s)\n", (unsigned long)label, name ? name : "no name");
    return EDGECL_OK;
}

int main(void) {
    edgecl_status status = run();
    if (status) printf("failed with status %d\n", (int)status);
    return (int)status;
}
