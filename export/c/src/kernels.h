/* Each kind of layer, forward and backward.
 *
 * Activations and their gradients are (H, N, W, C): one row of all N images lies together, so a convolution can
 * work a row at a time on the whole batch. A convolution's weights are (out, k, k, in).
 *
 * A kernel that takes a `slice` does only the pieces that are due, on one thread. The others are one piece each.
 */
#ifndef ECL_KERNELS_H
#define ECL_KERNELS_H

#include "slice.h"
#include "tables.h"

/* For a quicker ecl_conv: the weights in `spare` as (k, k, in, out), with `out` rounded up to 16. It gives null if
 * `spare` is, or if that would not pay. */
const float *ecl_transposed(const ecl_layer *layer, int n, const float *weights, float *spare, ecl_slice *slice);

/* These three cover the output's `rows`, and `y` or `dy` points at the first of them. They are in conv.c, and
 * their plain twins in conv_plain.c. */
void ecl_conv(
    const ecl_layer *layer, int n, ecl_range rows, const float *x, const float *weights, const float *transposed,
    float *y, ecl_slice *slice);
void ecl_conv_add_input_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *weights, float *dx,
    ecl_slice *slice);
void ecl_conv_add_weight_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *x, float scale, float *sum,
    ecl_slice *slice);

/* Floats of the arena that nothing needs during an operation. */
typedef struct {
    float *floats;
    ptrdiff_t count;
} ecl_idle;

/* Quicker ways on a LARGE_CORE, in winograd.c and bands.c. Each does nothing and gives false if the layer does not
 * suit it or `idle` is too small. `y` and `dy` point at the first row of all, and `y` and `dx` are overwritten.
 * `rows` starts at a multiple of 4, and ends at one or at the last row. */
bool ecl_winograd(
    const ecl_layer *layer, int n, const float *x, const float *weights, float *y, ecl_idle idle, ecl_slice *slice);
bool ecl_winograd_input_gradient(
    const ecl_layer *layer, int n, const float *dy, const float *weights, float *dx, ecl_idle idle, ecl_slice *slice);
bool ecl_winograd_add_weight_gradient(
    const ecl_layer *layer, int n, ecl_range rows, const float *dy, const float *x, float scale, float *sum,
    ecl_idle idle, ecl_slice *slice);
bool ecl_bands_add_weight_gradient(
    const ecl_layer *layer, int n, const float *dy, const float *x, float scale, float *sum, ecl_idle idle,
    ecl_slice *slice);

/* c = a b, or c += a b if it `continues`. The columns are whole vectors. The other numbers are steps, in floats. */
typedef struct {
    int rows, depth, columns;
    const float *a, *b;
    float *c;
    ptrdiff_t a_row, a_column, b_row, c_row;
    bool continues;
} ecl_product;
void ecl_multiply(const ecl_product *product);
/* (rows, columns) -> (columns, rows). The steps are from row to row. */
void ecl_transpose(int rows, int columns, const float *from, ptrdiff_t from_step, float *to, ptrdiff_t to_step);

/* BatchNorm, on `pixels` vectors of `channels`. `vectors` is weight, bias, running mean, running variance.
 * Threads need `spare`, with two floats a channel for each 64 pixels. It may be null. */
void ecl_norm_measure(
    int pixels, int channels, const float *x, float momentum, float *vectors, float *mean, float *inverse,
    float *spare, ecl_slice *slice);
void ecl_norm_recall(int channels, const float *vectors, float *mean, float *inverse);
void ecl_norm(
    int pixels, int channels, const float *x, const float *vectors, const float *mean, const float *inverse, float *y,
    ecl_slice *slice);
/* `sums` gets the gradients of the weight and the bias. */
void ecl_norm_backward(
    int pixels, int channels, const float *dy, const float *x, const float *vectors, const float *mean,
    const float *inverse, float *dx, float *sums, float *spare, ecl_slice *slice);

/* Value by value. The result may lie on any operand. */
void ecl_clear(int count, float *y, ecl_slice *slice);
void ecl_gate(int count, const float *test, const float *x, float *y, ecl_slice *slice); /* x if test > 0, else 0 */
void ecl_blend(int count, float a_factor, const float *a, float b_factor, const float *b, float *y, ecl_slice *slice);
void ecl_approach(int count, float rate, const float *goal, float *y, ecl_slice *slice);

/* `places` notes where each maximum stood. It is null when predicting. */
void ecl_pool_row(const ecl_layer *layer, int n, int row, const float *conv_row, float *y, uint8_t *places);
void ecl_unpool_row(const ecl_layer *layer, int n, int row, const float *dy, const uint8_t *places, float *conv_row);
void ecl_pool(const ecl_layer *layer, int n, const float *x, float *y, uint8_t *places, ecl_slice *slice);
void ecl_pool_backward(
    const ecl_layer *layer, int n, const float *dy, const uint8_t *places, float *dx, ecl_slice *slice);
void ecl_max(const ecl_layer *layer, int n, const float *x, float *y, uint32_t *places, ecl_slice *slice);
void ecl_max_backward(
    const ecl_layer *layer, int n, const float *dy, const uint32_t *places, float *dx, ecl_slice *slice);
void ecl_mean(const ecl_layer *layer, int n, const float *x, float *y, ecl_slice *slice);
void ecl_mean_backward(const ecl_layer *layer, int n, const float *dy, float *dx, ecl_slice *slice);

/* Linear between pixel centres, with the edges repeated. */
typedef struct {
    int before, after;
    float share; /* of `after` */
} ecl_between;
ecl_between ecl_stretch(int place, int small, int large);
float ecl_interpolate(const float *x, ecl_between down, int row_step, ecl_between across, int column_step);
void ecl_enlarge(const ecl_layer *layer, int n, const float *x, float *y, ecl_slice *slice);

/* Activations in 1, 8 or 16 bits. One bit says that a ReLU was open; eight are even levels for each channel. */
void ecl_pack(
    int pixels, int channels, int bits, const float *x, void *packed, float *lowest, float *step, ecl_slice *slice);
void ecl_unpack(
    int pixels, int channels, int bits, const void *packed, const float *lowest, const float *step, float *y,
    ecl_slice *slice);
void ecl_gate_by_mask(int count, const uint8_t *mask, const float *x, float *y, ecl_slice *slice);

#endif
