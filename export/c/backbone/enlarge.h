/* Bilinear enlargement of a small image, in integers. edgecl/models/backbones/frozen.py gives the same pixels. */
#ifndef ECL_ENLARGE_H
#define ECL_ENLARGE_H

#include <stdint.h>

/* `image` is in rows (height, width, channels), and `enlarged` has `factor` times as many rows and columns. */
static inline void ecl_enlarge(
    const uint8_t *image, uint32_t channels, uint32_t height, uint32_t width, uint32_t factor, uint8_t *enlarged) {
    const uint32_t pixel = 2 * factor; /* a pixel's side, in the units in which places are integers */
    for (uint32_t y = 1; y < pixel * height; y += 2) {
        const uint32_t row = y < factor ? 0 : y - factor, down = row % pixel;
        const uint8_t *upper = image + row / pixel * width * channels;
        const uint8_t *lower = row / pixel + 1 < height ? upper + width * channels : upper;
        for (uint32_t x = 1; x < pixel * width; x += 2) {
            const uint32_t column = x < factor ? 0 : x - factor, across = column % pixel;
            const uint32_t left = column / pixel * channels, right = column / pixel + 1 < width ? left + channels : left;
            for (uint32_t channel = 0; channel < channels; channel++) {
                const uint32_t top = upper[left + channel] * (pixel - across) + upper[right + channel] * across;
                const uint32_t bottom = lower[left + channel] * (pixel - across) + lower[right + channel] * across;
                *enlarged++ = (uint8_t)((top * (pixel - down) + bottom * down + pixel * factor) / (pixel * pixel));
            }
        }
    }
}

#endif
