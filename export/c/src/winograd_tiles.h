/* The transforms of Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), on a vector of channels at a time.
 *
 * A tile of 4x4 outputs is  At [(G g Gt) * (Bt d B)] A  for its 6x6 inputs d and the 3x3 weights g, where * works
 * point by point. The gradient of g is  Gt [(A dy At) * (Bt d B)] G. The matrices evaluate polynomials at 0, +-NEAR,
 * +-FAR and infinity; these round less than the usual 1 and 2.
 */
#ifndef ECL_WINOGRAD_TILES_H
#define ECL_WINOGRAD_TILES_H

#include "kernels.h"
#include "vector.h"

enum { KERNEL = 3, TILE = 4, SIDE = 6, POINTS = SIDE * SIDE };

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
/* What G divides each row by, as factors. */
#define AT_ZERO (1 / (NEAR2 * FAR2))
#define AT_NEAR (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define AT_FAR (1 / (2 * FAR2 * (FAR2 - NEAR2)))

INLINE vector plus(vector a, float factor, vector b) { return add_product(a, splat(factor), b); }

INLINE void plus_and_minus(vector even, float factor, vector odd, vector *pair) {
    pair[0] = plus(even, factor, odd), pair[1] = plus(even, -factor, odd);
}

/* `size` values become SIDE points: inputs by Bt, a tile's gradient by A, or weights by G. */
INLINE void line_to_points(const int size, const vector *v, vector *p) {
    if (size == SIDE) {
        p[0] = plus(plus(v[4], -(NEAR2 + FAR2), v[2]), NEAR2 * FAR2, v[0]);
        plus_and_minus(plus(v[4], -FAR2, v[2]), NEAR, plus(v[3], -FAR2, v[1]), p + 1);
        plus_and_minus(plus(v[4], -NEAR2, v[2]), FAR, plus(v[3], -NEAR2, v[1]), p + 3);
        p[5] = plus(plus(v[5], -(NEAR2 + FAR2), v[3]), NEAR2 * FAR2, v[1]);
    } else if (size == TILE) {
        p[0] = v[0];
        plus_and_minus(plus(v[0], NEAR2, v[2]), NEAR, plus(v[1], NEAR2, v[3]), p + 1);
        plus_and_minus(plus(v[0], FAR2, v[2]), FAR, plus(v[1], FAR2, v[3]), p + 3);
        p[5] = v[3];
    } else {
        p[0] = splat(AT_ZERO) * v[0];
        plus_and_minus(splat(AT_NEAR) * plus(v[0], NEAR2, v[2]), AT_NEAR * NEAR, v[1], p + 1);
        plus_and_minus(splat(AT_FAR) * plus(v[0], FAR2, v[2]), AT_FAR * FAR, v[1], p + 3);
        p[5] = v[2];
    }
}

/* SIDE points become `size` values: a tile by At, or the weights' gradient by Gt. */
INLINE void line_from_points(const int size, const vector *p, vector *v) {
    const vector near_sum = p[1] + p[2], near_gap = p[1] - p[2], far_sum = p[3] + p[4], far_gap = p[3] - p[4];
    if (size == TILE) {
        v[0] = p[0] + near_sum + far_sum;
        v[1] = plus(splat(NEAR) * near_gap, FAR, far_gap);
        v[2] = plus(splat(NEAR2) * near_sum, FAR2, far_sum);
        v[3] = plus(plus(p[5], NEAR2 * NEAR, near_gap), FAR2 * FAR, far_gap);
    } else {
        v[0] = plus(plus(splat(AT_ZERO) * p[0], AT_NEAR, near_sum), AT_FAR, far_sum);
        v[1] = plus(splat(AT_NEAR * NEAR) * near_gap, AT_FAR * FAR, far_gap);
        v[2] = plus(plus(p[5], AT_NEAR * NEAR2, near_sum), AT_FAR * FAR2, far_sum);
    }
}

/* A square of pixels in a tensor. Only `rows` and `columns` of it exist; the rest is zero. */
typedef struct {
    ptrdiff_t corner, row_step, column_step; /* in floats; the corner may lie outside */
    ecl_range rows, columns;
    int channels;
} window;

INLINE bool has(ecl_range range, int place) { return place >= range.from && place < range.to; }

/* Writes POINTS rows of channels, `step` apart and filled up to whole vectors with zeros. */
INLINE void to_points(const int size, const float *tensor, window at, float *points, ptrdiff_t step) {
    vector v[SIDE], p[SIDE];
    for (int column = 0; column < size; column++) {
        const ecl_range rows = has(at.columns, column) ? at.rows : (ecl_range){0, 0};
        for (int c = 0; c < at.channels; c += LANES) {
            const part lanes = up_to(at.channels - c);
            const ptrdiff_t top = at.corner + column * at.column_step + c;
            UNROLLED for (int i = 0; i < size; i++)
                v[i] = has(rows, i) ? load_part(tensor + (top + i * at.row_step), lanes) : splat(0);
            line_to_points(size, v, p);
            UNROLLED for (int i = 0; i < SIDE; i++) store(points + (i * SIDE + column) * step + c, p[i]);
        }
    }
    for (int row = 0; row < SIDE; row++, points += SIDE * step)
        for (int c = 0; c < at.channels; c += LANES) {
            UNROLLED for (int i = 0; i < size; i++) v[i] = load(points + i * step + c);
            line_to_points(size, v, p);
            UNROLLED for (int i = 0; i < SIDE; i++) store(points + i * step + c, p[i]);
        }
}

/* Spoils `points`. A tile replaces what the window held; `scale` times a weights' gradient is added to it. */
INLINE void from_points(const int size, float *points, ptrdiff_t step, float scale, float *tensor, window at) {
    vector v[SIDE], p[SIDE];
    for (int column = 0; column < SIDE; column++)
        for (int c = 0; c < at.channels; c += LANES) {
            UNROLLED for (int i = 0; i < SIDE; i++) p[i] = load(points + (i * SIDE + column) * step + c);
            line_from_points(size, p, v);
            UNROLLED for (int i = 0; i < size; i++) store(points + (i * SIDE + column) * step + c, v[i]);
        }
    for (int row = 0; row < at.rows.to; row++, points += SIDE * step)
        for (int c = 0; c < at.channels; c += LANES) {
            const part lanes = up_to(at.channels - c);
            UNROLLED for (int i = 0; i < SIDE; i++) p[i] = load(points + i * step + c);
            line_from_points(size, p, v);
            UNROLLED for (int i = 0; i < size; i++) {
                if (i >= at.columns.to) break;
                float *to = tensor + at.corner + row * at.row_step + i * at.column_step + c;
                store_part(to, size == TILE ? v[i] : plus(load_part(to, lanes), scale, v[i]), lanes);
            }
        }
}

#endif
