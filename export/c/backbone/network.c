/* Runs the layers in order. Those whose outputs are large run a row at a time, as the next layer needs them. */
#include "network.h"

#include <stddef.h>

#include "int8_layers.h"

enum { LONGEST_CHAIN = 8 }; /* of layers that run by rows together; int8_placement.py knows it too */

typedef struct {
    const ecl_network *network;
    const uint8_t *image;
    int8_t *scratch;
} context;

static ecl_int8_tensor find_tensor(const context *run, int number) {
    const ecl_network *network = run->network;
    if (!number) {
        int8_t *pixels = (int8_t *)(uintptr_t)run->image; /* never written: no layer's output is tensor 0 */
        return (ecl_int8_tensor){pixels, NULL, network->channels, network->height, network->width, network->height};
    }
    const ecl_int8_layer *layer = &network->layers[number - 1];
    const void *blocks = network->constants + layer->constants_at;
    int8_t *values = run->scratch + layer->output_at;
    return (ecl_int8_tensor){values, blocks, layer->channels, layer->height, layer->width, layer->rows};
}

static void clip(int8_t *values, int count, int8_t low, int8_t high) {
    for (int i = 0; i < count; i++) values[i] = values[i] < low ? low : values[i] > high ? high : values[i];
}

static void run_rows(const context *run, int index, int first, int end) {
    const ecl_int8_layer *layer = &run->network->layers[index];
    ecl_int8_step step;
    step.layer = layer;
    step.source = find_tensor(run, layer->source);
    step.second = find_tensor(run, layer->second_source);
    step.output = find_tensor(run, index + 1);
    step.weights = (const int8_t *)(step.output.blocks + layer->channels / ECL_BLOCK);
    step.image_zero_points = run->network->zero_points;
    step.work = run->scratch + layer->work_at;
    switch (layer->kind) {
    case ECL_INT8_CONV: ecl_int8_conv(&step, first, end); break;
    case ECL_INT8_DEPTHWISE: ecl_int8_depthwise(&step, first, end); break;
    case ECL_INT8_MEAN: ecl_int8_mean(&step); break;
    case ECL_INT8_MULTIPLY: ecl_int8_multiply(&step); break;
    case ECL_INT8_ADD: ecl_int8_add(&step); break;
    case ECL_INT8_LOOKUP: ecl_int8_lookup(&step); break;
    default: ecl_int8_pool(&step, first, end);
    }
    if (layer->low > INT8_MIN || layer->high < INT8_MAX)
        clip(ecl_int8_row(&step.output, first), (end - first) * layer->width * layer->channels, layer->low,
             layer->high);
}

/* Each layer from `first` to `last` makes a row as soon as the layer before it has made that row's window. */
static void run_chain(const context *run, int first, int last) {
    const ecl_int8_layer *layers = run->network->layers + first;
    int made[LONGEST_CHAIN] = {0}, end = last - first, at = end;
    while (made[end] < layers[end].height) {
        int needed = made[at] * layers[at].stride_y - layers[at].pad_top + layers[at].kernel_height;
        if (at && made[at - 1] < needed && made[at - 1] < layers[at - 1].height) {
            at--;
        } else {
            run_rows(run, first + at, made[at], made[at] + 1);
            made[at]++;
            at += at < end;
        }
    }
}

static void write_features(const context *run, const ecl_int8_tap *tap, float *features) {
    const ecl_int8_tensor tensor = find_tensor(run, tap->source);
    const float *scales = (const void *)(run->network->constants + tap->scales_at);
    int32_t sums[ECL_BLOCK];
    for (int channel = 0; channel < tap->length; channel++) {
        if (channel % ECL_BLOCK == 0) ecl_int8_channel_sums(&tensor, channel / ECL_BLOCK, sums);
        features[tap->first_feature + (uint32_t)channel] = (float)sums[channel % ECL_BLOCK] * scales[channel];
    }
}

void ecl_network_embed(const ecl_network *network, const uint8_t *image, uint8_t *scratch, float *features) {
    const context run = {network, image, (int8_t *)scratch};
    for (int first = 0, last = 0; first < network->layer_count; first = ++last) {
        while (network->layers[last].rows < network->layers[last].height) last++;
        if (first < last)
            run_chain(&run, first, last);
        else
            run_rows(&run, last, 0, network->layers[last].height);
        for (int tap = 0; tap < network->tap_count; tap++)
            if (network->taps[tap].source == last + 1) write_features(&run, &network->taps[tap], features);
    }
}
