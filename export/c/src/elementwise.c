/* ReLU, sums, and the moves of weights. */
#include "kernels.h"
#include "vector.h"

typedef struct {
    const float *a, *b;
    float *y, a_factor, b_factor;
} operands;

/* Defines the task y = formula(u, v), for the vectors u of `a` and v of `b`. */
#define MAP(name, formula) \
    static void name(const void *job, ecl_range own) { \
        const operands of = *(const operands *)job; \
        int i = own.from; \
        for (; i + LANES <= own.to; i += LANES) { \
            vector u = load(of.a + i), v = load(of.b + i); \
            store(of.y + i, formula); \
        } \
        if (i < own.to) { \
            part lanes = first(own.to - i); \
            vector u = load_part(of.a + i, lanes), v = load_part(of.b + i, lanes); \
            store_part(of.y + i, formula, lanes); \
        } \
    }

MAP(gate, if_positive(u, v))
MAP(blend, add_product(splat(of.a_factor) * u, splat(of.b_factor), v))
MAP(approach, add_product(v, splat(of.a_factor), u - v))

static void clear(const void *job, ecl_range own) {
    memset(((const operands *)job)->y + own.from, 0, (size_t)(own.to - own.from) * sizeof(float));
}

INLINE void map(ecl_task *task, int count, operands of, ecl_slice *slice) {
    if (slice) ecl_in_pieces(slice, task, &of, count, LANES, 1);
    else ecl_split(task, &of, count, LANES, ecl_shares((int64_t)count * ECL_VALUE_MACS, count / LANES));
}

void ecl_clear(int count, float *y, ecl_slice *slice) { map(clear, count, (operands){NULL, NULL, y, 0, 0}, slice); }

void ecl_gate(int count, const float *test, const float *x, float *y, ecl_slice *slice) {
    map(gate, count, (operands){test, x, y, 0, 0}, slice);
}

void ecl_blend(int count, float a_factor, const float *a, float b_factor, const float *b, float *y, ecl_slice *slice) {
    map(blend, count, (operands){a, b, y, a_factor, b_factor}, slice);
}

void ecl_approach(int count, float rate, const float *goal, float *y, ecl_slice *slice) {
    map(approach, count, (operands){goal, y, y, rate, 0}, slice);
}
