/* ReLU, sums, and the moves of weights. */
#include "kernels.h"
#include "vector.h"

/* y = formula(u, v) for the vectors u of `a` and v of `b`. */
#define MAP(a, b, formula) \
    int i = 0; \
    for (; i + LANES <= count; i += LANES) { \
        vector u = load(a + i), v = load(b + i); \
        store(y + i, formula); \
    } \
    if (i < count) { \
        part lanes = first(count - i); \
        vector u = load_part(a + i, lanes), v = load_part(b + i, lanes); \
        store_part(y + i, formula, lanes); \
    }

void ecl_gate(int count, const float *test, const float *x, float *y) { MAP(test, x, if_positive(u, v)) }

void ecl_blend(int count, float a_factor, const float *a, float b_factor, const float *b, float *y) {
    MAP(a, b, add_product(splat(a_factor) * u, splat(b_factor), v))
}

void ecl_approach(int count, float rate, const float *goal, float *y) {
    MAP(goal, y, add_product(v, splat(rate), u - v))
}
