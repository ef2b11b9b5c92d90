/* The layers of the int8 network. Each saturates its output to int8; network.c applies any narrower limits. */
#ifndef ECL_INT8_LAYERS_H
#define ECL_INT8_LAYERS_H

#include "network.h"

typedef struct {
    int8_t *values;
    const ecl_int8_block *blocks; /* of the layer that makes it; none for the image */
    int channels;                 /* with the padding, so also the bytes of a pixel */
    int height, width, rows;
} ecl_int8_tensor;

/* A layer with its tensors found. */
typedef struct {
    const ecl_int8_layer *layer;
    ecl_int8_tensor source, second, output;
    const int8_t *weights; /* or the lookup table */
    const int8_t *image_zero_points;
    int8_t *work;
} ecl_int8_step;

static inline int8_t *ecl_int8_row(const ecl_int8_tensor *tensor, int y) {
    return tensor->values + y % tensor->rows * tensor->width * tensor->channels;
}

/* These make the rows from `first` up to `end`, which must follow one another in memory. */
void ecl_int8_conv(const ecl_int8_step *step, int first, int end);
void ecl_int8_depthwise(const ecl_int8_step *step, int first, int end);
void ecl_int8_pool(const ecl_int8_step *step, int first, int end);

/* These make the whole output. All but the mean may write over a source. */
void ecl_int8_mean(const ecl_int8_step *step);
void ecl_int8_multiply(const ecl_int8_step *step);
void ecl_int8_add(const ecl_int8_step *step);
void ecl_int8_lookup(const ecl_int8_step *step);

/* The sums over the image of a block of channels, less their zero points. */
void ecl_int8_channel_sums(const ecl_int8_tensor *tensor, int block, int32_t sums[ECL_BLOCK]);

#endif
