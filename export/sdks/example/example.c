/* Learns from camera frames, saves to the board's flash, starts again and predicts. Stripes stand in for the camera.
 *
 * It leaves the flash as it finds it: it erases its own stripes, and does not teach them to a device that has learned.
 */
#include "example.h"

#include <stdio.h>

#include "edgecl_camera.h"

#define LABEL (EDGECL_MAX_CLASSES - 1)

static void say_number(const char *text, uint32_t number) {
    char line[80];
    snprintf(line, sizeof line, "%s %lu", text, (unsigned long)number);
    say(line);
}

#ifdef EDGECL_IMAGE_BYTES
enum { FRAME_WIDTH = 32, FRAME_HEIGHT = 24 };
static uint8_t input[EDGECL_IMAGE_BYTES];

/* Put your camera's buffer, size and format here. */
static edgecl_status look(uint32_t number) {
    static uint16_t pixels[FRAME_HEIGHT * FRAME_WIDTH];
    for (uint32_t at = 0; at < FRAME_HEIGHT * FRAME_WIDTH; at++)
        pixels[at] = (at / FRAME_WIDTH + number) % 8 < 4 ? 0xF800 : 0x07FF;
    const edgecl_frame frame = {pixels, FRAME_WIDTH, FRAME_HEIGHT, 0, EDGECL_RGB565_LOW_FIRST};
    return EDGECL_FIT_FRAME(&frame, input);
}
#define LEARN edgecl_learn
#define PREDICT edgecl_predict
#else
static float input[EDGECL_FEATURES];

/* This learner takes features: put your own network's output here. */
static edgecl_status look(uint32_t number) {
    for (uint32_t at = 0; at < EDGECL_FEATURES; at++) input[at] = (at + number) % 8 < 4 ? 1.0f : -0.5f;
    return EDGECL_OK;
}
#define LEARN edgecl_learn_features
#define PREDICT edgecl_predict_features
#endif

/* At every power-on. */
static edgecl_status start(edgecl_learner **learner, void *arena, const edgecl_flash *flash) {
    const edgecl_status status = edgecl_init(learner, arena, EDGECL_ARENA_BYTES, flash);
    return status ? status : edgecl_restore(*learner);
}

static edgecl_status teach(edgecl_learner *learner) {
    edgecl_status status = EDGECL_OK;
    for (uint32_t number = 0; !status && number < 4; number++) {
        status = look(number);
        if (!status) status = LEARN(learner, input, LABEL);
        if (!status) say_number("learned frame", number);
    }
    if (!status) status = edgecl_flush(learner);
    return status ? status : edgecl_checkpoint(learner);
}

static edgecl_status predict(edgecl_learner *learner) {
    uint32_t label;
    say_number("restored, with images:", (uint32_t)edgecl_used(learner).images);
    edgecl_status status = look(0);
    if (!status) status = PREDICT(learner, input, &label, NULL, NULL);
    if (!status) say_number("predicted label", label);
    return status;
}

static edgecl_status run(void) {
    edgecl_flash flash;
    edgecl_learner *learner;
    void *arena = edgecl_board_arena();
    edgecl_status status = arena ? edgecl_board_flash(&flash, 0) : EDGECL_BAD_ARENA;
    if (status) return status;
    status = start(&learner, arena, &flash);
    if (status != EDGECL_NO_CHECKPOINT) return status ? status : predict(learner);

    status = teach(learner);
    if (!status) status = start(&learner, arena, &flash); /* as after a power cut */
    if (!status) status = predict(learner);
    for (uint32_t address = 0; address < flash.bytes; address += flash.sector_bytes)
        if (flash.erase(flash.context, address)) return EDGECL_FLASH_FAILED;
    return status;
}

edgecl_status run_example(void) {
    say("edgecl " EDGECL_VERSION_STRING);
    const edgecl_status status = run();
    say_number("ended with status", (uint32_t)status);
    return status;
}
