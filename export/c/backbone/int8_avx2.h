/* The int8 kernels with AVX2. int8_plain.h says what each does. */
#include <immintrin.h>

enum { LANES = 8 };
typedef int32_t ints __attribute__((vector_size(32)));

INLINE __m256i bits(ints value) { return (__m256i)value; }
INLINE ints splat(int32_t value) { return (ints)_mm256_set1_epi32(value); }
INLINE ints load(const void *from) { return (ints)_mm256_loadu_si256(from); }
INLINE ints widen(const int8_t *from) { return (ints)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)); }
INLINE void store(void *to, ints value) { _mm256_storeu_si256(to, bits(value)); }
INLINE ints shift_left(ints value, int by) { return (ints)_mm256_sllv_epi32(bits(value), bits(splat(by))); }
INLINE ints pair_products(ints a, ints b) { return (ints)_mm256_madd_epi16(bits(a), bits(b)); }

INLINE void store_bytes(int8_t *to, ints value) {
    const __m128i half = _mm_packs_epi32(_mm256_castsi256_si128(bits(value)), _mm256_extracti128_si256(bits(value), 1));
    _mm_storel_epi64((void *)to, _mm_packs_epi16(half, half));
}

INLINE ints add_high(ints sum, ints a, ints b) {
    const __m256i half = _mm256_set1_epi64x(0x80000000);
    const __m256i even = _mm256_add_epi64(_mm256_mul_epi32(bits(a), bits(b)), half);
    const __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64(bits(a), 32), _mm256_srli_epi64(bits(b), 32));
    return sum + (ints)_mm256_blend_epi32(_mm256_srli_epi64(even, 32), _mm256_add_epi64(odd, half), 0xAA);
}

/* The value's upper half times the gate, plus what its lower half carries. */
INLINE ints gated(ints value, ints gate) {
    const __m256i clipped = _mm256_min_epi32(_mm256_max_epi32(bits(gate), bits(splat(0))), bits(splat(GATE_ONE - 1)));
    return pair_products(value, (ints)_mm256_slli_epi32(clipped, 16)) + (ints)_mm256_mulhi_epu16(bits(value), clipped);
}

/* The windows as int16, with each four in the order 0, 2, 1, 3. The last load may reach past the windows. */
INLINE void pack_tile(int8_t *tile, const int8_t *windows, int count, int length) {
    const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15);
    for (int at = 0; at < count * length; at += 16)
        store(tile + 2 * at,
              (ints)_mm256_cvtepi8_epi16(_mm_shuffle_epi8(_mm_loadu_si128((const void *)(windows + at)), order)));
}

INLINE ints splat_pair(const int8_t *from) {
    int32_t pair;
    memcpy(&pair, from, sizeof pair);
    return splat(pair);
}

INLINE void multiply_tile(int32_t *sums, const int8_t *tile, int count, int length, const int8_t *weights,
                          const int32_t *bias) {
    ints totals[TILE];
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) totals[pixel] = load(bias);
    for (const int8_t *end = tile + 2 * length; tile < end; tile += 8, weights += GROUP) {
        const __m256i group = bits(load(weights));
        const ints even = (ints)_mm256_maddubs_epi16(_mm256_set1_epi16(1), group);
        const ints odd = (ints)_mm256_srai_epi16(group, 8);
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++) {
            const int8_t *x = tile + 2 * pixel * length;
            totals[pixel] += pair_products(splat_pair(x), even) + pair_products(splat_pair(x + 4), odd);
        }
    }
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) store(sums + pixel * LANES, totals[pixel]);
}

/* A weight's upper half is cleared, so a pair's products are one product. The zero points come off at the end. */
INLINE void multiply_window(int32_t *sums, const place *places, const place *end, const int8_t *source, int count,
                            int step, const int8_t *weights, const int8_t *zero_points, const int32_t *bias) {
    ints totals[TILE], weight_sum = splat(0);
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) totals[pixel] = load(bias);
    for (const place *at = places; at < end; at++) {
        const ints weight = widen(weights + at->weights) & 0xFFFF;
        weight_sum += weight;
        UNROLLED
        for (int pixel = 0; pixel < count; pixel++)
            totals[pixel] += pair_products(widen(source + at->source + pixel * step), weight);
    }
    const ints offset = pair_products(weight_sum & 0xFFFF, widen(zero_points));
    UNROLLED
    for (int pixel = 0; pixel < count; pixel++) store(sums + pixel * LANES, totals[pixel] - offset);
}
