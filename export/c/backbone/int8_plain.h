/* The int8 kernels in plain C: the twins that the fast ones are tested against. */

/* The cores that run these have little flash, and too few registers to gain from unrolled loops. */
#undef UNROLLED
#define UNROLLED

/* A vector of LANES integers, which takes + - * and >>. */
enum { LANES = 1 };
typedef int32_t ints;

INLINE ints splat(int32_t value) { return value; }
INLINE ints load(const int32_t *from) { return *from; }
INLINE ints widen(const int8_t *from) { return *from; }
INLINE void store(int32_t *to, ints value) { *to = value; }
INLINE ints shift_left(ints value, int bits) { return value * ((int32_t)1 << bits); }

INLINE void store_bytes(int8_t *to, ints value) {
    *to = (int8_t)(value < INT8_MIN ? INT8_MIN : value > INT8_MAX ? INT8_MAX : value);
}

/* `sum` plus the upper half of the product, rounded. */
INLINE ints add_high(ints sum, ints a, ints b) { return sum + (ints)(((int64_t)a * b + 0x80000000) >> 32); }

INLINE ints gated(ints value, ints gate) {
    return (ints)((int64_t)value * (gate < 0 ? 0 : gate >= GATE_ONE ? GATE_ONE - 1 : gate) >> 16);
}

/* Copies `count` windows of `length` bytes to `tile`, in the form that `multiply_tile` reads. `count` is 1 or TILE,
 * and `length` a multiple of 4. `tile` has two bytes for each value, with `length` rounded up to 16. */
INLINE void pack_tile(int8_t *tile, const int8_t *windows, int count, int length) {
    memcpy(tile, windows, (size_t)(count * length));
}

#ifndef OWN_PRODUCTS
/* The bias plus the dot product, for each window of a tile and each channel of a block. `sums` is
 * (ECL_BLOCK / LANES, count, LANES). */
INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    for (int channel = 0; channel < ECL_BLOCK; channel++)
        for (int pixel = 0; pixel < count; pixel++) {
            const int8_t *x = tile + pixel * length, *w = weights + 4 * channel;
            int32_t sum = bias[channel];
            for (int i = 0; i < length; i += 4, x += 4, w += GROUP)
                sum += x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3];
            sums[channel * count + pixel] = sum;
        }
}

/* The sums of a depthwise window for a block of channels, in `count` pixels that are `step` bytes apart in the
 * source. `sums` is as for `multiply_tile`. The place at `end` has -1 for its weights. */
INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    for (int channel = 0; channel < ECL_BLOCK; channel++)
        for (int pixel = 0; pixel < count; pixel++) {
            int32_t sum = bias[channel];
            for (const place *at = places; at < end; at++)
                sum += (source[at->source + pixel * step + channel] - zero_points[channel]) *
                       weights[at->weights + channel];
            sums[channel * count + pixel] = sum;
        }
}
#endif
