/* Turns a camera's frame into the image that the learner takes, as edgecl fits a photo on a computer: it is cropped
 * about the centre to the image's aspect ratio, and resized with an antialiased bilinear filter.
 *
 * The frame is read where it lies, and nothing else is kept in RAM. No learner is needed.
 */
#ifndef EDGECL_CAMERA_H
#define EDGECL_CAMERA_H

#include "edgecl.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The names give the order of the bytes in memory. */
typedef enum {
    EDGECL_GREY = 1,
    EDGECL_RGB888 = 2,
    EDGECL_BGR888 = 3,            /* what esp32-camera's conversion to RGB888 writes */
    EDGECL_RGB565_HIGH_FIRST = 4, /* esp32-camera, Arduino's Camera, Zephyr's RGB565X */
    EDGECL_RGB565_LOW_FIRST = 5,  /* OpenMV, Zephyr's RGB565 */
    /* YUV422 with BT.601's colours. Two pixels share U (Cb) and V (Cr), and Y goes from 0 to 255. */
    EDGECL_YUYV = 6, /* OpenMV's YVU422 */
    EDGECL_YVYU = 7, /* OpenMV's YUV422 */
    EDGECL_UYVY = 8,
    /* The same in video's limited range, where Y goes from 16 to 235. */
    EDGECL_YUYV_LIMITED = 9, /* esp32-camera */
    EDGECL_YVYU_LIMITED = 10,
    EDGECL_UYVY_LIMITED = 11
} edgecl_pixel_format;

typedef struct {
    const void *pixels; /* in rows from the top, at any alignment */
    uint32_t width, height;
    uint32_t stride; /* bytes from one row's start to the next; 0 if nothing lies between the rows */
    edgecl_pixel_format format;
} edgecl_frame;

#define EDGECL_LONGEST_SIDE 16384u /* of a frame, and of an image */

/* Writes an image of `height` x `width` x `channels` bytes, with 1 channel for grey or 3 for RGB. It may not overlap
 * the frame. EDGECL_BAD_ARGUMENT says that nothing was written: a pointer is null, a side is 0 or too long, the
 * stride is less than a row, the format is unknown, or a YUV frame is one pixel wide. */
edgecl_status edgecl_fit_frame(
    const edgecl_frame *frame, uint8_t *image, uint32_t channels, uint32_t height, uint32_t width);

/* Writes only `rows` of that image's rows, from `first_row` on and in their place, for a loop that must not block. */
edgecl_status edgecl_fit_frame_rows(const edgecl_frame *frame, uint8_t *image, uint32_t channels, uint32_t height,
                                    uint32_t width, uint32_t first_row, uint32_t rows);

/* Writes the EDGECL_IMAGE_BYTES that edgecl_learn and edgecl_predict take. It needs edgecl_model.h. */
#define EDGECL_FIT_FRAME(frame, image) \
    edgecl_fit_frame(frame, image, EDGECL_IMAGE_CHANNELS, EDGECL_IMAGE_HEIGHT, EDGECL_IMAGE_WIDTH)

#ifdef __cplusplus
}
#endif

#endif
