/* The few operations that the fast kernels are written in, for each kind of core.
 *
 * A vector has LANES floats and takes + - and *. A `part` names its first few lanes; the others load as zeros.
 * The tiles' sizes are those that fill the core's registers. With EDGECL_PLAIN or EDGECL_SCALAR, a vector is
 * one float.
 */
#ifndef ECL_VECTOR_H
#define ECL_VECTOR_H

#include <string.h>

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#ifdef __clang__ /* given a count, it unrolls before it knows a tile's size, and the sums stay on the stack */
#define UNROLLED _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed" /* with -Os or a sanitiser it may decline */
#else
#define UNROLLED _Pragma("GCC unroll 8")
#endif
#else
#define INLINE static inline
#define NOINLINE static
#define UNROLLED
#endif

#if defined(__GNUC__) && !defined(EDGECL_PLAIN) && !defined(EDGECL_SCALAR)
#define VECTORS 1
#else
#define VECTORS 0
#endif

/* A core with caches and room for code: a computer's or a Raspberry Pi's, and no microcontroller's. */
#if VECTORS && (defined(__SSE2__) || defined(__aarch64__))
#define LARGE_CORE
enum { LINE_FLOATS = 16 }; /* in a line of its cache */
#endif

#if VECTORS && defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, DOT_ROWS = 6, OUTER_ROWS = 6, OUTER_VECTORS = 4 };
typedef __m512 vector;
typedef __mmask16 part;
INLINE part first(int lanes) { return (part)((1u << lanes) - 1); }
INLINE vector splat(float value) { return _mm512_set1_ps(value); }
INLINE vector load(const float *from) { return _mm512_loadu_ps(from); }
INLINE vector load_part(const float *from, part lanes) { return _mm512_maskz_loadu_ps(lanes, from); }
INLINE void store(float *to, vector value) { _mm512_storeu_ps(to, value); }
INLINE void store_part(float *to, vector value, part lanes) { _mm512_mask_storeu_ps(to, lanes, value); }
INLINE vector add_product(vector sum, vector a, vector b) { return _mm512_fmadd_ps(a, b, sum); }
INLINE vector if_positive(vector test, vector value) {
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(test, splat(0), _CMP_GT_OQ), value);
}
INLINE void store_sums(float *to, vector a, vector b, vector c, vector d) {
    vector ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    vector cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    vector all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    __m256 half = _mm512_castps512_ps256(all + _mm512_shuffle_f32x4(all, all, 0xEE));
    _mm_storeu_ps(to, _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1));
}

#elif VECTORS && defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
enum { LANES = 8, DOT_ROWS = 3, OUTER_ROWS = 4, OUTER_VECTORS = 3 };
typedef __m256 vector;
typedef struct {
    __m256i mask;
    int count;
} part;
INLINE part first(int lanes) {
    return (part){_mm256_cmpgt_epi32(_mm256_set1_epi32(lanes), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)), lanes};
}
INLINE vector splat(float value) { return _mm256_set1_ps(value); }
INLINE vector load(const float *from) { return _mm256_loadu_ps(from); }
INLINE vector load_part(const float *from, part lanes) {
    if (__builtin_constant_p(lanes.count) && lanes.count == LANES) return load(from);
    return _mm256_maskload_ps(from, lanes.mask);
}
INLINE void store(float *to, vector value) { _mm256_storeu_ps(to, value); }
INLINE void store_part(float *to, vector value, part lanes) { /* a masked store is very slow on AMD's cores */
    if (lanes.count == LANES) store(to, value);
    else if (lanes.count == LANES / 2) _mm_storeu_ps(to, _mm256_castps256_ps128(value));
    else _mm256_maskstore_ps(to, lanes.mask, value);
}
INLINE vector add_product(vector sum, vector a, vector b) { return _mm256_fmadd_ps(a, b, sum); }
INLINE vector if_positive(vector test, vector value) {
    return _mm256_and_ps(_mm256_cmp_ps(test, splat(0), _CMP_GT_OQ), value);
}
INLINE void store_sums(float *to, vector a, vector b, vector c, vector d) {
    vector all = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
    _mm_storeu_ps(to, _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1));
}

#elif VECTORS && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2) /* Helium with floats */
#include <arm_mve.h>
enum { LANES = 4, DOT_ROWS = 1, OUTER_ROWS = 2, OUTER_VECTORS = 2 };
typedef float32x4_t vector;
typedef mve_pred16_t part;
INLINE part first(int lanes) { return vctp32q((uint32_t)lanes); }
INLINE vector splat(float value) { return vdupq_n_f32(value); }
INLINE vector load(const float *from) { return vldrwq_f32(from); }
INLINE vector load_part(const float *from, part lanes) { return vldrwq_z_f32(from, lanes); }
INLINE void store(float *to, vector value) { vstrwq_f32(to, value); }
INLINE void store_part(float *to, vector value, part lanes) { vstrwq_p_f32(to, value, lanes); }
INLINE vector add_product(vector sum, vector a, vector b) { return vfmaq_f32(sum, a, b); }
INLINE vector if_positive(vector test, vector value) { return vpselq_f32(value, splat(0), vcmpgtq_n_f32(test, 0)); }
#define SUM_BY_LANE

#elif VECTORS && (defined(__SSE2__) || defined(__aarch64__))
enum { LANES = 4, DOT_ROWS = 3, OUTER_ROWS = 4, OUTER_VECTORS = 3 };
typedef float vector __attribute__((vector_size(16)));
typedef int part;
INLINE part first(int lanes) { return lanes; }
INLINE vector splat(float value) { return (vector){value, value, value, value}; }
INLINE vector load(const float *from) { return (vector){from[0], from[1], from[2], from[3]}; }
INLINE vector load_part(const float *from, part lanes) {
    return lanes == LANES ? load(from) : (vector){from[0], lanes > 1 ? from[1] : 0, lanes > 2 ? from[2] : 0, 0};
}
INLINE void store(float *to, vector value) { memcpy(to, &value, sizeof value); }
INLINE void store_part(float *to, vector value, part lanes) {
    UNROLLED for (int lane = 0; lane < LANES; lane++) if (lane < lanes) to[lane] = value[lane];
}
#ifdef __aarch64__ /* -std=c99 would not fuse it */
#include <arm_neon.h>
INLINE vector add_product(vector sum, vector a, vector b) {
    return (vector)vfmaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}
#else
INLINE vector add_product(vector sum, vector a, vector b) { return sum + a * b; }
#endif
INLINE vector if_positive(vector test, vector value) {
    __typeof__(test > test) open = test > splat(0);
    return (vector)((__typeof__(open))value & open);
}
#define SUM_BY_LANE

#else
enum { LANES = 1, DOT_ROWS = 4, OUTER_ROWS = 4, OUTER_VECTORS = 4 };
typedef float vector;
typedef int part;
INLINE part first(int lanes) { return lanes; }
INLINE vector splat(float value) { return value; }
INLINE vector load(const float *from) { return *from; }
INLINE vector load_part(const float *from, part lanes) { return (void)lanes, *from; }
INLINE void store(float *to, vector value) { *to = value; }
INLINE void store_part(float *to, vector value, part lanes) { (void)lanes, *to = value; }
#if defined(__ARM_FEATURE_FMA) || defined(__riscv_flen) || (defined(__XTENSA__) && defined(__FP_FAST_FMAF))
#define HAS_FUSED_MULTIPLY_ADD
#endif
#if defined(HAS_FUSED_MULTIPLY_ADD) && defined(__GNUC__) && !defined(EDGECL_PLAIN) /* -std=c99 would not fuse it */
INLINE vector add_product(vector sum, vector a, vector b) { return __builtin_fmaf(a, b, sum); }
#else
INLINE vector add_product(vector sum, vector a, vector b) { return sum + a * b; }
#endif
INLINE vector if_positive(vector test, vector value) { return test > 0 ? value : 0; }
INLINE void store_sums(float *to, vector a, vector b, vector c, vector d) {
    to[0] = a, to[1] = b, to[2] = c, to[3] = d;
}
#endif

#ifdef SUM_BY_LANE
INLINE float sum_of(vector lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }
INLINE void store_sums(float *to, vector a, vector b, vector c, vector d) {
    to[0] = sum_of(a), to[1] = sum_of(b), to[2] = sum_of(c), to[3] = sum_of(d);
}
#endif

/* For a value that several products share. On x86, GCC would otherwise load it again for each. */
INLINE vector held(vector value) {
#if VECTORS && defined(__AVX2__) && defined(__FMA__)
    __asm__("" : "+v"(value));
#endif
    return value;
}

/* Of a vector that starts `left` values before the end. */
INLINE part up_to(int left) { return first(left < LANES ? left : LANES); }

/* Calls `tile` with a constant, so that each size is compiled with its loops unrolled. */
#define WITH_CONSTANT(count, most, tile) \
    switch (count) { \
    case 1: tile(1); break; \
    case 2: if (most >= 2) tile(2); break; \
    case 3: if (most >= 3) tile(3); break; \
    case 4: if (most >= 4) tile(4); break; \
    case 5: if (most >= 5) tile(5); break; \
    default: if (most >= 6) tile(6); break; \
    }
enum { MOST_ROWS = 6, MOST_VECTORS = 6 };

/* The size of the next tile, so that the last is not left with one row. */
static inline int even_share(int left, int most) {
    return left >= 2 * most ? most : left > most ? (left + 1) / 2 : left;
}

#endif
