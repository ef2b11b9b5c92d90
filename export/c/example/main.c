/* Learns and checkpoints under a watchdog, starts again and predicts. An array stands in for the flash, and stripes for
 * the camera. */
#include <stdio.h>
#include <string.h>

#include "edgecl_model.h"

#define SECTOR_BYTES 4096u

EDGECL_ARENA(arena);
static uint8_t chip[EDGECL_FLASH_BYTES(SECTOR_BYTES)], image[EDGECL_IMAGE_BYTES];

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

static void take_picture(uint32_t number) {
    for (uint32_t i = 0; i < EDGECL_IMAGE_BYTES; i++)
        image[i] = (i / (EDGECL_IMAGE_WIDTH * EDGECL_IMAGE_CHANNELS) + number) % 4 < 2 ? 220 : 30;
}

/* Starts the learner, as at every power-on. Whatever edgecl_restore finds, the learner can go on. */
static edgecl_status start(edgecl_learner **learner) {
    const edgecl_flash flash = {chip, sizeof chip, SECTOR_BYTES, read_flash, program_page, erase_sector};
    edgecl_status status = edgecl_init(learner, arena, sizeof arena, &flash);
    if (status) return status;
    status = edgecl_restore(*learner);
    if (status == EDGECL_OK) printf("restored, after %lu images\n", (unsigned long)edgecl_used(*learner).images);
    else printf("no newest checkpoint (status %d)\n", (int)status);
    return status == EDGECL_FLASH_FAILED ? status : EDGECL_OK;
}

/* Checks the test image's logits. On a device, also put test_photo.ppm through your own cropping and resizing, and
 * compare that image. */
static int answers_as_exported(edgecl_learner *learner) {
    static float logits[EDGECL_MAX_CLASSES];
    uint32_t label;
    if (edgecl_predict(learner, edgecl_test_image, &label, NULL, logits)) return !EDGECL_KNOWN_CLASSES;
    for (label = 0; label < EDGECL_MAX_CLASSES; label++) {
        float expected = edgecl_test_logits[label], apart = logits[label] - expected;
        if (edgecl_class_name(label) && apart * apart > 1e-4f * (1 + expected * expected)) return 0;
    }
    return 1;
}

static void feed_watchdog(void) {} /* your board's own call goes here */

/* Does a job in slices, and looks at the scene between its steps. edgecl_learn and edgecl_checkpoint do the same job in
 * one go. */
static edgecl_status work(edgecl_learner *learner, edgecl_status begun) {
    edgecl_status status = begun ? begun : EDGECL_WORKING;
    for (int looked = 0; status == EDGECL_WORKING;) {
        status = edgecl_work(learner, EDGECL_WORK_MACS);
        feed_watchdog();
        uint32_t seen;
        if (!looked && edgecl_can_predict(learner)) looked = !edgecl_predict(learner, image, &seen, NULL, NULL);
    }
    return status;
}

static edgecl_status run(void) {
    edgecl_learner *learner;
    edgecl_status status = start(&learner);
    if (!status) printf("the test image gives %s logits\n", answers_as_exported(learner) ? "its" : "OTHER");
    for (uint32_t number = 0; !status && number < 4 * EDGECL_BATCH; number++) {
        take_picture(number);
        status = work(learner, edgecl_begin_learn(learner, image, EDGECL_MAX_CLASSES - 1));
    }
    if (!status) status = work(learner, edgecl_begin_checkpoint(learner));

    if (!status) status = start(&learner); /* as after a power cut */
    uint32_t label;
    float confidence;
    if (!status) status = edgecl_predict(learner, image, &label, &confidence, NULL);
    if (status) return status;
    const char *name = edgecl_class_name(label);
    printf("label %lu (%s), %d%% sure\n", (unsigned long)label, name ? name : "new", (int)(100 * confidence));
    return EDGECL_OK;
}

int main(void) {
    edgecl_status status = run();
    if (status) printf("failed with status %d\n", (int)status);
    return (int)status;
}
