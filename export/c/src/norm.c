/* BatchNorm. Its notes are the batch's mean and inverse deviation, a value a channel each. */
#include <math.h>

#include "kernels.h"
#include "numbers.h"
#include "vector.h"

#define EPSILON 1e-5f

/* A vector of channels goes down a block of pixels, which the cache then holds for the next vector. Summing
 * block by block also rounds less. The body runs from `start` to `end` in steps of `channels`. */
enum { BLOCK_PIXELS = 64 };
#define FOR_EACH_BLOCK(own) \
    for (int block = own.from; block < own.to; block += BLOCK_PIXELS) \
        for (int c = 0, start = block * channels, end = ECL_LESSER(own.to, block + BLOCK_PIXELS) * channels; \
             c < channels; c += LANES, start += LANES)

/* A pass over the pixels uses some of these. */
typedef struct {
    int pixels, channels;
    const float *x, *dy, *vectors, *mean, *inverse;
    float *sums, *result;
} operands;

static int shares_for(const operands *of) {
    return ecl_shares((int64_t)of->pixels * of->channels * ECL_VALUE_MACS, of->pixels / BLOCK_PIXELS);
}

INLINE void for_all_pixels(ecl_task *task, const operands *of, ecl_slice *slice) {
    if (slice) ecl_in_pieces(slice, task, of, of->pixels, BLOCK_PIXELS, of->channels);
    else ecl_split(task, of, of->pixels, BLOCK_PIXELS, shares_for(of));
}

INLINE void add_to(float *sum, vector more, part lanes) { store_part(sum, load_part(sum, lanes) + more, lanes); }

typedef void adder(const operands *of, ecl_range own, float *sums);

static void add_values(const operands *of, ecl_range own, float *sums) {
    const int channels = of->channels;
    const float *x = of->x;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector sum = splat(0);
        for (int i = start; i < end; i += channels) sum = sum + load_part(x + i, lanes);
        add_to(sums + c, sum, lanes);
    }
}

static void add_squared_deviations(const operands *of, ecl_range own, float *sums) {
    const int channels = of->channels;
    const float *x = of->x;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector sum = splat(0), centre = load_part(of->mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector deviation = load_part(x + i, lanes) - centre;
            sum = add_product(sum, deviation, deviation);
        }
        add_to(sums + c, sum, lanes);
    }
}

/* Two sums a channel: of dy times the deviation, and of dy. */
static void add_gradients(const operands *of, ecl_range own, float *sums) {
    const int channels = of->channels;
    const float *x = of->x, *dy = of->dy;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector plain = splat(0), weighted = splat(0), centre = load_part(of->mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector gradient = load_part(dy + i, lanes);
            plain = plain + gradient;
            weighted = add_product(weighted, gradient, load_part(x + i, lanes) - centre);
        }
        add_to(sums + c, weighted, lanes);
        add_to(sums + channels + c, plain, lanes);
    }
}

/* Each block's `count` sums, one block after another. */
typedef struct {
    adder *add;
    const operands *of;
    int count;
    float *sums;
} block_sums;

static void sum_each_block(const void *job, ecl_range own) {
    const block_sums *each = job;
    for (int from = own.from; from < own.to; from += BLOCK_PIXELS) {
        float *sums = memset(each->sums + from / BLOCK_PIXELS * each->count, 0, (size_t)each->count * sizeof(float));
        each->add(each->of, (ecl_range){from, ECL_LESSER(own.to, from + BLOCK_PIXELS)}, sums);
    }
}

static void add_blocks(const void *job, ecl_range own) {
    const block_sums *all = job;
    all->add(all->of, own, all->sums);
}

/* Threads keep the blocks' sums apart, and then these are added in the order of a single thread. */
INLINE void sum_over_pixels(adder *add, const operands *of, int count, float *sums, float *spare, ecl_slice *slice) {
    const int shares = spare ? shares_for(of) : 1;
    if (ECL_DUE(slice, count))
        for (int i = 0; i < count; i++) sums[i] = 0;
    if (slice) {
        ecl_in_pieces(slice, add_blocks, &(block_sums){add, of, count, sums}, of->pixels, BLOCK_PIXELS, of->channels);
        return;
    }
    if (shares == 1) {
        add(of, (ecl_range){0, of->pixels}, sums);
        return;
    }
    const block_sums each = {add, of, count, spare};
    ecl_split(sum_each_block, &each, of->pixels, BLOCK_PIXELS, shares);
    for (int from = 0; from < of->pixels; from += BLOCK_PIXELS, spare += count)
        for (int i = 0; i < count; i++) sums[i] += spare[i];
}

void ecl_norm_measure(
    int pixels, int channels, const float *x, float momentum, float *vectors, float *mean, float *inverse,
    float *spare, ecl_slice *slice) {
    float *squares = inverse, *running_mean = vectors + 2 * channels, *running_variance = vectors + 3 * channels;
    const operands of = {.pixels = pixels, .channels = channels, .x = x, .mean = mean};
    if (pixels == 1) { /* A lone image that has shrunk to one pixel has no variance. */
        if (ECL_DUE(slice, 3 * channels * ECL_VALUE_MACS)) ecl_norm_recall(channels, vectors, mean, inverse);
        return;
    }
    sum_over_pixels(add_values, &of, channels, mean, spare, slice);
    if (ECL_DUE(slice, channels * ECL_VALUE_MACS))
        for (int c = 0; c < channels; c++) mean[c] /= (float)pixels;
    sum_over_pixels(add_squared_deviations, &of, channels, squares, spare, slice);
    if (!ECL_DUE(slice, 3 * channels * ECL_VALUE_MACS)) return;
    for (int c = 0; c < channels; c++) {
        running_mean[c] += momentum * (mean[c] - running_mean[c]);
        running_variance[c] += momentum * (squares[c] / (float)(pixels - 1) - running_variance[c]);
        inverse[c] = 1 / sqrtf(squares[c] / (float)pixels + EPSILON);
    }
}

void ecl_norm_recall(int channels, const float *vectors, float *mean, float *inverse) {
    for (int c = 0; c < channels; c++) {
        mean[c] = vectors[2 * channels + c];
        inverse[c] = 1 / sqrtf(vectors[3 * channels + c] + EPSILON);
    }
}

static void normalise(const void *job, ecl_range own) {
    const operands of = *(const operands *)job;
    const int channels = of.channels;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector scale = load_part(of.vectors + c, lanes) * load_part(of.inverse + c, lanes);
        vector shift = load_part(of.vectors + channels + c, lanes) - load_part(of.mean + c, lanes) * scale;
        for (int i = start; i < end; i += channels)
            store_part(of.result + i, add_product(shift, load_part(of.x + i, lanes), scale), lanes);
    }
}

void ecl_norm(
    int pixels, int channels, const float *x, const float *vectors, const float *mean, const float *inverse, float *y,
    ecl_slice *slice) {
    const operands of = {pixels, channels, x, NULL, vectors, mean, inverse, NULL, y};
    for_all_pixels(normalise, &of, slice);
}

/* It is scale * dy + slope * (x - mean) + offset. */
static void input_gradient(const void *job, ecl_range own) {
    const operands of = *(const operands *)job;
    const int channels = of.channels;
    const float *of_weight = of.sums, *of_bias = of.sums + channels;
    vector share = splat(of.pixels == 1 ? 0 : -1 / (float)of.pixels); /* a lone pixel did not set the statistics */
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector centre = load_part(of.mean + c, lanes), narrowing = load_part(of.inverse + c, lanes);
        vector scale = load_part(of.vectors + c, lanes) * narrowing;
        vector slope = load_part(of_weight + c, lanes) * scale * narrowing * share;
        vector offset = load_part(of_bias + c, lanes) * scale * share;
        for (int i = start; i < end; i += channels) {
            vector rest = add_product(offset, slope, load_part(of.x + i, lanes) - centre);
            store_part(of.result + i, add_product(rest, scale, load_part(of.dy + i, lanes)), lanes);
        }
    }
}

void ecl_norm_backward(
    int pixels, int channels, const float *dy, const float *x, const float *vectors, const float *mean,
    const float *inverse, float *dx, float *sums, float *spare, ecl_slice *slice) {
    const operands of = {pixels, channels, x, dy, vectors, mean, inverse, sums, dx};
    sum_over_pixels(add_gradients, &of, 2 * channels, sums, spare, slice);
    if (ECL_DUE(slice, channels * ECL_VALUE_MACS))
        for (int c = 0; c < channels; c++) sums[c] *= inverse[c];
    for_all_pixels(input_gradient, &of, slice);
}
