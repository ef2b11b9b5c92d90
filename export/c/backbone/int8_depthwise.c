/* Depthwise convolution. Padding is skipped, not multiplied: on a small image it is much of a 5x5 window. */
#include "int8_kernels.h"

/* Lists the places of a pixel's window that are not padding, and returns the list's end. */
static place *list_places(const ecl_int8_step *step, place *places, int y, int x) {
    const ecl_int8_layer *layer = step->layer;
    const ecl_int8_tensor *source = &step->source;
    const int channels = source->channels, width = layer->kernel_width;
    const int top = y * layer->stride_y - layer->pad_top, left = x * layer->stride_x - layer->pad_left;
    const int first = left < 0 ? -left : 0, end = left + width > source->width ? source->width - left : width;
    for (int i = top < 0 ? -top : 0; i < layer->kernel_height && top + i < source->height; i++) {
        const int32_t row = (int32_t)(ecl_int8_row(source, top + i) - source->values) + left * channels;
        for (int j = first; j < end; j++) *places++ = (place){row + j * channels, (i * width + j) * channels};
    }
    *places = (place){0, -1};
    return places;
}

INLINE void convolve(const ecl_int8_step *step, const place *places, const place *end, int offset, int count,
                     int8_t *output) {
    const int channels = step->output.channels, shift = step->layer->shift, hard_swish = step->layer->hard_swish;
    const int pixel_step = step->layer->stride_x * channels;
    const ecl_int8_block *block = step->output.blocks, *source_block = step->source.blocks;
    const int8_t *source = step->source.values + offset, *weights = step->weights;
    for (int c = 0; c < channels; c += ECL_BLOCK, block++, source_block++) {
        int32_t sums[TILE * ECL_BLOCK];
        multiply_window(sums, places, end, source + c, count, pixel_step, weights + c, source_block->zero_points,
                        block->bias);
        if (hard_swish)
            finish(sums, count, block, shift, 1, output + c, channels);
        else
            finish(sums, count, block, shift, 0, output + c, channels);
    }
}

NOINLINE void convolve_tile(const ecl_int8_step *step, const place *places, const place *end, int offset,
                            int8_t *output) {
    convolve(step, places, end, offset, TILE, output);
}

NOINLINE void convolve_pixel(const ecl_int8_step *step, const place *places, const place *end, int offset,
                             int8_t *output) {
    convolve(step, places, end, offset, 1, output);
}

void ecl_int8_depthwise(const ecl_int8_step *step, int first, int end) {
    const ecl_int8_layer *layer = step->layer;
    const int channels = layer->channels, stride = layer->stride_x;
    place places[LARGEST_WINDOW + 1];
    for (int y = first; y < end; y++) {
        int8_t *output = ecl_int8_row(&step->output, y);
        for (int x = 0; x < layer->width;) {
            /* The pixels whose windows meet neither side share one list. */
            const int left = x * stride - layer->pad_left, room = step->source.width - layer->kernel_width - left;
            const int alike = left < 0 || room < 0 ? 1 : room / stride + 1;
            const place *last = list_places(step, places, y, x);
            for (int done = 0, count; done < alike; done += count, output += count * channels) {
                count = alike - done < TILE ? 1 : TILE;
                (count == TILE ? convolve_tile : convolve_pixel)(step, places, last, done * stride * channels, output);
            }
            x += alike;
        }
    }
}
