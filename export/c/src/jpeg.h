/* Baseline JPEG, grey or YCbCr 4:2:0. A payload is the scan data alone, and an image is (H, W, C).
 *
 * `scratch` holds the two colour planes, of (H + 1) / 2 x (W + 1) / 2 bytes each.
 */
#ifndef ECL_JPEG_H
#define ECL_JPEG_H

#include "tables.h"

/* Encodes `image`, and leaves in it what the payload decodes to. Gives the payload's length. If that is more
 * than `room`, the payload is cut short. */
uint32_t ecl_jpeg_recode(
    const ecl_jpeg_tables *tables, ecl_shape shape, uint8_t *image, uint8_t *payload, uint32_t room, uint8_t *scratch);

/* Decodes a payload, which may be any bytes. If they are no whole scan it returns false, and the image is filled
 * all the same. */
bool ecl_jpeg_decode(
    const ecl_jpeg_tables *tables, ecl_shape shape, const uint8_t *payload, uint32_t length, uint8_t *image,
    uint8_t *scratch);

#endif
