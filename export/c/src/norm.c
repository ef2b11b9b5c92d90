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

static int shares_for(int pixels, int channels) {
    return ecl_shares((int64_t)pixels * channels * ECL_VALUE_MACS, pixels / BLOCK_PIXELS);
}

INLINE void add_to(float *sum, vector more, part lanes) { store_part(sum, load_part(sum, lanes) + more, lanes); }

/* What is summed over the pixels, for each channel. */
typedef struct {
    int channels;
    const float *x, *mean, *dy;
} terms;

typedef void adder(ecl_range own, const terms *of, float *sums);

static void add_values(ecl_range own, const terms *of, float *sums) {
    const int channels = of->channels;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector sum = splat(0);
        for (int i = start; i < end; i += channels) sum = sum + load_part(of->x + i, lanes);
        add_to(sums + c, sum, lanes);
    }
}

static void add_squared_deviations(ecl_range own, const terms *of, float *sums) {
    const int channels = of->channels;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector sum = splat(0), centre = load_part(of->mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector deviation = load_part(of->x + i, lanes) - centre;
            sum = add_product(sum, deviation, deviation);
        }
        add_to(sums + c, sum, lanes);
    }
}

/* Two sums a channel: of dy times the deviation, and of dy. */
static void add_gradients(ecl_range own, const terms *of, float *sums) {
    const int channels = of->channels;
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector plain = splat(0), weighted = splat(0), centre = load_part(of->mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector gradient = load_part(of->dy + i, lanes);
            plain = plain + gradient;
            weighted = add_product(weighted, gradient, load_part(of->x + i, lanes) - centre);
        }
        add_to(sums + c, weighted, lanes);
        add_to(sums + channels + c, plain, lanes);
    }
}

#ifdef EDGECL_THREADS
enum { KEPT_SUMS = 16384 }; /* on the stack */

static void keep_block_sums(adder *add, const terms *of, ecl_range pixels, ecl_range blocks, int count, float *kept) {
    memset(kept + blocks.from * count, 0, (size_t)((blocks.to - blocks.from) * count) * sizeof(float));
    for (int block = blocks.from; block < blocks.to; block++) {
        const int from = pixels.from + block * BLOCK_PIXELS;
        add((ecl_range){from, ECL_LESSER(pixels.to, from + BLOCK_PIXELS)}, of, kept + block * count);
    }
}

/* Threads sum the blocks, and then one adds those sums in the order of a single thread. */
static void add_by_threads(adder *add, const terms *of, int pixels, int count, float *sums) {
    float kept[KEPT_SUMS];
    for (int from = 0, most = KEPT_SUMS / count * BLOCK_PIXELS; from < pixels; from += most) {
        const ecl_range own = {from, ECL_LESSER(pixels, from + most)};
        const int blocks = (own.to - from - 1) / BLOCK_PIXELS + 1, shares = shares_for(own.to - from, of->channels);
        ECL_FOR_EACH_SHARE(
            share, shares, keep_block_sums(add, of, own, ecl_share(blocks, 1, share, shares), count, kept));
        for (int block = 0; block < blocks; block++) ecl_blend(count, 1, sums, 1, kept + block * count, sums);
    }
}
#endif

INLINE void sum_over_pixels(adder *add, const terms *of, int pixels, int count, float *sums) {
    for (int i = 0; i < count; i++) sums[i] = 0;
#ifdef EDGECL_THREADS
    if (shares_for(pixels, of->channels) > 1 && count <= KEPT_SUMS) {
        add_by_threads(add, of, pixels, count, sums);
        return;
    }
#endif
    add((ecl_range){0, pixels}, of, sums);
}

void ecl_norm_measure(
    int pixels, int channels, const float *x, float momentum, float *vectors, float *mean, float *inverse) {
    float *squares = inverse, *running_mean = vectors + 2 * channels, *running_variance = vectors + 3 * channels;
    const terms of = {channels, x, mean, NULL};
    sum_over_pixels(add_values, &of, pixels, channels, mean);
    for (int c = 0; c < channels; c++) mean[c] /= (float)pixels;
    sum_over_pixels(add_squared_deviations, &of, pixels, channels, squares);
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

static void normalise(
    ecl_range own, int channels, const float *x, const float *vectors, const float *mean, const float *inverse,
    float *y) {
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector scale = load_part(vectors + c, lanes) * load_part(inverse + c, lanes);
        vector shift = load_part(vectors + channels + c, lanes) - load_part(mean + c, lanes) * scale;
        for (int i = start; i < end; i += channels)
            store_part(y + i, add_product(shift, load_part(x + i, lanes), scale), lanes);
    }
}

void ecl_norm(
    int pixels, int channels, const float *x, const float *vectors, const float *mean, const float *inverse, float *y) {
    const int shares = shares_for(pixels, channels);
    ECL_FOR_EACH_SHARE(share, shares, normalise(
        ecl_share(pixels, BLOCK_PIXELS, share, shares), channels, x, vectors, mean, inverse, y));
}

/* It is scale * dy + slope * (x - mean) + offset. */
static void input_gradient(
    ecl_range own, int pixels, const terms *of, const float *vectors, const float *inverse, const float *sums,
    float *dx) {
    const int channels = of->channels;
    const float *x = of->x, *dy = of->dy, *of_weight = sums, *of_bias = sums + channels;
    vector share = splat(-1 / (float)pixels);
    FOR_EACH_BLOCK(own) {
        part lanes = up_to(channels - c);
        vector centre = load_part(of->mean + c, lanes), narrowing = load_part(inverse + c, lanes);
        vector scale = load_part(vectors + c, lanes) * narrowing;
        vector slope = load_part(of_weight + c, lanes) * scale * narrowing * share;
        vector offset = load_part(of_bias + c, lanes) * scale * share;
        for (int i = start; i < end; i += channels) {
            vector rest = add_product(offset, slope, load_part(x + i, lanes) - centre);
            store_part(dx + i, add_product(rest, scale, load_part(dy + i, lanes)), lanes);
        }
    }
}

void ecl_norm_backward(
    int pixels, int channels, const float *dy, const float *x, const float *vectors, const float *mean,
    const float *inverse, float *dx, float *sums) {
    const terms of = {channels, x, mean, dy};
    const int shares = shares_for(pixels, channels);
    sum_over_pixels(add_gradients, &of, pixels, 2 * channels, sums);
    for (int c = 0; c < channels; c++) sums[c] *= inverse[c];
    ECL_FOR_EACH_SHARE(share, shares, input_gradient(
        ecl_share(pixels, BLOCK_PIXELS, share, shares), pixels, &of, vectors, inverse, sums, dx));
}
