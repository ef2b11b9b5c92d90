/* Convolution, as a matrix product of the weights and a few pixels' windows at a time. */
#include "int8_kernels.h"

/* Copies at least four bytes, by words. `flip` turns the image's pixels into int8. */
INLINE void copy_run(int8_t *to, const int8_t *from, int length, uint32_t flip) {
    uint32_t four;
    for (int at = 0; at < length - 4; at += 4) {
        memcpy(&four, from + at, 4), four ^= flip;
        memcpy(to + at, &four, 4);
    }
    memcpy(&four, from + length - 4, 4), four ^= flip;
    memcpy(to + length - 4, &four, 4);
}

/* One row of a window, a value at a time. Padding stands for zero, so it gets the zero points. */
NOINLINE void copy_with_padding(const ecl_int8_step *step, int8_t *to, const int8_t *row, int left) {
    const ecl_int8_tensor *source = &step->source;
    const ecl_int8_block *blocks = source->blocks;
    const int channels = source->channels, width = source->width, flip = blocks ? 0 : INT8_MIN;
    for (int x = left, end = left + step->layer->kernel_width; x < end; x++, to += channels) {
        if (row && x >= 0 && x < width)
            for (int c = 0; c < channels; c++) to[c] = (int8_t)(row[x * channels + c] ^ flip);
        else if (blocks)
            for (int c = 0; c < channels; c += ECL_BLOCK) memcpy(to + c, blocks[c / ECL_BLOCK].zero_points, ECL_BLOCK);
        else
            for (int c = 0; c < channels; c++) to[c] = step->image_zero_points[c];
    }
}

/* Copies the windows of `count` pixels of row `y`. The bytes that round each up to `length` meet weights of 0. */
NOINLINE void gather(const ecl_int8_step *step, int8_t *windows, int y, int x, int count, int length) {
    const ecl_int8_layer *layer = step->layer;
    const ecl_int8_tensor *source = &step->source;
    const int channels = source->channels, run = layer->kernel_width * channels, stride = layer->stride_x;
    const int top = y * layer->stride_y - layer->pad_top, left = x * stride - layer->pad_left;
    const int last_inside = source->width - layer->kernel_width;
    const int all_inside = left >= 0 && left + (count - 1) * stride <= last_inside;
    const uint32_t flip = source->blocks ? 0 : 0x80808080;
    for (int row_y = top, end = top + layer->kernel_height; row_y < end; row_y++, windows += run) {
        const int8_t *row = row_y >= 0 && row_y < source->height ? ecl_int8_row(source, row_y) : NULL;
        if (row && all_inside && count == TILE && run == 9) { /* the usual first layer: 3x3 on RGB */
            UNROLLED
            for (int pixel = 0; pixel < TILE; pixel++)
                copy_run(windows + pixel * length, row + (left + pixel * stride) * channels, 9, flip);
            continue;
        }
        for (int pixel = 0, at = left; pixel < count; pixel++, at += stride) {
            if (row && at >= 0 && at <= last_inside && run >= 4)
                copy_run(windows + pixel * length, row + at * channels, run, flip);
            else
                copy_with_padding(step, windows + pixel * length, row, at);
        }
    }
}

INLINE void convolve(const ecl_int8_step *step, const int8_t *windows, int count, int length, int8_t *output) {
    const int channels = step->output.channels, shift = step->layer->shift, hard_swish = step->layer->hard_swish;
    const ecl_int8_block *block = step->output.blocks, *end = block + channels / ECL_BLOCK;
    const int8_t *weights = step->weights;
    int8_t *tile = step->work;
    pack_tile(tile, windows, count, length);
    for (; block < end; block++, weights += length * ECL_BLOCK, output += ECL_BLOCK) {
        int32_t sums[TILE * ECL_BLOCK];
        multiply_tile(sums, tile, count, length, weights, block->bias);
        if (hard_swish)
            finish(sums, count, block, shift, 1, output, channels);
        else
            finish(sums, count, block, shift, 0, output, channels);
    }
}

NOINLINE void convolve_tile(const ecl_int8_step *step, const int8_t *windows, int length, int8_t *output) {
    convolve(step, windows, TILE, length, output);
}

NOINLINE void convolve_pixel(const ecl_int8_step *step, const int8_t *window, int length, int8_t *output) {
    convolve(step, window, 1, length, output);
}

void ecl_int8_conv(const ecl_int8_step *step, int first, int end) {
    const ecl_int8_layer *layer = step->layer;
    const int length = (layer->kernel_height * layer->kernel_width * step->source.channels + 3) / 4 * 4;
    /* A 1x1 convolution finds its windows in the source, and its tiles may span rows. */
    const int in_place = layer->source && layer->kernel_height * layer->kernel_width == 1 &&
                         layer->stride_y * layer->stride_x == 1;
    const int pixels = in_place ? (end - first) * layer->width : layer->width;
    int8_t *gathered = step->work + 2 * TILE * ((length + 15) / 16 * 16);
    for (int y = first; y < (in_place ? first + 1 : end); y++) {
        const int8_t *row = in_place ? ecl_int8_row(&step->source, y) : NULL;
        int8_t *output = ecl_int8_row(&step->output, y);
        for (int x = 0, count; x < pixels; x += count, output += count * layer->channels) {
            count = pixels - x < TILE ? 1 : TILE;
            if (!in_place) gather(step, gathered, y, x, count, length);
            (count == TILE ? convolve_tile : convolve_pixel)(step, in_place ? row + x * length : gathered, length, output);
        }
    }
}
