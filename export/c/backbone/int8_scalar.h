/* The int8 kernels for a core with many registers and no vectors, such as RISC-V. The sums of a tile stay in
 * registers, so each value that is loaded counts in several products. int8_plain.h has the rest, and the contracts. */
#define OWN_PRODUCTS
#include "int8_plain.h"

#define WHOLE _Pragma("GCC unroll 4")

enum { CHANNELS = 4 }; /* at a time */

INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    for (int first = 0; first < ECL_BLOCK; first += CHANNELS) {
        int32_t held[CHANNELS][TILE];
        WHOLE for (int channel = 0; channel < CHANNELS; channel++)
            WHOLE for (int pixel = 0; pixel < count; pixel++) held[channel][pixel] = bias[first + channel];
        const int8_t *w = weights + 4 * first;
        for (const int8_t *x = tile; x < tile + length; x += 4, w += GROUP) {
            WHOLE for (int i = 0; i < 4; i++) {
                WHOLE for (int channel = 0; channel < CHANNELS; channel++) {
                    WHOLE for (int pixel = 0; pixel < count; pixel++) {
                        held[channel][pixel] += x[pixel * length + i] * w[4 * channel + i];
                        /* GCC would otherwise start all the products at once, and run out of registers. */
                        __asm__ volatile("" : "+r"(held[channel][pixel]));
                    }
                }
            }
        }
        WHOLE for (int channel = 0; channel < CHANNELS; channel++)
            WHOLE for (int pixel = 0; pixel < count; pixel++) sums[(first + channel) * count + pixel] = held[channel][pixel];
    }
}

INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    for (int first = 0; first < ECL_BLOCK; first += CHANNELS) {
        int32_t held[CHANNELS][TILE] = {{0}}, weight_sums[CHANNELS] = {0};
        for (const place *at = places; at < end; at++) {
            const int8_t *x = source + at->source + first, *w = weights + at->weights + first;
            WHOLE for (int channel = 0; channel < CHANNELS; channel++) {
                weight_sums[channel] += w[channel];
                WHOLE for (int pixel = 0; pixel < count; pixel++) {
                    held[channel][pixel] += x[pixel * step + channel] * w[channel];
                    __asm__ volatile("" : "+r"(held[channel][pixel]));
                }
            }
        }
        WHOLE for (int channel = 0; channel < CHANNELS; channel++) {
            const int32_t offset = bias[first + channel] - zero_points[first + channel] * weight_sums[channel];
            WHOLE for (int pixel = 0; pixel < count; pixel++)
                sums[(first + channel) * count + pixel] = held[channel][pixel] + offset;
        }
    }
}
