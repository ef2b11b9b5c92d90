/* The int8 kernels with NEON, for 32 and 64 bits. int8_plain.h says what each does. */
#include <arm_neon.h>

enum { LANES = 4 };
typedef int32x4_t ints;

INLINE int8x16_t splat_four(const int8_t *from) {
    int32_t four;
    memcpy(&four, from, sizeof four);
    return vreinterpretq_s8_s32(vdupq_n_s32(four));
}

INLINE ints splat(int32_t value) { return vdupq_n_s32(value); }
INLINE ints load(const int32_t *from) { return vld1q_s32(from); }
INLINE ints widen(const int8_t *from) { return vmovl_s16(vget_low_s16(vmovl_s8(vget_low_s8(splat_four(from))))); }
INLINE void store(int32_t *to, ints value) { vst1q_s32(to, value); }
INLINE ints shift_left(ints value, int bits) { return vshlq_s32(value, splat(bits)); }

INLINE void store_bytes(int8_t *to, ints value) {
    const int16x4_t half = vqmovn_s32(value);
    const int32_t four = vget_lane_s32(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(half, half))), 0);
    memcpy(to, &four, sizeof four);
}

/* VQDMULH gives the upper half with one more bit, and the rounding shift drops that. */
INLINE ints add_high(ints sum, ints a, ints b) { return vrsraq_n_s32(sum, vqdmulhq_s32(a, b), 1); }

INLINE ints gated(ints value, ints gate) {
    return vqdmulhq_s32(value, vshlq_n_s32(vminq_s32(vmaxq_s32(gate, splat(0)), splat(GATE_ONE - 1)), 15));
}

INLINE void pack_tile(int8_t *tile, const int8_t *windows, int count, int length) {
    memcpy(tile, windows, (size_t)(count * length));
}

/* Without the dot product instruction, a channel has two lanes until the end. */
INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    for (int channel = 0; channel < ECL_BLOCK; channel += LANES) {
        ints lower[TILE], upper[TILE];
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) lower[pixel] = upper[pixel] = splat(0);
        for (int at = 0; at < length; at += 4) {
            const int8x16_t w = vld1q_s8(weights + at * ECL_BLOCK + 4 * channel);
            UNROLLED
            for (int pixel = 0; pixel < count; pixel++) {
                const int8x16_t x = splat_four(tile + pixel * length + at);
#ifdef __ARM_FEATURE_DOTPROD
                lower[pixel] = vdotq_s32(lower[pixel], w, x);
#else
                lower[pixel] = vpadalq_s16(lower[pixel], vmull_s8(vget_low_s8(w), vget_low_s8(x)));
                upper[pixel] = vpadalq_s16(upper[pixel], vmull_s8(vget_high_s8(w), vget_high_s8(x)));
#endif
            }
        }
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
#ifndef __ARM_FEATURE_DOTPROD
            const int32x4x2_t halves = vuzpq_s32(lower[pixel], upper[pixel]);
            lower[pixel] = halves.val[0] + halves.val[1];
#endif
            store(sums + channel * count + pixel * LANES, lower[pixel] + load(bias + channel));
        }
    }
}

INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    const int8x8_t zeros = vld1_s8(zero_points);
    ints lower[TILE], upper[TILE];
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) lower[pixel] = load(bias), upper[pixel] = load(bias + LANES);
    for (const place *at = places; at < end; at++) {
        const int16x8_t w = vmovl_s8(vld1_s8(weights + at->weights));
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
            const int16x8_t x = vsubl_s8(vld1_s8(source + at->source + pixel * step), zeros);
            lower[pixel] = vmlal_s16(lower[pixel], vget_low_s16(x), vget_low_s16(w));
            upper[pixel] = vmlal_s16(upper[pixel], vget_high_s16(x), vget_high_s16(w));
        }
    }
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) {
        store(sums + pixel * LANES, lower[pixel]);
        store(sums + (count + pixel) * LANES, upper[pixel]);
    }
}
