/* BatchNorm. Its notes are the batch's mean and inverse deviation, a value a channel each. */
#include <math.h>

#include "kernels.h"
#include "numbers.h"
#include "vector.h"

#define EPSILON 1e-5f

/* A vector of channels goes down a block of pixels, which the cache then holds for the next vector. Summing
 * block by block also rounds less. The body runs from `start` to `end` in steps of `channels`. */
enum { BLOCK_PIXELS = 64 };
#define FOR_EACH_BLOCK \
    for (int block = 0; block < pixels; block += BLOCK_PIXELS) \
        for (int c = 0, start = block * channels, end = ECL_LESSER(pixels, block + BLOCK_PIXELS) * channels; \
             c < channels; c += LANES, start += LANES)

INLINE void add_to(float *sum, vector more, part lanes) { store_part(sum, load_part(sum, lanes) + more, lanes); }

void ecl_norm_measure(
    int pixels, int channels, const float *x, float momentum, float *vectors, float *mean, float *inverse) {
    float *squares = inverse, *running_mean = vectors + 2 * channels, *running_variance = vectors + 3 * channels;
    for (int c = 0; c < channels; c++) mean[c] = squares[c] = 0;
    FOR_EACH_BLOCK {
        part lanes = up_to(channels - c);
        vector sum = splat(0);
        for (int i = start; i < end; i += channels) sum = sum + load_part(x + i, lanes);
        add_to(mean + c, sum, lanes);
    }
    for (int c = 0; c < channels; c++) mean[c] /= (float)pixels;
    FOR_EACH_BLOCK {
        part lanes = up_to(channels - c);
        vector sum = splat(0), centre = load_part(mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector deviation = load_part(x + i, lanes) - centre;
            sum = add_product(sum, deviation, deviation);
        }
        add_to(squares + c, sum, lanes);
    }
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

void ecl_norm(
    int pixels, int channels, const float *x, const float *vectors, const float *mean, const float *inverse, float *y) {
    FOR_EACH_BLOCK {
        part lanes = up_to(channels - c);
        vector scale = load_part(vectors + c, lanes) * load_part(inverse + c, lanes);
        vector shift = load_part(vectors + channels + c, lanes) - load_part(mean + c, lanes) * scale;
        for (int i = start; i < end; i += channels)
            store_part(y + i, add_product(shift, load_part(x + i, lanes), scale), lanes);
    }
}

void ecl_norm_backward(
    int pixels, int channels, const float *dy, const float *x, const float *vectors, const float *mean,
    const float *inverse, float *dx, float *sums) {
    float *of_weight = sums, *of_bias = sums + channels;
    for (int c = 0; c < 2 * channels; c++) sums[c] = 0;
    FOR_EACH_BLOCK {
        part lanes = up_to(channels - c);
        vector plain = splat(0), weighted = splat(0), centre = load_part(mean + c, lanes);
        for (int i = start; i < end; i += channels) {
            vector gradient = load_part(dy + i, lanes);
            plain = plain + gradient;
            weighted = add_product(weighted, gradient, load_part(x + i, lanes) - centre);
        }
        add_to(of_bias + c, plain, lanes);
        add_to(of_weight + c, weighted * load_part(inverse + c, lanes), lanes);
    }
    /* The input's gradient is scale * dy + slope * (x - mean) + offset. */
    vector share = splat(-1 / (float)pixels);
    FOR_EACH_BLOCK {
        part lanes = up_to(channels - c);
        vector centre = load_part(mean + c, lanes), narrowing = load_part(inverse + c, lanes);
        vector scale = load_part(vectors + c, lanes) * narrowing;
        vector slope = load_part(of_weight + c, lanes) * scale * narrowing * share;
        vector offset = load_part(of_bias + c, lanes) * scale * share;
        for (int i = start; i < end; i += channels) {
            vector rest = add_product(offset, slope, load_part(x + i, lanes) - centre);
            store_part(dx + i, add_product(rest, scale, load_part(dy + i, lanes)), lanes);
        }
    }
}
