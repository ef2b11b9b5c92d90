/* Reference versions of conv.c's kernels: slow, and easy to check by eye. Define EDGECL_PLAIN to use them. */
#include "kernels.h"

#ifdef EDGECL_PLAIN

/* Runs `statement` for each product of a convolution, with its three offsets as `at_x`, `at_w` and `at_y`.
 * Those of one output are a piece. */
#define FOR_EACH_PRODUCT(statement) \
    const ecl_shape in = layer->input, out = layer->output; \
    const int k = layer->kernel; \
    const int line_values = out.width * out.channels; \
    for (int at_y = 0; at_y < (rows.to - rows.from) * n * line_values; at_y++) { \
        if (at_y % line_values == 0 && !ECL_OPENS(slice, ECL_SECTION)) { \
            at_y += line_values - 1; \
            continue; \
        } \
        if (!ECL_DUE(slice, k * k * in.channels)) continue; \
        int output = at_y % out.channels, column = at_y / out.channels % out.width; \
        int line = at_y / out.channels / out.width, image = line % n, row = rows.from + line / n; \
        for (int tap = 0; tap < k * k; tap++) { \
            int down = row * layer->stride + tap / k - k / 2, across = column * layer->stride + tap % k - k / 2; \
            if (down < 0 || down >= in.height || across < 0 || across >= in.width) continue; \
            int at_x = ((down * n + image) * in.width + across) * in.channels; \
            int at_w = (output * k * k + tap) * in.channels; \
            for (int input = 0; input < in.channels; input++, at_x++, at_w++) statement; \
        } \
    }

const float *ecl_transposed(const ecl_layer *layer, int n, const float *weights, float *spare, ecl_slice *slice) {
    return (void)layer, (void)n, (void)weights, (void)spare, (void)slice, NULL;
}

void ecl_conv(
    const ecl_layer *layer, int n, ecl_range rows, const float *x, const float *weights, const float *transposed,
    float *y, ecl_slice *slice) {
    (void)transposed;
    ecl_clear((rows.to - rows.from) * n * layer->output.width * layer->output.channels, y, slice);
    FOR_EACH_PRODUCT(y[at_y] += x[at_x] * weights[at_w])
}

void ecl_conv_add_input_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *weights, float *dx,
    ecl_slice *slice) {
    FOR_EACH_PRODUCT(dx[at_x] += layer->gain * dy[at_y] * weights[at_w])
}

void ecl_conv_add_weight_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *x, float scale, float *sum,
    ecl_slice *slice) {
    FOR_EACH_PRODUCT(sum[at_w] += scale * layer->gain * dy[at_y] * x[at_x])
}

#endif
