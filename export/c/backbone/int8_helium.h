/* The int8 kernels with Helium, the vectors of the Cortex-M55 and M85. int8_plain.h says what each does. */
#include <arm_mve.h>

enum { LANES = 4 };
typedef int32x4_t ints;

INLINE ints splat(int32_t value) { return vdupq_n_s32(value); }
INLINE ints load(const int32_t *from) { return vldrwq_s32(from); }
INLINE ints widen(const int8_t *from) { return vldrbq_s32(from); }
INLINE void store(int32_t *to, ints value) { vstrwq_s32(to, value); }
INLINE ints shift_left(ints value, int bits) { return vshlq_r_s32(value, bits); }
INLINE ints add_high(ints sum, ints a, ints b) { return vaddq_s32(sum, vrmulhq_s32(a, b)); }

/* Narrowing twice in place leaves each value, saturated, in its lane's lowest byte. */
INLINE void store_bytes(int8_t *to, ints value) {
    const int16x8_t half = vqmovnbq_s32(vreinterpretq_s16_s32(value), value);
    vstrbq_s32(to, vreinterpretq_s32_s8(vqmovnbq_s16(vreinterpretq_s8_s16(half), half)));
}

/* The saturating shift clips the gate to 12 bits, with no register for the limits. */
INLINE ints gated(ints value, ints gate) {
    const uint32x4_t clipped = vshrq_n_u32(vqshluq_n_s32(gate, 20), 20);
    return vmulhq_s32(value, vreinterpretq_s32_u32(vshlq_n_u32(clipped, 16)));
}

/* Sixteen values of each window in turn. Zeros fill the last sixteen, and meet weights of the next block. */
INLINE void pack_tile(int8_t *tile, const int8_t *windows, int count, int length) {
    for (int at = 0; at < length; at += 16) {
        const mve_pred16_t within = vctp8q((uint32_t)(length - at));
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++, tile += 16)
            vstrbq_s8(tile, vldrbq_z_s8(windows + pixel * length + at, within));
    }
}

#define NEXT_WEIGHTS "vldrw.u32 q0, [q2, #128]!\n"
#define PIXEL(multiply, sum) "vldrb.8 q1, [%[x]], #16\n" multiply " " sum ", q0, q1\n"
#define FOUR_PIXELS(multiply)                                                                                     \
    NEXT_WEIGHTS PIXEL(multiply, "r0") PIXEL(multiply, "r2") PIXEL(multiply, "r4") PIXEL(multiply, "r6")

/* A gather brings sixteen weights of one channel together, and VMLADAV gives their dot product with a window.
 * This is assembly because GCC 12 makes neither loops without overhead nor loads that advance. */
INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    const uint32x4_t groups = vmulq_n_u32(vidupq_n_u32(0, 1), GROUP);
    const int8_t *before = (const int8_t *)((uintptr_t)weights - 4 * GROUP), *x;
    const int more = (length - 1) / 16;
    UNROLLED
    for (int channel = 0; channel < ECL_BLOCK; channel++, before += 4) {
        int32_t *to = sums + channel / LANES * count * LANES + channel % LANES;
        if (count == TILE)
            __asm__ volatile("vadd.i32 q2, %q[groups], %[w]\n"
                             "mov %[x], %[tile]\n" FOUR_PIXELS("vmladav.s8") "wls lr, %[more], 2f\n"
                             "1:\n" FOUR_PIXELS("vmladava.s8") "le lr, 1b\n"
                             "2: str r0, [%[to]]\n"
                             "str r2, [%[to], #16]\n"
                             "str r4, [%[to], #32]\n"
                             "str r6, [%[to], #48]"
                             : [x] "=&r"(x)
                             : [groups] "w"(groups), [w] "r"(before), [tile] "r"(tile), [more] "r"(more), [to] "r"(to)
                             : "r0", "r2", "r4", "r6", "lr", "q0", "q1", "q2", "memory");
        else
            __asm__ volatile("vadd.i32 q2, %q[groups], %[w]\n"
                             "mov %[x], %[tile]\n" NEXT_WEIGHTS PIXEL("vmladav.s8", "r0") "wls lr, %[more], 2f\n"
                             "1:\n" NEXT_WEIGHTS PIXEL("vmladava.s8", "r0") "le lr, 1b\n"
                             "2: str r0, [%[to]]"
                             : [x] "=&r"(x)
                             : [groups] "w"(groups), [w] "r"(before), [tile] "r"(tile), [more] "r"(more), [to] "r"(to)
                             : "r0", "lr", "q0", "q1", "q2", "memory");
    }
    UNROLLED
    for (int at = 0; at < ECL_BLOCK * count; at += LANES)
        store(sums + at, load(sums + at) + load(bias + at / (count * LANES) * LANES));
}

/* The products fit 16 bits, but their sums do not, so even and odd channels are summed apart. */
INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    const int16x8_t zeros = vldrbq_s16(zero_points);
    const uint32x4_t evens = vidupq_n_u32(0, 2);
    static const uint32_t in_tile[LANES] = {0, 2, TILE * LANES, TILE * LANES + 2};
    const uint32x4_t targets = count == TILE ? vldrwq_u32(in_tile) : evens;
    const ints even_bias = vldrwq_gather_shifted_offset_s32(bias, evens);
    const ints odd_bias = vldrwq_gather_shifted_offset_s32(bias + 1, evens);
    for (int pixel = 0; pixel < count; pixel++, source += step, sums += LANES) {
        ints even = even_bias, odd = odd_bias;
        const place *at = places;
        __asm__("dls lr, %[count]\n"
                "1: ldmia %[at]!, {r0, r1}\n"
                "add r0, %[x]\n"
                "vldrb.s16 q0, [r0]\n"
                "add r1, %[w]\n"
                "vsub.i16 q0, q0, %q[zeros]\n"
                "vldrb.s16 q1, [r1]\n"
                "vmullb.s16 q2, q0, q1\n"
                "vadd.i32 %q[even], %q[even], q2\n"
                "vmullt.s16 q2, q0, q1\n"
                "vadd.i32 %q[odd], %q[odd], q2\n"
                "le lr, 1b"
                : [even] "+&w"(even), [odd] "+&w"(odd), [at] "+&r"(at)
                : [count] "r"(end - places), [x] "r"(source), [w] "r"(weights), [zeros] "w"(zeros)
                : "r0", "r1", "lr", "q0", "q1", "q2", "memory");
        vstrwq_scatter_shifted_offset_s32(sums, targets, even);
        vstrwq_scatter_shifted_offset_s32(sums + 1, targets, odd);
    }
}
