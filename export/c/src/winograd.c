/* 3x3 convolutions of stride 1 with a quarter of the multiplications, on a LARGE_CORE.
 *
 * Tiles and weights are transformed to 36 points (winograd_tiles.h), and at each point the convolution is one matrix
 * product. The three matrices lie in idle bytes of the arena, so they cover one block of tiles, inputs and outputs
 * at a time. A sum goes on from block to block in the order of its terms: the blocks' sizes change no result.
 */
#include "kernels.h"
#include "vector.h"

#ifdef LARGE_CORE

#include "winograd_tiles.h"

enum {
    LEAST_CHANNELS = 8, LEAST_TILES = 8, /* with fewer, the transforms cost more than they save */
    BLOCK_TILES = 20, LEAST_BLOCK = 16, NARROW_BLOCK = OUTER_VECTORS * LANES, WIDE_BLOCK = 2 * NARROW_BLOCK,
    CACHE_FLOATS = 160000
};

/* POINTS matrices, `step` apart, whose rows are `width` apart. */
typedef struct {
    float *values;
    ptrdiff_t step;
    int width;
} matrices;

/* The most channels of a block, in whole vectors, and its matrices. */
typedef struct {
    int inputs, outputs;
    matrices kernels, x, y;
} blocks;

typedef struct job job;

/* Gives (inputs, outputs) at each point. */
typedef void weights_transform(const job *work, ecl_range inputs, ecl_range outputs, matrices to);

/* For the input's gradient, the layer's output is `in`, its input is `out`, and its dy is `x`. */
struct job {
    ecl_shape in, out;
    int n;
    ecl_range tiles, outputs;
    ecl_idle idle;
    int shares, unit; /* threads split the outputs at multiples of `unit`, or the tiles if that is 0 */
    weights_transform *transform;
    const float *x, *weights, *dy;
    float *result, scale;
    ecl_slice *slice;
};

static int pieces(int count, int most) { return (count + most - 1) / most; }

static int length(ecl_range range) { return range.to - range.from; }

static int in_vectors(int channels) { return pieces(channels, LANES) * LANES; }

static int tile_count(ecl_shape shape, int n) { return pieces(shape.height, TILE) * n * pieces(shape.width, TILE); }

/* An odd number of cache lines spreads the points over the cache's sets. */
static ptrdiff_t point_step(int rows, int width) {
    return (((ptrdiff_t)rows * width + LINE_FLOATS - 1) / LINE_FLOATS | 1) * LINE_FLOATS;
}

static ptrdiff_t block_floats(int inputs, int outputs) {
    return POINTS * (point_step(inputs, outputs) + point_step(BLOCK_TILES, inputs) + point_step(BLOCK_TILES, outputs));
}

/* The largest blocks that fit. The inputs are cut last: while they are whole, weights are transformed only once. */
static blocks blocks_for(const job *work) {
    int inputs = in_vectors(work->in.channels), outputs = ECL_LESSER(in_vectors(length(work->outputs)), WIDE_BLOCK);
    while (block_floats(inputs, outputs) > ECL_LESSER(work->idle.count, CACHE_FLOATS)) {
        const bool narrow = outputs <= ECL_GREATER(NARROW_BLOCK, LEAST_BLOCK);
        if (narrow && inputs > ECL_GREATER(outputs, LEAST_BLOCK)) inputs -= LANES;
        else outputs -= LANES;
    }
    const matrices kernels = {work->idle.floats, point_step(inputs, outputs), outputs};
    const matrices x = {kernels.values + POINTS * kernels.step, point_step(BLOCK_TILES, inputs), inputs};
    const matrices y = {x.values + POINTS * x.step, point_step(BLOCK_TILES, outputs), outputs};
    return (blocks){inputs, outputs, kernels, x, y};
}

/* The block of `whole` that starts at `from`. All are about as long, and at most `most`, which is whole vectors. */
static ecl_range block_at(int from, ecl_range whole, int most) {
    const int left = whole.to - from;
    return (ecl_range){from, from + ECL_LESSER(left, in_vectors(pieces(left, pieces(left, most))))};
}

#define FOR_EACH_BLOCK(own, whole, most) \
    for (ecl_range own = {0, (whole).from}; own.to < (whole).to && (own = block_at(own.to, whole, most), true);)
#define FOR_EACH_BLOCK_OF_TILES(own, whole) \
    for (ecl_range own = {0, (whole).from}; \
         own = (ecl_range){own.to, ECL_LESSER(own.to + BLOCK_TILES, (whole).to)}, own.from < own.to;)

/* Some channels of a tile's pixels, and of `margin` more on each side. */
INLINE window tile_window(ecl_shape shape, int n, int tile, int margin, ecl_range channels) {
    const int across = pieces(shape.width, TILE), line = tile / across, size = TILE + 2 * margin;
    const int top = line / n * TILE - margin, left = tile % across * TILE - margin;
    return (window){
        .corner = (((ptrdiff_t)top * n + line % n) * shape.width + left) * shape.channels + channels.from,
        .row_step = (ptrdiff_t)n * shape.width * shape.channels, .column_step = shape.channels,
        .rows = {ECL_GREATER(0, -top), ECL_LESSER(size, shape.height - top)},
        .columns = {ECL_GREATER(0, -left), ECL_LESSER(size, shape.width - left)},
        .channels = length(channels)};
}

/* Some `inputs` of one output's weights, which have `channels` inputs in all. */
static window kernel_window(int channels, int output, ecl_range inputs) {
    const ptrdiff_t corner = (ptrdiff_t)output * KERNEL * KERNEL * channels + inputs.from;
    return (window){corner, KERNEL * channels, channels, {0, KERNEL}, {0, KERNEL}, length(inputs)};
}

NOINLINE void inputs_to_points(const job *work, ecl_range tiles, ecl_range inputs, matrices to) {
    for (int tile = tiles.from; tile < tiles.to; tile++, to.values += to.width)
        to_points(SIDE, work->x, tile_window(work->in, work->n, tile, 1, inputs), to.values, to.step);
}

NOINLINE void gradients_to_points(const job *work, ecl_range tiles, ecl_range outputs, matrices to) {
    for (int tile = tiles.from; tile < tiles.to; tile++, to.values += to.width)
        to_points(TILE, work->dy, tile_window(work->out, work->n, tile, 0, outputs), to.values, to.step);
}

NOINLINE void outputs_from_points(const job *work, ecl_range tiles, ecl_range outputs, matrices from) {
    for (int tile = tiles.from; tile < tiles.to; tile++, from.values += from.width)
        from_points(TILE, from.values, from.step, 1, work->result, tile_window(work->out, work->n, tile, 0, outputs));
}

NOINLINE void add_weights_from_points(const job *work, ecl_range inputs, ecl_range outputs, matrices from) {
    for (int output = outputs.from; output < outputs.to; output++, from.values += from.width) {
        const window own = kernel_window(work->in.channels, output, inputs);
        from_points(KERNEL, from.values, from.step, work->scale, work->result, own);
    }
}

/* The weights are transposed into the first points, and transformed there. */
static void weights_to_points(const job *work, ecl_range inputs, ecl_range outputs, matrices to) {
    const window own = {0, SIDE * to.step, to.step, {0, KERNEL}, {0, KERNEL}, length(outputs)};
    const ptrdiff_t channels = work->in.channels, patch = KERNEL * KERNEL * channels;
    for (int tap = 0; tap < KERNEL * KERNEL; tap++)
        ecl_transpose(
            length(outputs), length(inputs), work->weights + outputs.from * patch + tap * channels + inputs.from, patch,
            to.values + tap / KERNEL * own.row_step + tap % KERNEL * own.column_step, to.width);
    for (int input = inputs.from; input < inputs.to; input++, to.values += to.width)
        to_points(KERNEL, to.values, own, to.values, to.step);
}

/* The input's gradient is a convolution with each kernel turned by half a circle. */
static void turned_weights_to_points(const job *work, ecl_range inputs, ecl_range outputs, matrices to) {
    for (int input = inputs.from; input < inputs.to; input++, to.values += to.width) {
        window own = kernel_window(work->out.channels, input, outputs);
        own.corner += (KERNEL - 1) * (own.row_step + own.column_step);
        own.row_step = -own.row_step, own.column_step = -own.column_step;
        to_points(KERNEL, work->weights, own, to.values, to.step);
    }
}

/* The sizes and `a`'s steps are in `product`. */
static void multiply_points(ecl_product product, matrices a, matrices b, matrices c, ecl_slice *slice) {
    product.b_row = b.width, product.c_row = c.width;
    for (int point = 0; point < POINTS; point++) {
        product.a = a.values + point * a.step, product.b = b.values + point * b.step;
        product.c = c.values + point * c.step;
        if (ECL_DUE(slice, product.rows * product.depth * product.columns)) ecl_multiply(&product);
    }
}

/* For a slice, each transform of a block is a piece, and so is its product at each point. */
static bool is_due(const job *work, ecl_range rows, ecl_range columns) {
    return ECL_DUE(work->slice, POINTS * length(rows) * length(columns) * ECL_VALUE_MACS);
}

static job share_of(const void *whole, int share) {
    job work = *(const job *)whole;
    const ptrdiff_t room = work.idle.count / work.shares / LINE_FLOATS * LINE_FLOATS;
    work.idle = (ecl_idle){work.idle.floats + share * room, room};
    if (work.unit) work.outputs = ecl_share(work.outputs.to, work.unit, share, work.shares);
    else work.tiles = ecl_share(work.tiles.to, 1, share, work.shares);
    return work;
}

static void convolve(const void *whole, ecl_range share) {
    const job work = share_of(whole, share.from);
    const blocks room = blocks_for(&work);
    const ecl_range all_inputs = {0, work.in.channels};
    FOR_EACH_BLOCK(outputs, work.outputs, room.outputs)
        FOR_EACH_BLOCK_OF_TILES(tiles, work.tiles) {
            FOR_EACH_BLOCK(inputs, all_inputs, room.inputs) {
                const bool has_kernels = tiles.from > work.tiles.from && room.inputs >= work.in.channels;
                if (!has_kernels && is_due(&work, inputs, outputs))
                    work.transform(&work, inputs, outputs, room.kernels);
                if (is_due(&work, tiles, inputs)) inputs_to_points(&work, tiles, inputs, room.x);
                const ecl_product sizes = {
                    .rows = length(tiles), .depth = length(inputs), .columns = in_vectors(length(outputs)),
                    .a_row = room.x.width, .a_column = 1, .continues = inputs.from > 0};
                multiply_points(sizes, room.x, room.kernels, room.y, work.slice);
            }
            if (is_due(&work, tiles, outputs)) outputs_from_points(&work, tiles, outputs, room.y);
        }
}

static void add_gradient(const void *whole, ecl_range share) {
    const job work = share_of(whole, share.from);
    const blocks room = blocks_for(&work);
    const matrices sums = {room.kernels.values, room.kernels.step, room.inputs}; /* (outputs, inputs) */
    const ecl_range all_inputs = {0, work.in.channels};
    FOR_EACH_BLOCK(outputs, work.outputs, room.outputs)
        FOR_EACH_BLOCK(inputs, all_inputs, room.inputs) {
            FOR_EACH_BLOCK_OF_TILES(tiles, work.tiles) {
                if (is_due(&work, tiles, inputs)) inputs_to_points(&work, tiles, inputs, room.x);
                if (is_due(&work, tiles, outputs)) gradients_to_points(&work, tiles, outputs, room.y);
                const ecl_product sizes = {
                    .rows = length(outputs), .depth = length(tiles), .columns = in_vectors(length(inputs)),
                    .a_row = 1, .a_column = room.y.width, .continues = tiles.from > work.tiles.from};
                multiply_points(sizes, room.y, room.x, sums, work.slice);
            }
            if (is_due(&work, inputs, outputs)) add_weights_from_points(&work, inputs, outputs, sums);
        }
}

/* The number of threads, each with room for the least blocks; or 0 if conv.c is quicker or the room is lacking. */
static int shares_for(const ecl_layer *layer, int n, ecl_idle idle, const ecl_slice *slice) {
    const int tiles = tile_count(layer->output, n), pixels = n * layer->output.height * layer->output.width;
    const int inputs = layer->input.channels, outputs = layer->output.channels;
    const int rooms = (int)(idle.count / block_floats(LEAST_BLOCK, LEAST_BLOCK));
    if (layer->kernel != KERNEL || layer->stride != 1 || layer->gain != 1 || !rooms) return 0;
    if (tiles < LEAST_TILES || ECL_LESSER(inputs, outputs) < LEAST_CHANNELS) return 0;
    /* Tiles must be 3/5 full. Then, with the transforms, there are still fewer multiplications than were counted. */
    if (5 * (int64_t)pixels < 3 * TILE * TILE * (int64_t)tiles) return 0;
    return slice ? 1 : ecl_shares((int64_t)POINTS * tiles * inputs * outputs, rooms);
}

static bool convolve_layer(
    const ecl_layer *layer, int n, bool backward, const float *x, const float *weights, float *y, ecl_idle idle,
    ecl_slice *slice) {
    const ecl_shape in = backward ? layer->output : layer->input, out = backward ? layer->input : layer->output;
    const int tiles = tile_count(out, n), shares = shares_for(layer, n, idle, slice);
    const job all = {
        .in = in, .out = out, .n = n, .tiles = {0, tiles}, .outputs = {0, out.channels}, .idle = idle, .shares = shares,
        .unit = 2 * tiles <= out.channels ? LANES : 0, /* each thread transforms either all tiles or all weights */
        .transform = backward ? turned_weights_to_points : weights_to_points, .x = x, .weights = weights, .result = y,
        .slice = slice};
    if (shares) ecl_split(convolve, &all, shares, 1, shares);
    return shares > 0;
}

bool ecl_winograd(
    const ecl_layer *layer, int n, const float *x, const float *weights, float *y, ecl_idle idle, ecl_slice *slice) {
    return convolve_layer(layer, n, false, x, weights, y, idle, slice);
}

bool ecl_winograd_input_gradient(
    const ecl_layer *layer, int n, const float *dy, const float *weights, float *dx, ecl_idle idle, ecl_slice *slice) {
    return convolve_layer(layer, n, true, dy, weights, dx, idle, slice);
}

bool ecl_winograd_add_weight_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *x, float scale, float *sum,
    ecl_idle idle, ecl_slice *slice) {
    const int shares = shares_for(layer, n, idle, slice), across = n * pieces(layer->output.width, TILE);
    const job all = {
        .in = layer->input, .out = layer->output, .n = n,
        .tiles = {rows.from / TILE * across, pieces(rows.to, TILE) * across}, .outputs = {0, layer->output.channels},
        .idle = idle, .shares = shares, .unit = 2, .x = x, .dy = dy, .result = sum, .scale = scale, .slice = slice};
    if (shares) ecl_split(add_gradient, &all, shares, 1, shares);
    return shares > 0;
}

#endif
