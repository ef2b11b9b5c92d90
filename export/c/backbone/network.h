/* A frozen int8 network, which turns an image into features.
 *
 * edgecl/models/backbones/int8_layers.py defines the arithmetic, and every core gives the same bits as it does.
 * Tensors are int8 in rows (H, W, C). Their channels are padded to whole blocks, except the image's.
 */
#ifndef ECL_NETWORK_H
#define ECL_NETWORK_H

#include "allowance.h"

#include "../include/edgecl_sections.h"

enum { ECL_BLOCK = 8 };
enum { ECL_LONGEST_CHAIN = 8 }; /* of layers that run by rows together; int8_placement.py knows it too */

enum {
    ECL_INT8_CONV,
    ECL_INT8_DEPTHWISE,
    ECL_INT8_MEAN,
    ECL_INT8_MULTIPLY,
    ECL_INT8_ADD,
    ECL_INT8_MAX,
    ECL_INT8_AVERAGE,
    ECL_INT8_LOOKUP
};

/* The constants of ECL_BLOCK output channels. The bias of a convolution or an addition has the sources' zero
 * points folded in; that of a depthwise convolution has not. */
typedef struct {
    int32_t bias[ECL_BLOCK], multipliers[ECL_BLOCK], second_multipliers[ECL_BLOCK];
    int8_t zero_points[ECL_BLOCK];
} ecl_int8_block;

/* A layer and its output. Tensor 0 is the image, and tensor i + 1 is the output of layer i. */
typedef struct {
    uint32_t constants_at; /* its blocks, then its weights or its lookup table */
    uint32_t output_at;    /* in the scratch */
    uint32_t work_at;      /* in the scratch: where a convolution gathers its windows */
    uint16_t source, second_source;
    uint16_t channels, height, width;
    uint16_t rows; /* held at once; if fewer than `height`, row y is at y % rows, made as the next layer needs it */
    uint8_t kind, hard_swish, shift;
    int8_t low, high;
    uint8_t kernel_height, kernel_width, stride_y, stride_x, pad_top, pad_left;
} ecl_int8_layer;

/* A group of features: the mean of each channel of a tensor. */
typedef struct {
    uint32_t scales_at; /* floats, in the constants */
    uint32_t first_feature;
    uint16_t source, length;
} ecl_int8_tap;

typedef struct ecl_network {
    const ecl_int8_layer *layers;
    const ecl_int8_tap *taps;
    const int8_t *constants;
    uint32_t scratch_bytes, features;
    uint16_t layer_count, tap_count;
    uint16_t channels, height, width; /* of the image */
    int8_t zero_points[4];            /* of the image: what its padding stands for, less 128 */
} ecl_network;

/* The generated source defines it. */
extern const ecl_network ecl_backbone;

/* Writes the `network->features` features of an image. The groups are not yet scaled to length 1.
 *
 * `image` is in rows (H, W, C), and is only read. `scratch` has `network->scratch_bytes` bytes, aligned to 8,
 * and holds nothing between calls. Neither `image` nor `features` may lie in it. */
void ecl_network_embed(const ecl_network *network, const uint8_t *image, uint8_t *scratch, float *features);

/* How far an image has come. It starts as zeros. */
typedef struct {
    uint16_t layer;                   /* the first that is not finished */
    uint16_t made[ECL_LONGEST_CHAIN]; /* the rows of that layer, and of those that run with it */
    bool has_input;                   /* for a caller that enlarges the image first */
} ecl_network_progress;

/* Does as much of that as is allowed, a row of a layer at the least, and gives whether it is done. Until then, the
 * image, the scratch and the features must stay as they are. */
bool ecl_network_advance(
    const ecl_network *network, const uint8_t *image, uint8_t *scratch, float *features, ecl_network_progress *progress,
    ecl_allowance *allowance);

#endif
