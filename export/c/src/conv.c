/* Convolutions as tiles of sums that stay in registers.
 *
 * Nothing is padded, copied or transposed. A kernel row's (column, channel) pairs lie together in the weights
 * and in the input alike, so they are one run of k x C values: 60 of 64 lanes for 20 channels, where a vector
 * of channels would fill 20 of 32. At the image's edges the run is just shorter.
 *
 * For a slice, a tile is a piece, and a row is a section.
 */
#include "kernels.h"

#ifndef EDGECL_PLAIN

#include "conv_strips.h"

enum { DOT_COLUMNS = 4, BLOCK_PIXELS = 256 /* whose gradient and input stay in the cache */ };

/* Where there is a cache, long runs are cut into spans, and all pixels use one span's weights before the next's. */
#ifdef LARGE_CORE
enum { SPAN = 2 * OUTER_VECTORS * LANES, DOT_SPAN = 8 };
#define SPAN_OF(left, most) ((left) < 2 * (most) ? (left) : (most))
#else
#define SPAN_OF(left, most) (left)
#endif

/* The arguments of one of the three kernels. Each uses some, and adds to `result` or writes it. */
typedef struct {
    const ecl_layer *layer;
    int n;
    ecl_range rows; /* of the output */
    const float *x, *weights, *dy;
    float *result, scale;
    ecl_slice *slice;
} operands;

static int shares_for(const operands *of, int pieces) {
    const ecl_layer *layer = of->layer;
    if (of->slice) return 1;
    const int64_t pixels = (int64_t)(of->rows.to - of->rows.from) * of->n * layer->output.width;
    return ecl_shares(pixels * layer->output.channels * layer->kernel * layer->kernel * layer->input.channels, pieces);
}

/* y[row][column] is the sum over `runs` of the dot product of x[row] and weights[column]. */
typedef struct {
    const float *x, *weights;
    float *y;
    int x_at[MOST_ROWS], y_at[MOST_ROWS];
    int columns, column_step, runs, length, x_step, weight_step;
} dots;

INLINE void dot_tile(const int rows, const dots *d, int column) {
    vector sums[MOST_ROWS][DOT_COLUMNS], value[MOST_ROWS];
    const float *x[MOST_ROWS], *weights[DOT_COLUMNS];
    int whole = d->length - d->length % LANES;
    UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = d->x + d->x_at[r];
        UNROLLED for (int c = 0; c < DOT_COLUMNS; c++) sums[r][c] = splat(0);
    }
    /* Past the last column, that one is worked out again and not stored. */
    UNROLLED for (int c = 0; c < DOT_COLUMNS; c++)
        weights[c] = d->weights + ECL_LESSER(column + c, d->columns - 1) * d->column_step;
    for (int run = d->runs;;) {
        for (int left = whole / LANES; left > 0; left--) {
            UNROLLED for (int r = 0; r < rows; r++) value[r] = held(load(x[r])), x[r] += LANES;
            UNROLLED for (int c = 0; c < DOT_COLUMNS; c++) {
                vector w = held(load(weights[c]));
                weights[c] += LANES;
                UNROLLED for (int r = 0; r < rows; r++) sums[r][c] = add_product(sums[r][c], value[r], w);
            }
        }
        if (whole < d->length) {
            part tail = first(d->length - whole);
            UNROLLED for (int r = 0; r < rows; r++) value[r] = load_part(x[r], tail);
            UNROLLED for (int c = 0; c < DOT_COLUMNS; c++) {
                vector w = load_part(weights[c], tail);
                UNROLLED for (int r = 0; r < rows; r++) sums[r][c] = add_product(sums[r][c], value[r], w);
            }
        }
        if (!--run) break;
        UNROLLED for (int r = 0; r < rows; r++) x[r] += d->x_step - whole;
        UNROLLED for (int c = 0; c < DOT_COLUMNS; c++) weights[c] += d->weight_step - whole;
    }
    if (column + DOT_COLUMNS <= d->columns) {
        UNROLLED for (int r = 0; r < rows; r++)
            store_sums(d->y + d->y_at[r] + column, sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
        return;
    }
    float last[MOST_ROWS][DOT_COLUMNS];
    UNROLLED for (int r = 0; r < rows; r++) store_sums(last[r], sums[r][0], sums[r][1], sums[r][2], sums[r][3]);
    for (int r = 0; r < rows; r++)
        for (int c = 0; c < d->columns - column; c++) d->y[d->y_at[r] + column + c] = last[r][c];
}

NOINLINE void dot_rows(int rows, const dots *d) {
#define TILE(size) for (int column = 0; column < d->columns; column += DOT_COLUMNS) dot_tile(size, d, column)
    WITH_CONSTANT(rows, DOT_ROWS, TILE)
#undef TILE
}

static void dot_outputs(
    const ecl_layer *layer, int n, ecl_range rows, ecl_range outputs, const float *x, const float *weights, float *y,
    ecl_slice *slice) {
    dots d;
    d.columns = outputs.to - outputs.from;
    d.x_step = n * layer->input.width * layer->input.channels;
    d.weight_step = layer->kernel * layer->input.channels;
    d.column_step = layer->kernel * d.weight_step;
    for (int row = rows.from; row < rows.to; row++) {
        if (!ECL_OPENS(slice, ECL_SECTION)) continue;
        ecl_range down = taps(layer, row, layer->input.height);
        d.x = x + (row * layer->stride - layer->kernel / 2 + down.from) * d.x_step;
        d.y = y + (row - rows.from) * n * layer->output.width * layer->output.channels + outputs.from;
        d.runs = down.to - down.from;
        for (int column = 0; column < layer->output.width;) {
            strip run = strip_at(layer, column);
            d.weights = weights + outputs.from * d.column_step + down.from * d.weight_step + run.weight;
            d.length = run.length;
            for (walk at = walk_of(run, n); at.left;) {
                const int count = next_pixels(layer, n, &run, &at, DOT_ROWS, d.x_at, d.y_at);
                if (ECL_DUE(slice, count * d.columns * d.runs * d.length)) dot_rows(count, &d);
            }
            column = run.columns.to;
        }
    }
}

static void conv_by_dots(const void *job, ecl_range outputs) {
    const operands *of = job;
    for (int from = outputs.from, span; from < outputs.to; from += span) {
        span = SPAN_OF(outputs.to - from, DOT_SPAN);
        const ecl_range own = {from, from + span};
        dot_outputs(of->layer, of->n, of->rows, own, of->x, of->weights, of->result, of->slice);
    }
}

/* sum[row][...] gains `scale` times the sum, over two nested loops, of one dy[row] times a run of `values`. */
typedef struct {
    int count, dy_step, value_step;
} loop;

typedef struct {
    const float *dy, *values;
    float *sum, scale;
    int dy_at[MOST_ROWS], sum_at[MOST_ROWS];
    loop outer, inner;
} products;

/* `of_weights` says that a tile's dy lie side by side. Otherwise each one's next lies beside it. */
INLINE void outer_tile(const int of_weights, const int rows, const int vectors, const products *p, int at, part tail) {
    vector sums[MOST_ROWS][MOST_VECTORS], run[MOST_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    const ptrdiff_t dy_step = p->inner.dy_step, value_step = p->inner.value_step;
    for (int turn = 0; turn < p->outer.count; turn++) {
        const float *dy[MOST_ROWS], *values = p->values + turn * p->outer.value_step + at;
        const float *side_by_side = p->dy + turn * p->outer.dy_step; /* one pointer is quicker on a small core */
        UNROLLED for (int r = 0; r < rows; r++) dy[r] = side_by_side + (of_weights ? 0 : p->dy_at[r]);
        for (ptrdiff_t k = 0, count = p->inner.count; k < count; k++, side_by_side += dy_step) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                const float *from = values + k * value_step + v * LANES;
                run[v] = held(v < vectors - 1 ? load(from) : load_part(from, tail));
            }
            UNROLLED for (int r = 0; r < rows; r++) {
                vector factor = splat(of_weights ? side_by_side[r] : dy[r][k]);
                UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = add_product(sums[r][v], factor, run[v]);
            }
        }
    }
    vector scale = splat(p->scale);
    UNROLLED for (int r = 0; r < rows; r++) {
        float *sum = p->sum + p->sum_at[r] + at;
        UNROLLED for (int v = 0; v < vectors - 1; v++, sum += LANES)
            store(sum, add_product(load(sum), scale, sums[r][v]));
        store_part(sum, add_product(load_part(sum, tail), scale, sums[r][vectors - 1]), tail);
    }
}

INLINE void outer_rows(const int of_weights, const int rows, const products *p, int length) {
    for (int at = 0; at < length;) {
        int vectors = even_share((length - at + LANES - 1) / LANES, OUTER_VECTORS);
        part tail = up_to(length - at - (vectors - 1) * LANES);
#define TILE(size) outer_tile(of_weights, rows, size, p, at, tail)
#ifdef LARGE_CORE /* without a mask, which takes a register or a branch */
#define WHOLE_TILE(size) outer_tile(of_weights, rows, size, p, at, first(LANES))
        if (at + vectors * LANES <= length) WITH_CONSTANT(vectors, OUTER_VECTORS, WHOLE_TILE)
        else
#endif
        WITH_CONSTANT(vectors, OUTER_VECTORS, TILE)
#undef TILE
        at += vectors * LANES;
    }
}

NOINLINE void input_rows(int rows, const products *p, int length) {
#define TILE(size) outer_rows(0, size, p, length)
    WITH_CONSTANT(rows, OUTER_ROWS, TILE)
#undef TILE
}

NOINLINE void weight_rows(int rows, const products *p, int length) {
#define TILE(size) outer_rows(1, size, p, length)
    WITH_CONSTANT(rows, OUTER_ROWS, TILE)
#undef TILE
}

#define TILE_MACS(rows, p, length) ((rows) * (p).outer.count * (p).inner.count * (length))

static int spare_row(const ecl_layer *layer) { return (layer->output.channels + 15) / 16 * 16; }

/* Adding up a wide vector's lanes takes longer than a short dot product. With the outputs in the lanes there is
 * nothing to add up, and that pays if enough pixels share the work of transposing. */
const float *ecl_transposed(const ecl_layer *layer, int n, const float *weights, float *spare, ecl_slice *slice) {
    const int patch = layer->kernel * layer->kernel * layer->input.channels, step = spare_row(layer);
    if (LANES == 1 || !spare || n * layer->output.height * layer->output.width < 4 * layer->input.channels) return NULL;
#ifdef LARGE_CORE
    if (ECL_DUE(slice, patch * step)) ecl_transpose(layer->output.channels, patch, weights, patch, spare, step);
#else
    if (!ECL_OPENS(slice, ECL_SECTION)) return spare;
    for (int at = 0; at < patch; at++) {
        if (!ECL_DUE(slice, step * ECL_VALUE_MACS)) continue;
        for (int output = 0; output < layer->output.channels; output++)
            spare[at * step + output] = weights[output * patch + at];
    }
#endif
    return spare;
}

/* With transposed weights. `own` counts from the first of the rows. */
static void conv_by_products(const void *job, ecl_range own) {
    const operands *of = job;
    const ecl_layer *layer = of->layer;
    const int n = of->n, start = of->rows.from;
    const int x_row = n * layer->input.width * layer->input.channels, step = spare_row(layer);
    const int outputs = layer->output.channels, weight_row = layer->kernel * layer->input.channels;
    ecl_slice *const slice = of->slice;
    products p;
    p.scale = 1;
    for (int row = start + own.from; row < start + own.to; row++) {
        const int y_row = n * layer->output.width * outputs;
        float *sums = of->result + (row - start) * y_row;
        if (!ECL_OPENS(slice, ECL_SECTION)) continue;
        if (ECL_DUE(slice, y_row)) memset(sums, 0, (size_t)y_row * sizeof(float));
        ecl_range down = taps(layer, row, layer->input.height);
        p.outer = (loop){down.to - down.from, x_row, weight_row * step};
        p.dy = of->x + (row * layer->stride - layer->kernel / 2 + down.from) * x_row;
        for (int column = 0; column < layer->output.width;) {
            strip run = strip_at(layer, column);
            p.inner = (loop){run.length, 1, step};
            for (int from = 0, span; from < outputs; from += span) {
                span = SPAN_OF(outputs - from, SPAN);
                p.values = of->weights + (down.from * weight_row + run.weight) * step + from;
                p.sum = sums + from;
                for (walk at = walk_of(run, n); at.left;) {
                    const int count = next_pixels(layer, n, &run, &at, OUTER_ROWS, p.dy_at, p.sum_at);
                    if (ECL_DUE(slice, TILE_MACS(count, p, span))) input_rows(count, &p, span);
                }
            }
            column = run.columns.to;
        }
    }
}

void ecl_conv(
    const ecl_layer *layer, int n, ecl_range rows, const float *x, const float *weights, const float *transposed,
    float *y, ecl_slice *slice) {
    const bool by_products = LANES > 1 && transposed;
    const operands of = {layer, n, rows, x, by_products ? transposed : weights, NULL, y, 1, slice};
    const int count = rows.to - rows.from, outputs = layer->output.channels;
    if (by_products) ecl_split(conv_by_products, &of, count, 1, shares_for(&of, count));
    else ecl_split(conv_by_dots, &of, outputs, DOT_COLUMNS, shares_for(&of, outputs / DOT_COLUMNS));
}

/* The input's rows that these of the output read. */
static ecl_range rows_read(const ecl_layer *layer, ecl_range rows) {
    const int top = rows.from * layer->stride - layer->kernel / 2;
    const int bottom = (rows.to - 1) * layer->stride + layer->kernel / 2;
    return (ecl_range){ECL_GREATER(0, top), ECL_LESSER(layer->input.height, bottom + 1)};
}

/* `own` counts from the first of the rows that were read. */
static void add_input_rows(const void *job, ecl_range own) {
    const operands *of = job;
    const ecl_layer *layer = of->layer;
    const ecl_range rows = of->rows;
    const int n = of->n, start = rows_read(layer, rows).from;
    int kernel = layer->kernel, stride = layer->stride, weight_row = kernel * layer->input.channels;
    int dy_row = n * layer->output.width * layer->output.channels;
    ecl_slice *const slice = of->slice;
    products p;
    p.scale = layer->gain;
    p.inner = (loop){layer->output.channels, 1, kernel * weight_row};
    for (int row = start + own.from; row < start + own.to; row++) {
        /* The last output row that read this one did so with its highest tap. */
        int last = ECL_LESSER(rows.to - 1, (row + kernel / 2) / stride), tap = row + kernel / 2 - last * stride;
        if (tap >= kernel || !ECL_OPENS(slice, ECL_SECTION)) continue;
        int readers = ECL_LESSER(last - rows.from, (kernel - 1 - tap) / stride) + 1;
        p.outer = (loop){readers, -dy_row, stride * weight_row};
        p.dy = of->dy + (last - rows.from) * dy_row;
        for (int column = 0; column < layer->output.width;) {
            strip run = strip_at(layer, column);
            for (int from = 0, span; from < run.length; from += span) {
                span = SPAN_OF(run.length - from, SPAN);
                p.values = of->weights + tap * weight_row + run.weight + from;
                p.sum = of->result + row * n * layer->input.width * layer->input.channels + from;
                for (walk at = walk_of(run, n); at.left;) {
                    const int count = next_pixels(layer, n, &run, &at, OUTER_ROWS, p.sum_at, p.dy_at);
                    if (ECL_DUE(slice, TILE_MACS(count, p, span))) input_rows(count, &p, span);
                }
            }
            column = run.columns.to;
        }
    }
}

void ecl_conv_add_input_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *weights, float *dx,
    ecl_slice *slice) {
    const operands of = {layer, n, rows, NULL, weights, dy, dx, 1, slice};
    const ecl_range read = rows_read(layer, rows);
    ecl_split(add_input_rows, &of, read.to - read.from, 1, shares_for(&of, read.to - read.from));
}

/* For one kernel row, over `lines`: rows of single images, which follow one another in dy and in x. */
static void add_tap_gradient(
    const ecl_layer *layer, int lines, ecl_range own, const float *dy, const float *x, float scale, float *sum,
    ecl_slice *slice) {
    int inputs = layer->input.channels, outputs = layer->output.channels;
    loop down = {lines, layer->output.width * outputs, layer->input.width * inputs};
    products p;
    p.scale = scale * layer->gain;
    for (int column = 0; column < layer->output.width;) {
        strip run = strip_at(layer, column);
        loop along = {run.columns.to - column, outputs, layer->stride * inputs};
        p.inner = along.count < 8 && along.count < lines ? down : along;
        p.outer = along.count < 8 && along.count < lines ? along : down;
        for (int from = 0, span; from < run.length; from += span) {
            span = SPAN_OF(run.length - from, SPAN);
            p.values = x + run.input + from;
            p.sum = sum + run.weight + from;
            for (int output = own.from, count; output < own.to; output += count) {
                count = even_share(own.to - output, OUTER_ROWS);
                if (!ECL_DUE(slice, TILE_MACS(count, p, span))) continue;
                for (int r = 0; r < count; r++) p.sum_at[r] = (output + r) * layer->kernel * layer->kernel * inputs;
                p.dy = dy + column * outputs + output;
                weight_rows(count, &p, span);
            }
        }
        column = run.columns.to;
    }
}

static void add_outputs_gradient(const void *job, ecl_range own) {
    const operands *of = job;
    const ecl_layer *layer = of->layer;
    const ecl_range rows = of->rows;
    const int n = of->n;
    int stride = layer->stride, x_row = n * layer->input.width * layer->input.channels;
    int row_pixels = n * layer->output.width, block = stride > 1 ? 1 : (BLOCK_PIXELS - 1) / row_pixels + 1;
    for (int start = rows.from; start < rows.to; start += block)
        for (int tap = 0; tap < layer->kernel; tap++) {
            int from = start, to = ECL_LESSER(rows.to, start + block), shift = tap - layer->kernel / 2;
            while (from < to && from * stride + shift < 0) from++;
            while (from < to && (to - 1) * stride + shift >= layer->input.height) to--;
            if (from == to || !ECL_OPENS(of->slice, ECL_SECTION)) continue;
            add_tap_gradient(
                layer, (to - from) * n, own, of->dy + (from - rows.from) * row_pixels * layer->output.channels,
                of->x + (from * stride + shift) * x_row, of->scale,
                of->result + tap * layer->kernel * layer->input.channels, of->slice);
        }
}

void ecl_conv_add_weight_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *x, float scale, float *sum,
    ecl_slice *slice) {
    const operands of = {layer, n, rows, x, NULL, dy, sum, scale, slice};
    const int outputs = layer->output.channels;
    ecl_split(add_outputs_gradient, &of, outputs, OUTER_ROWS, shares_for(&of, outputs / OUTER_ROWS));
}

#endif
