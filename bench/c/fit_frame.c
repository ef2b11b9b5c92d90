/* The camera code alone, on the simulator's platforms: for each frame that it is sent, the image and its cost. */
#include <string.h>

#include "edgecl_camera.h"
#include "platform.h"

enum { RUBBISH = 0x5B };

static uint8_t frames[FRAME_BYTES], images[IMAGE_BYTES];

void sim_serve(void) {
    for (;;) {
        struct {
            uint32_t frame_bytes, width, height, stride, format;
            uint32_t image_bytes, channels, image_height, image_width, first_row, rows;
        } asked;
        sim_receive(&asked, sizeof asked);
        /* Both end where their arrays do, so that the sanitizers see a step beyond. */
        uint8_t *pixels = frames + sizeof frames - asked.frame_bytes, *image = images + sizeof images - asked.image_bytes;
        sim_receive(pixels, asked.frame_bytes);
        memset(image, RUBBISH, asked.image_bytes);
        const edgecl_frame frame = {pixels, asked.width, asked.height, asked.stride, (edgecl_pixel_format)asked.format};
        const uint64_t before = sim_instructions();
        const edgecl_status status = edgecl_fit_frame_rows(
            &frame, image, asked.channels, asked.image_height, asked.image_width, asked.first_row, asked.rows);
        const uint32_t instructions = (uint32_t)(sim_instructions() - before);
        const uint32_t answer[3] = {status, instructions, sim_stack_bytes()};
        sim_send(answer, sizeof answer);
        sim_send(image, asked.image_bytes);
    }
}
