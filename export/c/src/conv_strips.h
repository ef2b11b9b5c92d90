/* For conv.c: which of a kernel's taps fall inside the image, and the order in which a row's pixels go into tiles. */
#ifndef ECL_CONV_STRIPS_H
#define ECL_CONV_STRIPS_H

#include "kernels.h"
#include "numbers.h"
#include "vector.h"

/* The kernel's rows or columns that fall inside the image, for one output row or column. */
static ecl_range taps(const ecl_layer *layer, int place, int side) {
    int start = place * layer->stride - layer->kernel / 2;
    return (ecl_range){ECL_GREATER(0, -start), ECL_LESSER(layer->kernel, side - start)};
}

/* Output columns that share their taps: those inside, or one at an edge. */
typedef struct {
    ecl_range columns;
    int length;       /* taps times channels */
    int input, weight; /* where the first column's run starts, in an input row and in a kernel row */
} strip;

static strip strip_at(const ecl_layer *layer, int column) {
    ecl_range own = taps(layer, column, layer->input.width);
    int end = column + 1, channels = layer->input.channels;
    for (; end < layer->output.width; end++) {
        ecl_range next = taps(layer, end, layer->input.width);
        if (next.from != own.from || next.to != own.to) break;
    }
    int start = column * layer->stride - layer->kernel / 2 + own.from;
    return (strip){{column, end}, (own.to - own.from) * channels, start * channels, own.from * channels};
}

/* Goes through a strip's pixels image by image, so that a tile's runs seldom overlap. */
typedef struct {
    int column, image, left;
} walk;

static walk walk_of(strip run, int n) { return (walk){0, 0, n * (run.columns.to - run.columns.from)}; }

/* The next tile's pixels, as offsets in an input row and in an output row. Gives their number. */
INLINE int next_pixels(const ecl_layer *layer, int n, const strip *run, walk *at, int most, int *input, int *output) {
    int count = even_share(at->left, most);
    for (int i = 0; i < count; i++) {
        input[i] = (at->image * layer->input.width + at->column * layer->stride) * layer->input.channels + run->input;
        output[i] = (at->image * layer->output.width + run->columns.from + at->column) * layer->output.channels;
        if (++at->image == n) at->image = 0, at->column++;
    }
    at->left -= count;
    return count;
}

#endif
