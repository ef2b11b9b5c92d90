/* The layers that change an image's size. Of equal maxima, the first in reading order counts. */
#include <float.h>

#include "kernels.h"
#include "numbers.h"

/* Pools one of the two convolution rows that make a row of 2x2 maxima. A place is 2 x down + across. */
void ecl_pool_row(const ecl_layer *layer, int n, int row, const float *conv_row, float *y, uint8_t *places) {
    const int channels = layer->output.channels, width = layer->output.width / 2, down = row % 2;
    int at = row / 2 * n * width * channels;
    for (int image = 0; image < n; image++) {
        const float *restrict left = conv_row + image * layer->output.width * channels;
        for (int column = 0; column < width; column++, left += 2 * channels, at += channels)
            for (int c = 0; c < channels; c++) {
                int across = left[channels + c] > left[c];
                float value = ECL_GREATER(left[channels + c], left[c]), best = down ? y[at + c] : -FLT_MAX;
                int wins = !down | (value > best);
                y[at + c] = ECL_GREATER(value, best);
                if (places) places[at + c] = (uint8_t)(wins * (2 * down + across) + !wins * places[at + c]);
            }
    }
}

void ecl_unpool_row(const ecl_layer *layer, int n, int row, const float *dy, const uint8_t *places, float *conv_row) {
    const int channels = layer->output.channels, width = layer->output.width / 2, down = row % 2;
    int at = row / 2 * n * width * channels;
    for (int image = 0; image < n; image++) {
        float *restrict left = conv_row + image * layer->output.width * channels;
        memset(left, 0, (size_t)(layer->output.width * channels) * sizeof(float));
        for (int column = 0; column < width; column++, left += 2 * channels, at += channels)
            for (int c = 0; c < channels; c++) { /* with no branch, which would go either way at random */
                uint32_t place = places[at + c], in_this_row = ((place >> 1) ^ (uint32_t)down) - 1;
                left[(int)(place & 1) * channels + c] = ecl_float_of(ecl_bits_of(dy[at + c]) & in_this_row);
            }
    }
}

/* In a 3x3 window of stride 2: the input that `place` names for output `at`, or -1 outside the image. */
static int pooled_from(const ecl_layer *layer, int n, int at, int place) {
    const ecl_shape in = layer->input;
    int pixel = at / in.channels, line = pixel / layer->output.width;
    int row = 2 * (line / n) + place / 3 - 1, column = 2 * (pixel % layer->output.width) + place % 3 - 1;
    if (row < 0 || row >= in.height || column < 0 || column >= in.width) return -1;
    return ((row * n + line % n) * in.width + column) * in.channels + at % in.channels;
}

void ecl_pool(const ecl_layer *layer, int n, const float *x, float *y, uint8_t *places, ecl_slice *slice) {
    const int channels = layer->output.channels;
    ECL_FOR_EACH_DUE(at, slice, n * ecl_values(layer->output), channels, 9)
        for (int place = 0, seen = 0; place < 9; place++) {
            int from = pooled_from(layer, n, at, place);
            if (from < 0) continue;
            for (int c = 0; c < channels; c++)
                if (!seen || x[from + c] > y[at + c]) {
                    y[at + c] = x[from + c];
                    if (places) places[at + c] = (uint8_t)place;
                }
            seen = 1;
        }
}

void ecl_pool_backward(
    const ecl_layer *layer, int n, const float *dy, const uint8_t *places, float *dx, ecl_slice *slice) {
    ecl_clear(n * ecl_values(layer->input), dx, slice);
    ECL_FOR_EACH_DUE(at, slice, n * ecl_values(layer->output), 1, 3)
        dx[pooled_from(layer, n, at, places[at])] += dy[at];
}

static int line_values(ecl_shape shape) { return shape.width * shape.channels; }

/* Runs the next statement for each input `i` that is due, with `at` the output of its image and channel. */
#define FOR_EACH_INPUT \
    ECL_FOR_EACH_DUE(line, slice, layer->input.height * n, 1, line_values(layer->input)) \
        for (int column = 0, i = line * line_values(layer->input); column < layer->input.width; column++) \
            for (int at = line % n * layer->input.channels, end = at + layer->input.channels; at < end; at++, i++)

void ecl_max(const ecl_layer *layer, int n, const float *x, float *y, uint32_t *places, ecl_slice *slice) {
    FOR_EACH_INPUT {
        if ((line >= n || column) && !(x[i] > y[at])) continue;
        y[at] = x[i];
        if (places) places[at] = (uint32_t)i;
    }
}

void ecl_max_backward(
    const ecl_layer *layer, int n, const float *dy, const uint32_t *places, float *dx, ecl_slice *slice) {
    ecl_clear(n * ecl_values(layer->input), dx, slice);
    ECL_FOR_EACH_DUE(at, slice, n * layer->input.channels, 1, 1) dx[places[at]] = dy[at];
}

void ecl_mean(const ecl_layer *layer, int n, const float *x, float *y, ecl_slice *slice) {
    const float share = 1 / (float)(layer->input.height * layer->input.width);
    ecl_clear(n * layer->input.channels, y, slice);
    FOR_EACH_INPUT y[at] += share * x[i];
}

void ecl_mean_backward(const ecl_layer *layer, int n, const float *dy, float *dx, ecl_slice *slice) {
    const float share = 1 / (float)(layer->input.height * layer->input.width);
    FOR_EACH_INPUT dx[i] = share * dy[at];
}

ecl_between ecl_stretch(int place, int small, int large) {
    float centre = ECL_GREATER(((float)place + 0.5f) * ((float)small / (float)large) - 0.5f, 0);
    int before = (int)centre;
    return (ecl_between){before, ECL_LESSER(before + 1, small - 1), centre - (float)before};
}

float ecl_interpolate(const float *x, ecl_between down, int row_step, ecl_between across, int column_step) {
    const float *upper = x + down.before * row_step, *lower = x + down.after * row_step;
    int left = across.before * column_step, right = across.after * column_step;
    float above = upper[left] + across.share * (upper[right] - upper[left]);
    float below = lower[left] + across.share * (lower[right] - lower[left]);
    return above + down.share * (below - above);
}

void ecl_enlarge(const ecl_layer *layer, int n, const float *x, float *y, ecl_slice *slice) {
    const ecl_shape in = layer->input, out = layer->output;
    ECL_FOR_EACH_DUE(line, slice, out.height * n, 1, 4 * line_values(out)) {
        const ecl_between down = ecl_stretch(line / n, in.height, out.height);
        const float *image = x + line % n * line_values(in);
        for (int column = 0, at = line * line_values(out); column < out.width; column++) {
            ecl_between across = ecl_stretch(column, in.width, out.width);
            for (int c = 0; c < in.channels; c++)
                y[at++] = ecl_interpolate(image + c, down, n * line_values(in), across, in.channels);
        }
    }
}
