/* The solver's inner loops, for Helium, the DSP instructions and SSE2. EDGECL_PLAIN takes the plain twins. */
#include "head.h"

#if defined(EDGECL_PLAIN) || !defined(__GNUC__)
#elif defined(__ARM_FEATURE_MVE)
#define HELIUM
#include <arm_mve.h>
#elif defined(__ARM_FEATURE_SIMD32)
#define DSP
#elif defined(__SSE2__)
#define SSE2
#include <emmintrin.h>
#endif

/* A Sum takes the products of STEP values at a time. */
#if defined(HELIUM)
enum { STEP = 8 };
typedef int16x8_t Values;
typedef int32_t Sum;
static inline Values load(const int16_t *at) { return vld1q_s16(at); }
static inline Sum no_sum(void) { return 0; }
static inline Sum multiply_add(Sum sum, Values a, Values b) { return vmladavaq_s16(sum, a, b); }
static inline uint32_t total(Sum sum) { return (uint32_t)sum; }
#elif defined(DSP)
enum { STEP = 2 };
typedef int32_t Values, Sum;
static inline Values load(const int16_t *at) {
    Values pair;
    memcpy(&pair, __builtin_assume_aligned(at, 4), sizeof pair);
    return pair;
}
static inline Sum no_sum(void) { return 0; }
static inline Sum multiply_add(Sum sum, Values a, Values b) {
    /* Arduino's mbed core has GCC 7, which is older than the intrinsic. */
    __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
}
static inline uint32_t total(Sum sum) { return (uint32_t)sum; }
#elif defined(SSE2)
enum { STEP = 8 };
typedef __m128i Values, Sum;
static inline Values load(const int16_t *at) { return _mm_loadu_si128((const void *)at); }
static inline Sum no_sum(void) { return _mm_setzero_si128(); }
static inline Sum multiply_add(Sum sum, Values a, Values b) { return _mm_add_epi32(sum, _mm_madd_epi16(a, b)); }
static inline uint32_t total(Sum sum) {
    sum = _mm_add_epi32(sum, _mm_srli_si128(sum, 8));
    return (uint32_t)_mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_srli_si128(sum, 4)));
}
#else
enum { STEP = 1 };
typedef int32_t Values;
typedef uint32_t Sum; /* it wraps as the others do, should flash decay between two passes */
static inline Values load(const int16_t *at) { return *at; }
static inline Sum no_sum(void) { return 0; }
static inline Sum multiply_add(Sum sum, Values a, Values b) { return sum + (uint32_t)(a * b); }
static inline uint32_t total(Sum sum) { return sum; }
#endif

/* Four rows share each load of the vector. */
#define FOUR_ROWS(at) \
    if ((at) < 8) { \
        const Values shared = load(v + (at)); \
        s0 = multiply_add(s0, shared, load(r0 + (at))), s1 = multiply_add(s1, shared, load(r1 + (at))); \
        s2 = multiply_add(s2, shared, load(r2 + (at))), s3 = multiply_add(s3, shared, load(r3 + (at))); \
    }

void ecl_dots(const int16_t *vector, const int16_t *rows, uint32_t length, uint32_t count, int32_t *sums) {
    for (uint32_t *sum = (uint32_t *)sums; count; count -= 4, sum += 4) {
        const int16_t *v = vector, *r0 = rows, *r1 = r0 + length, *r2 = r1 + length, *r3 = r2 + length;
        Sum s0 = no_sum(), s1 = s0, s2 = s0, s3 = s0;
        do {
            FOUR_ROWS(0) FOUR_ROWS(STEP) FOUR_ROWS(2 * STEP) FOUR_ROWS(3 * STEP)
            FOUR_ROWS(4 * STEP) FOUR_ROWS(5 * STEP) FOUR_ROWS(6 * STEP) FOUR_ROWS(7 * STEP)
            v += 8, r0 += 8, r1 += 8, r2 += 8, r3 += 8;
        } while (v != vector + length);
        sum[0] += total(s0), sum[1] += total(s1), sum[2] += total(s2), sum[3] += total(s3);
        rows = r3;
    }
}

void ecl_residual(const int8_t *codes, int down, const int16_t *centre, const int8_t *mean, int up, int16_t *values) {
    const uint32_t features = MODEL.features;
    uint32_t at = 0;
#if defined(HELIUM)
    for (; at + 8 <= features; at += 8) {
        const int16x8_t own = vshlq_r_s16(vldrbq_s16(codes + at), 4 - down);
        vst1q_s16(values + at, vsubq_s16(vsubq_s16(own, load(centre + at)), vshlq_r_s16(vldrbq_s16(mean + at), up)));
    }
#elif defined(SSE2)
    for (; at + 8 <= features; at += 8) { /* each byte is widened into the high half of its lane */
        const __m128i own = _mm_unpacklo_epi8(no_sum(), _mm_loadl_epi64((const void *)(codes + at)));
        const __m128i usual = _mm_unpacklo_epi8(no_sum(), _mm_loadl_epi64((const void *)(mean + at)));
        const __m128i centred = _mm_sub_epi16(_mm_srai_epi16(own, 4 + down), load(centre + at));
        _mm_storeu_si128((void *)(values + at), _mm_sub_epi16(centred, _mm_slli_epi16(_mm_srai_epi16(usual, 8), up)));
    }
#endif
    for (; at < features; at++) values[at] = (int16_t)((codes[at] * 16 >> down) - centre[at] - mean[at] * (1 << up));
    for (; at < MODEL.padded; at++) values[at] = 0;
}

void ecl_scatter(const int16_t *values, uint32_t length, uint32_t stride, int16_t *into) {
#if defined(HELIUM)
    const uint16x8_t offsets = vmulq_n_u16(vidupq_n_u16(0, 1), (uint16_t)stride);
    for (; length; length -= 8, values += 8, into += 8 * stride)
        vstrhq_scatter_shifted_offset_s16(into, offsets, load(values));
#else
    for (; length; length -= 4, values += 4, into += 4 * stride)
        into[0] = values[0], into[stride] = values[1], into[2 * stride] = values[2], into[3 * stride] = values[3];
#endif
}
