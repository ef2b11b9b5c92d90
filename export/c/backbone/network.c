/* Runs the layers in order. Those whose outputs are large run a row at a time, as the next layer needs them. */
#include "network.h"

#include <stddef.h>

#include "int8_layers.h"

typedef struct {
    const ecl_network *network;
    const uint8_t *image;
    int8_t *scratch;
    uint16_t *made;
    ecl_allowance *allowance;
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

/* What `rows` of a layer cost. Rescaling an output is a pass over it. */
static uint32_t macs_of(const context *run, const ecl_int8_layer *layer, int rows) {
    const ecl_int8_tensor source = find_tensor(run, layer->source);
    int each = layer->kernel_height * layer->kernel_width;
    if (layer->kind == ECL_INT8_MEAN) each = source.height * source.width;
    each *= layer->kind == ECL_INT8_CONV ? source.channels : 2;
    return (uint32_t)(rows * layer->width * layer->channels) * (uint32_t)(each + ECL_VALUE_MACS);
}

static bool may_run(const context *run, const ecl_int8_layer *layer, int rows) {
    return !run->allowance->limited || ecl_take(run->allowance, macs_of(run, layer, rows));
}

/* Runs a layer whose whole output is held, on as many rows at once as are allowed. */
static bool run_layer(const context *run, int index) {
    const ecl_int8_layer *layer = &run->network->layers[index];
    const bool by_rows =
        layer->kind <= ECL_INT8_DEPTHWISE || layer->kind == ECL_INT8_MAX || layer->kind == ECL_INT8_AVERAGE;
    const int first = *run->made, step = by_rows && run->allowance->limited ? 1 : layer->height - first;
    int end = first;
    while (end < layer->height && may_run(run, layer, step)) end += step;
    if (end > first) run_rows(run, index, first, end);
    *run->made = (uint16_t)end;
    return end == layer->height;
}

/* Each layer from `first` to `last` makes a row as soon as the layer before it has made that row's window. */
static bool run_chain(const context *run, int first, int last) {
    const ecl_int8_layer *layers = run->network->layers + first;
    uint16_t *made = run->made;
    for (int end = last - first, at = end; made[end] < layers[end].height;) {
        int needed = made[at] * layers[at].stride_y - layers[at].pad_top + layers[at].kernel_height;
        if (at && made[at - 1] < needed && made[at - 1] < layers[at - 1].height) {
            at--;
        } else {
            if (!may_run(run, layers + at, 1)) return false;
            run_rows(run, first + at, made[at], made[at] + 1);
            made[at]++;
            at += at < end;
        }
    }
    return true;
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

/* Writes the features that a finished layer gives. */
static bool run_taps(const context *run, int index, float *features) {
    const ecl_network *network = run->network;
    const ecl_int8_layer *layer = &network->layers[index];
    for (int tap = 0, taken = 0; tap < network->tap_count; tap++) {
        if (network->taps[tap].source != index + 1) continue;
        if (!taken++ && !ecl_take(run->allowance, 2u * layer->height * layer->width * layer->channels)) return false;
        write_features(run, &network->taps[tap], features);
    }
    return true;
}

bool ecl_network_advance(
    const ecl_network *network, const uint8_t *image, uint8_t *scratch, float *features, ecl_network_progress *progress,
    ecl_allowance *allowance) {
    const context run = {network, image, (int8_t *)scratch, progress->made, allowance};
    while (progress->layer < network->layer_count) {
        int first = progress->layer, last = first;
        while (network->layers[last].rows < network->layers[last].height) last++;
        if (!(first < last ? run_chain(&run, first, last) : run_layer(&run, last))) return false;
        if (!run_taps(&run, last, features)) return false;
        *progress = (ecl_network_progress){.layer = (uint16_t)(last + 1), .has_input = true};
    }
    return true;
}

void ecl_network_embed(const ecl_network *network, const uint8_t *image, uint8_t *scratch, float *features) {
    ecl_network_advance(network, image, scratch, features, &(ecl_network_progress){0}, &(ecl_allowance){0});
}
