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

void ecl_pool(const ecl_layer *layer, int n, const float *x, float *y, uint8_t *places) {
    const int channels = layer->output.channels;
    for (int at = 0; at < n * ecl_values(layer->output); at += channels)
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

void ecl_pool_backward(const ecl_layer *layer, int n, const float *dy, const uint8_t *places, float *dx) {
    memset(dx, 0, (size_t)(n * ecl_values(layer->input)) * sizeof(float));
    for (int at = 0; at < n * ecl_values(layer->output); at++) dx[pooled_from(layer, n, at, places[at])] += dy[at];
}

/* Runs the next statement for each input `i`, with `at` the output of its image and channel. */
#define FOR_EACH_INPUT \
    for (int line = 0, i = 0; line < layer->input.height * n; line++) \
        for (int column = 0, own = line % n * layer->input.channels; column < layer->input.width; column++) \
            for (int at = own; at < own + layer->input.channels; at++, i++)

void ecl_max(const ecl_layer *layer, int n, const float *x, float *y, uint32_t *places) {
    FOR_EACH_INPUT {
        if ((line >= n || column) && !(x[i] > y[at])) continue;
        y[at] = x[i];
        if (places) places[at] = (uint32_t)i;
    }
}

void ecl_max_backward(const ecl_layer *layer, int n, const float *dy, const uint32_t *places, float *dx) {
    memset(dx, 0, (size_t)(n * ecl_values(layer->input)) * sizeof(float));
    for (int at = 0; at < n * layer->input.channels; at++) dx[places[at]] = dy[at];
}

void ecl_mean(const ecl_layer *layer, int n, const float *x, float *y) {
    const float share = 1 / (float)(layer->input.height * layer->input.width);
    memset(y, 0, (size_t)(n * layer->input.channels) * sizeof(float));
    FOR_EACH_INPUT y[at] += share * x[i];
}

void ecl_mean_backward(const ecl_layer *layer, int n, const float *dy, float *dx) {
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

void ecl_enlarge(const ecl_layer *layer, int n, const float *x, float *y) {
    const ecl_shape in = layer->input, out = layer->output;
    const int line_values = in.width * in.channels;
    for (int line = 0; line < out.height * n; line++) {
        ecl_between down = ecl_stretch(line / n, in.height, out.height);
        for (int column = 0; column < out.width; column++) {
            ecl_between across = ecl_stretch(column, in.width, out.width);
            for (int c = 0; c < in.channels; c++)
                *y++ = ecl_interpolate(x + line % n * line_values + c, down, n * line_values, across, in.channels);
        }
    }
}
