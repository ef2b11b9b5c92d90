/* Packs activations into fewer bits, between the forward pass and the backward one. */
#include "kernels.h"
#include "numbers.h"

#define LEAST_STEP 1e-12f /* a channel of equal values would have a step of 0 */

static void pack_levels(
    int count, int channels, const float *x, uint8_t *restrict levels, float *lowest, float *step, ecl_slice *slice) {
    float *highest = step;
    if (ECL_DUE(slice, channels * ECL_VALUE_MACS))
        for (int c = 0; c < channels; c++) lowest[c] = highest[c] = x[c];
    ECL_FOR_EACH_DUE(i, slice, count, channels, 1)
        for (int c = 0; c < channels; c++) {
            lowest[c] = ECL_LESSER(x[i + c], lowest[c]);
            highest[c] = ECL_GREATER(x[i + c], highest[c]);
        }
    if (ECL_DUE(slice, channels * ECL_VALUE_MACS))
        for (int c = 0; c < channels; c++) step[c] = ECL_GREATER((highest[c] - lowest[c]) / 255, LEAST_STEP);
    ECL_FOR_EACH_DUE(i, slice, count, channels, 2)
        for (int c = 0; c < channels; c++) levels[i + c] = ecl_to_byte((x[i + c] - lowest[c]) / step[c] + 0.5f);
}

void ecl_pack(
    int pixels, int channels, int bits, const float *x, void *packed, float *lowest, float *step, ecl_slice *slice) {
    const int count = pixels * channels;
    if (bits == 8) pack_levels(count, channels, x, packed, lowest, step, slice);
    if (bits == 16) ECL_FOR_EACH_DUE(i, slice, count, 1, 2) ((uint16_t *)packed)[i] = ecl_to_half(x[i]);
    if (bits == 1)
        ECL_FOR_EACH_DUE(i, slice, count, 8, 1) {
            unsigned open = 0;
            for (int bit = ECL_LESSER(8, count - i); bit--;) open = 2 * open + (x[i + bit] > 0);
            ((uint8_t *)packed)[i / 8] = (uint8_t)open;
        }
}

void ecl_unpack(
    int pixels, int channels, int bits, const void *packed, const float *lowest, const float *step, float *y,
    ecl_slice *slice) {
    const int count = pixels * channels;
    if (bits == 16)
        ECL_FOR_EACH_DUE(i, slice, count, 1, 2) y[i] = ecl_from_half(((const uint16_t *)packed)[i]);
    else
        ECL_FOR_EACH_DUE(i, slice, count, channels, 1)
            for (int c = 0; c < channels; c++) y[i + c] = (float)((const uint8_t *)packed)[i + c] * step[c] + lowest[c];
}

void ecl_gate_by_mask(int count, const uint8_t *mask, const float *x, float *y, ecl_slice *slice) {
    ECL_FOR_EACH_DUE(i, slice, count, 1, 1) y[i] = x[i] * (float)(mask[i >> 3] >> (i & 7) & 1);
}
