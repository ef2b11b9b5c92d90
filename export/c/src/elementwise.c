/* ReLU, sums, and the moves of weights. */
#include "kernels.h"
#include "vector.h"

/* y = formula(u, v) for the vectors u of `a` and v of `b`, within `own`. */
#define MAP(a, b, formula) \
    int i = own.from; \
    for (; i + LANES <= own.to; i += LANES) { \
        vector u = load(a + i), v = load(b + i); \
        store(y + i, formula); \
    } \
    if (i < own.to) { \
        part lanes = first(own.to - i); \
        vector u = load_part(a + i, lanes), v = load_part(b + i, lanes); \
        store_part(y + i, formula, lanes); \
    }

/* Calls `kernel` with each thread's range of `count` values, and the other arguments. */
#define SHARED(kernel, ...) \
    const int shares = ecl_shares((int64_t)count * ECL_VALUE_MACS, count / LANES); \
    ECL_FOR_EACH_SHARE(share, shares, kernel(ecl_share(count, LANES, share, shares), __VA_ARGS__))

static void clear(ecl_range own, float *y) { memset(y + own.from, 0, (size_t)(own.to - own.from) * sizeof(float)); }

static void gate(ecl_range own, const float *test, const float *x, float *y) { MAP(test, x, if_positive(u, v)) }

static void blend(ecl_range own, float a_factor, const float *a, float b_factor, const float *b, float *y) {
    MAP(a, b, add_product(splat(a_factor) * u, splat(b_factor), v))
}

static void approach(ecl_range own, float rate, const float *goal, float *y) {
    MAP(goal, y, add_product(v, splat(rate), u - v))
}

void ecl_clear(int count, float *y) { SHARED(clear, y); }

void ecl_gate(int count, const float *test, const float *x, float *y) { SHARED(gate, test, x, y); }

void ecl_blend(int count, float a_factor, const float *a, float b_factor, const float *b, float *y) {
    SHARED(blend, a_factor, a, b_factor, b, y);
}

void ecl_approach(int count, float rate, const float *goal, float *y) { SHARED(approach, rate, goal, y); }
