/* A product of small matrices, in tiles of sums that stay in registers. Each sum runs in the order of its terms. */
#include "kernels.h"
#include "vector.h"

#ifdef LARGE_CORE

INLINE void multiply_tile(const int rows, const int vectors, const ecl_product *p, int row, int column) {
    vector sums[MOST_ROWS][MOST_VECTORS], run[MOST_VECTORS];
    const ptrdiff_t a_row = p->a_row, a_column = p->a_column, b_row = p->b_row, c_row = p->c_row;
    const float *a = p->a + row * a_row, *b = p->b + column;
    float *c = p->c + row * c_row + column;
    const bool continues = p->continues;
    /* Without `held`, Clang makes these two loops and the last two a memcpy, and keeps the sums on the stack. */
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = continues ? held(load(c + r * c_row + v * LANES)) : splat(0);
    for (int left = p->depth; left > 0; left--, a += a_column, b += b_row) {
        UNROLLED for (int v = 0; v < vectors; v++) run[v] = held(load(b + v * LANES));
        UNROLLED for (int r = 0; r < rows; r++) {
            vector factor = splat(a[r * a_row]);
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = add_product(sums[r][v], factor, run[v]);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) store(c + r * c_row + v * LANES, held(sums[r][v]));
}

INLINE void multiply_columns(const int vectors, const ecl_product *p, int column) {
    const int most = ECL_LESSER(MOST_ROWS, OUTER_ROWS * OUTER_VECTORS / vectors);
    for (int row = 0, rows; row < p->rows; row += rows) {
        rows = even_share(p->rows - row, most);
#define TILE(size) multiply_tile(size, vectors, p, row, column)
        WITH_CONSTANT(rows, most, TILE)
#undef TILE
    }
}

void ecl_multiply(const ecl_product *p) {
    for (int column = 0, vectors; column < p->columns; column += vectors * LANES) {
        vectors = even_share((p->columns - column) / LANES, OUTER_VECTORS);
#define TILE(size) multiply_columns(size, p, column)
        WITH_CONSTANT(vectors, OUTER_VECTORS, TILE)
#undef TILE
    }
}

typedef float four __attribute__((vector_size(16)));

INLINE void transpose_four(const float *from, ptrdiff_t from_step, float *to, ptrdiff_t to_step) {
    four rows[4], pairs[4];
    UNROLLED for (int i = 0; i < 4; i++) memcpy(rows + i, from + i * from_step, sizeof(four));
    UNROLLED for (int turn = 0; turn < 2; turn++) { /* interleaving twice transposes */
        UNROLLED for (int i = 0; i < 2; i++) {
            pairs[2 * i] = (four){rows[i][0], rows[i + 2][0], rows[i][1], rows[i + 2][1]};
            pairs[2 * i + 1] = (four){rows[i][2], rows[i + 2][2], rows[i][3], rows[i + 2][3]};
        }
        UNROLLED for (int i = 0; i < 4; i++) rows[i] = pairs[i];
    }
    UNROLLED for (int i = 0; i < 4; i++) memcpy(to + i * to_step, rows + i, sizeof(four));
}

void ecl_transpose(int rows, int columns, const float *from, ptrdiff_t from_step, float *to, ptrdiff_t to_step) {
    const int whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
    for (int row = 0; row < whole_rows; row += 4)
        for (int column = 0; column < whole_columns; column += 4)
            transpose_four(from + row * from_step + column, from_step, to + column * to_step + row, to_step);
    for (int row = 0; row < rows; row++)
        for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            to[column * to_step + row] = from[row * from_step + column];
}

#endif
