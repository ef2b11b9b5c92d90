/* The int8 layers that have no weights. */
#include "int8_kernels.h"

enum { ADD_BITS = 16 };

INLINE int bytes_of(const ecl_int8_tensor *tensor) { return tensor->height * tensor->width * tensor->channels; }

void ecl_int8_channel_sums(const ecl_int8_tensor *tensor, int block, int32_t sums[ECL_BLOCK]) {
    const int8_t *values = tensor->values + block * ECL_BLOCK, *zero_points = tensor->blocks[block].zero_points;
    const int channels = tensor->channels, bytes = bytes_of(tensor);
    ints totals[ECL_BLOCK / LANES];
    UNROLLED
    for (int c = 0; c < ECL_BLOCK; c += LANES)
        totals[c / LANES] = widen(zero_points + c) * splat(-tensor->height * tensor->width);
    for (int at = 0; at < bytes; at += channels) {
        UNROLLED
        for (int c = 0; c < ECL_BLOCK; c += LANES) totals[c / LANES] += widen(values + at + c);
    }
    UNROLLED
    for (int c = 0; c < ECL_BLOCK; c += LANES) store(sums + c, totals[c / LANES]);
}

void ecl_int8_mean(const ecl_int8_step *step) {
    for (int block = 0; block < step->output.channels / ECL_BLOCK; block++) {
        int32_t sums[ECL_BLOCK];
        ecl_int8_channel_sums(&step->source, block, sums);
        finish(sums, 1, step->output.blocks + block, step->layer->shift, 0, step->output.values + block * ECL_BLOCK, 0);
    }
}

void ecl_int8_multiply(const ecl_int8_step *step) {
    const int channels = step->output.channels, bytes = bytes_of(&step->output);
    const int8_t *source = step->source.values;
    int8_t *output = step->output.values;
    for (int c = 0; c < channels; c += LANES) {
        const int block = c / ECL_BLOCK, lane = c % ECL_BLOCK;
        const ints gate = widen(step->second.values + c) - widen(step->second.blocks[block].zero_points + lane);
        const ints factor = shift_left(gate, step->layer->shift);
        const ints offset = -widen(step->source.blocks[block].zero_points + lane) * factor;
        const ints multiplier = load(step->output.blocks[block].multipliers + lane);
        const ints zero = widen(step->output.blocks[block].zero_points + lane);
        for (int at = c; at < bytes; at += channels)
            store_bytes(output + at, add_high(zero, widen(source + at) * factor + offset, multiplier));
    }
}

void ecl_int8_add(const ecl_int8_step *step) {
    const int channels = step->output.channels, bytes = bytes_of(&step->output);
    const int8_t *x = step->source.values, *y = step->second.values;
    int8_t *output = step->output.values;
    for (int c = 0; c < channels; c += LANES) {
        const ecl_int8_block *block = step->output.blocks + c / ECL_BLOCK;
        const ints bias = load(block->bias + c % ECL_BLOCK), one = load(block->multipliers + c % ECL_BLOCK);
        const ints other = load(block->second_multipliers + c % ECL_BLOCK);
        for (int at = c; at < bytes; at += channels)
            store_bytes(output + at, (bias + widen(x + at) * one + widen(y + at) * other) >> (int)ADD_BITS);
    }
}

void ecl_int8_lookup(const ecl_int8_step *step) {
    const int8_t *source = step->source.values, *table = step->weights - INT8_MIN;
    int8_t *output = step->output.values;
    for (int at = 0, bytes = bytes_of(&step->output); at < bytes; at++) output[at] = table[source[at]];
}

/* The largest value or the rounded mean of a block of channels, over the rows and columns given. */
static void pool_block(const ecl_int8_step *step, int block, int top, int bottom, int left, int right, int8_t *output) {
    const int channels = step->source.channels, count = (bottom - top) * (right - left);
    const int largest = step->layer->kind == ECL_INT8_MAX;
    int32_t pooled[ECL_BLOCK];
    for (int c = 0; c < ECL_BLOCK; c++) pooled[c] = 0;
    for (int y = top; y < bottom; y++) {
        const int8_t *row = ecl_int8_row(&step->source, y) + block * ECL_BLOCK;
        for (int x = left; x < right; x++)
            for (int c = 0; c < ECL_BLOCK; c++) {
                const int32_t value = row[x * channels + c] - INT8_MIN; /* not negative, so division rounds down */
                pooled[c] = !largest ? pooled[c] + value : value > pooled[c] ? value : pooled[c];
            }
    }
    for (int c = 0; c < ECL_BLOCK; c++) {
        if (!largest) pooled[c] = (2 * pooled[c] + count) / (2 * count);
        pooled[c] += INT8_MIN - step->source.blocks[block].zero_points[c] + step->output.blocks[block].zero_points[c];
    }
    for (int c = 0; c < ECL_BLOCK; c += LANES) store_bytes(output + c, load(pooled + c));
}

INLINE int within(int value, int end) { return value < 0 ? 0 : value > end ? end : value; }

void ecl_int8_pool(const ecl_int8_step *step, int first, int end) {
    const ecl_int8_layer *layer = step->layer;
    const int height = step->source.height, width = step->source.width;
    for (int y = first; y < end; y++) {
        int8_t *output = ecl_int8_row(&step->output, y);
        const int top = y * layer->stride_y - layer->pad_top;
        for (int x = 0, left = -layer->pad_left; x < layer->width; x++, left += layer->stride_x)
            for (int block = 0; block < layer->channels / ECL_BLOCK; block++, output += ECL_BLOCK)
                pool_block(step, block, within(top, height), within(top + layer->kernel_height, height),
                           within(left, width), within(left + layer->kernel_width, width), output);
    }
}
