/* A weight's gradient as the sum of those of four bands of rows, on a LARGE_CORE.
 *
 * Threads may otherwise split only the outputs, and then each reads the whole input. Here each keeps to the rows
 * that its cache holds from the last layer. A single thread sums the same bands, so that the bits are the same.
 */
#include "kernels.h"
#include "vector.h"

#ifdef LARGE_CORE

enum { BANDS = 4, BAND_UNIT = 4 /* rows of a Winograd tile */, LEAST_PIXELS = 8 /* for each weight of an output */ };

typedef struct {
    const ecl_layer *layer;
    int n;
    const float *dy, *x;
    float *sums, *rooms; /* one of each for a band, `step` and `room` apart */
    ptrdiff_t step, room;
    ecl_slice *slice;
} operands;

static void band_gradients(const void *job, ecl_range bands) {
    const operands *of = job;
    const ecl_layer *layer = of->layer;
    const ecl_idle idle = {of->rooms + bands.from * of->room, of->room};
    for (int band = bands.from; band < bands.to; band++) {
        const ecl_range rows = ecl_share(layer->output.height, BAND_UNIT, band, BANDS);
        float *sum = of->sums + band * of->step;
        if (ECL_DUE(of->slice, of->step)) memset(sum, 0, (size_t)of->step * sizeof(float));
        if (ecl_winograd_add_weight_gradient(layer, of->n, rows, of->dy, of->x, 1, sum, idle, of->slice)) continue;
        const float *own = of->dy + rows.from * of->n * layer->output.width * layer->output.channels;
        ecl_conv_add_weight_gradient(layer, of->n, rows, own, of->x, 1, sum, of->slice);
    }
}

bool ecl_bands_add_weight_gradient(
    const ecl_layer *layer, int n, const float *dy, const float *x, float scale, float *sum, ecl_idle idle,
    ecl_slice *slice) {
    const int patch = layer->kernel * layer->kernel * layer->input.channels, count = patch * layer->output.channels;
    const int pixels = n * layer->output.height * layer->output.width;
    const int step = (count + LINE_FLOATS - 1) / LINE_FLOATS * LINE_FLOATS;
    const ptrdiff_t room = idle.count / BANDS / LINE_FLOATS * LINE_FLOATS - step;
    if (layer->output.height < BANDS * BAND_UNIT || pixels < LEAST_PIXELS * patch || room < 0) return false;
    const operands of = {layer, n, dy, x, idle.floats, idle.floats + BANDS * step, step, room, slice};
    ecl_split(band_gradients, &of, BANDS, 1, slice ? 1 : ecl_shares((int64_t)pixels * count, BANDS));
    for (int band = 0; band < BANDS; band++) ecl_blend(count, 1, sum, scale, idle.floats + band * step, sum, slice);
    return true;
}

#endif
