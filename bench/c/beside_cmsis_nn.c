/* Counts the instructions of a network's convolutions in edgecl's kernels and in CMSIS-NN's, on the same shapes.
 *
 * CMSIS-NN reads the weights in another order, so its outputs mean nothing. The counts do not depend on them.
 */
#include "arm_nnfunctions.h"
#include "int8_layers.h"
#include "platform.h"

enum { FIRST, POINTWISE, DEPTHWISE, KINDS, ROOM = 1 << 19, MOST_CHANNELS = 1024 };

static struct {
    uint32_t ours[KINDS], theirs[KINDS], whole, refusals;
} counts;
static int counting;
static int8_t input[ROOM], output[ROOM], work[ROOM] __attribute__((aligned(8)));
static int32_t bias[MOST_CHANNELS], multipliers[MOST_CHANNELS], shifts[MOST_CHANNELS];
static float features[MOST_CHANNELS];

static int kind_of(const ecl_int8_layer *layer) {
    return layer->kind == ECL_INT8_DEPTHWISE ? DEPTHWISE : layer->source ? POINTWISE : FIRST;
}

typedef void kernel(const ecl_int8_step *, int, int);
kernel __real_ecl_int8_conv, __real_ecl_int8_depthwise; /* the linker's --wrap gives these names */

static void counted(kernel *run, const ecl_int8_step *step, int first, int end) {
    const uint64_t before = counting ? sim_instructions() : 0;
    run(step, first, end);
    if (counting) counts.ours[kind_of(step->layer)] += (uint32_t)(sim_instructions() - before);
}

void __wrap_ecl_int8_conv(const ecl_int8_step *step, int first, int end) {
    counted(__real_ecl_int8_conv, step, first, end);
}

void __wrap_ecl_int8_depthwise(const ecl_int8_step *step, int first, int end) {
    counted(__real_ecl_int8_depthwise, step, first, end);
}

static void run_theirs(const ecl_network *network, const ecl_int8_layer *layer) {
    cmsis_nn_dims from = {1, network->height, network->width, network->channels};
    if (layer->source) {
        const ecl_int8_layer *source = &network->layers[layer->source - 1];
        from = (cmsis_nn_dims){1, source->height, source->width, source->channels};
    }
    const int dense = layer->kind == ECL_INT8_CONV;
    const cmsis_nn_dims to = {1, layer->height, layer->width, layer->channels}, biases = {1, 1, 1, layer->channels};
    const cmsis_nn_dims filter = {dense ? layer->channels : 1, layer->kernel_height, layer->kernel_width, from.c};
    const cmsis_nn_tile stride = {layer->stride_x, layer->stride_y}, padding = {layer->pad_left, layer->pad_top};
    const cmsis_nn_conv_params conv = {128, -128, stride, padding, {1, 1}, {-128, 127}};
    const cmsis_nn_dw_conv_params depthwise = {128, -128, 1, stride, padding, {1, 1}, {-128, 127}};
    const cmsis_nn_per_channel_quant_params scales = {multipliers, shifts};
    const cmsis_nn_context context = {work, sizeof work};
    const int8_t *weights = network->constants + layer->constants_at;
    const uint64_t before = sim_instructions();
    const arm_cmsis_nn_status status =
        dense ? arm_convolve_wrapper_s8(&context, &conv, &scales, &from, input, &filter, weights, &biases, bias, &to,
                                        output)
              : arm_depthwise_conv_wrapper_s8(&context, &depthwise, &scales, &from, input, &filter, weights, &biases,
                                              bias, &to, output);
    counts.theirs[kind_of(layer)] += (uint32_t)(sim_instructions() - before);
    counts.refusals += status != ARM_CMSIS_NN_SUCCESS;
}

void sim_serve(void) {
    const ecl_network *network = &ecl_backbone;
    for (int i = 0; i < ROOM; i++) input[i] = (int8_t)(i * 37);
    for (int i = 0; i < MOST_CHANNELS; i++) multipliers[i] = 1 << 30, shifts[i] = -8;
    const uint64_t before = sim_instructions();
    ecl_network_embed(network, (const uint8_t *)input, (uint8_t *)work, features);
    counts.whole = (uint32_t)(sim_instructions() - before);
    counting = 1;
    ecl_network_embed(network, (const uint8_t *)input, (uint8_t *)work, features);
    for (const ecl_int8_layer *layer = network->layers; layer < network->layers + network->layer_count; layer++)
        if (layer->kind == ECL_INT8_CONV || layer->kind == ECL_INT8_DEPTHWISE) run_theirs(network, layer);
    sim_send(&counts, sizeof counts);
    sim_exit(SIM_DONE);
}
