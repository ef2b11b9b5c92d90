/* A weight's gradient as the sum of those of four bands of rows, on a LARGE_CORE.
 *
 * Threads may otherwise split only the outputs, and then each reads the whole input. Here each keeps to the rows
 * that its cache holds from the last layer. A single thread sums the same bands, so that the bits are the same.
 */
#include "kernels.h"
#include "vector.h"

#ifdef LARGE_CORE

enum { BANDS = 4, BAND_UNIT = 4 /* rows of a Winograd tile */, LEAST_PIXELS = 8 /* for each weight of an output */ };

static void band_gradients(
    const ecl_layer *layer, int n, ecl_range bands, const float *dy, const float *x, float *sums, int step,
    ecl_idle idle) {
    for (int band = bands.from; band < bands.to; band++) {
        const ecl_range rows = ecl_share(layer->output.height, BAND_UNIT, band, BANDS);
        float *sum = memset(sums + band * step, 0, (size_t)step * sizeof(float));
        if (ecl_winograd_add_weight_gradient(layer, n, rows, dy, x, 1, sum, idle)) continue;
        const float *own = dy + rows.from * n * layer->output.width * layer->output.channels;
        ecl_conv_add_weight_gradient(layer, n, rows, own, x, 1, sum);
    }
}

bool ecl_bands_add_weight_gradient(
    const ecl_layer *layer, int n, const float *dy, const float *x, float scale, float *sum, ecl_idle idle) {
    const int patch = layer->kernel * layer->kernel * layer->input.channels, count = patch * layer->output.channels;
    const int pixels = n * layer->output.height * layer->output.width;
    const int step = (count + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS;
    const ptrdiff_t room = idle.count / BANDS / LINE_FLOATS * LINE_FLOATS - step; /* for a thread */
    if (layer->output.height < BANDS * BAND_UNIT || pixels < LEAST_PIXELS * patch || room < 0) return false;
    const int shares = ecl_shares((int64_t)pixels * count, BANDS);
    ECL_FOR_EACH_SHARE(share, shares, band_gradients(
        layer, n, ecl_share(BANDS, 1, share, shares), dy, x, idle.floats, step,
        (ecl_idle){idle.floats + BANDS * step + share * room, room}));
    for (int band = 0; band < BANDS; band++) ecl_blend(count, 1, sum, scale, idle.floats + band * step, sum);
    return true;
}

#endif
