/* The kernels that the int8 layers are written in. Each kind of core has a header that defines the same names;
 * int8_plain.h says what they do, and EDGECL_PLAIN chooses it on any core.
 *
 * A convolution's weights are in blocks of ECL_BLOCK output channels. A block holds four weights of its first
 * channel, four of its second, and so on, and then the next four of each. A depthwise one's are (KH, KW, C).
 */
#ifndef ECL_INT8_KERNELS_H
#define ECL_INT8_KERNELS_H

#include <string.h>

#include "int8_layers.h"

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define NOINLINE static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 8")
#else
#define INLINE static inline
#define NOINLINE static
#define UNROLLED
#endif

enum {
    TILE = 4,                  /* pixels that share a pass over the weights */
    GROUP = 4 * ECL_BLOCK,     /* bytes of four weights for each channel of a block */
    GATE_ONE = 4096,           /* hard-swish's gate, when it is fully open */
    LARGEST_WINDOW = 7 * 7
};

/* Where one place of a depthwise window lies, in the source and in the weights. */
typedef struct {
    int32_t source, weights;
} place;

#if defined(EDGECL_PLAIN) || !defined(__GNUC__) || defined(__ARM_BIG_ENDIAN)
#include "int8_plain.h"
#elif defined(__AVX2__)
#include "int8_avx2.h"
#elif defined(__ARM_NEON)
#include "int8_neon.h"
#elif defined(__ARM_FEATURE_MVE) && defined(__OPTIMIZE__) /* -O0 leaves it too few registers */
#include "int8_helium.h"
#elif defined(__ARM_FEATURE_DSP) && defined(__thumb2__)
#include "int8_dsp.h"
#elif defined(__riscv) && !defined(__riscv_32e)
#include "int8_scalar.h"
#else
#include "int8_plain.h"
#endif

/* Rescales the sums of a block of channels for `count` pixels, which lie `stride` bytes apart in `output`. */
INLINE void finish(const int32_t *sums, int count, const ecl_int8_block *block, int shift, int hard_swish,
                   int8_t *output, int stride) {
    UNROLLED
    for (int channel = 0; channel < ECL_BLOCK; channel += LANES) {
        const ints multiplier = load(block->multipliers + channel), zero = widen(block->zero_points + channel);
        const ints slope = load(block->second_multipliers + channel);
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
            ints total = shift_left(load(sums + channel * count + pixel * LANES), shift);
            if (hard_swish) total = gated(total, add_high(splat(GATE_ONE / 2), total, slope));
            store_bytes(output + pixel * stride + channel, add_high(zero, total, multiplier));
        }
    }
}

#endif
