/* Latents and composites. Both are blocks of rows at 32, 16, 8 or 4 bits, as docs/formats.md lays them out. */
#include "kernels.h"
#include "learner.h"

#define SCALE_BYTES 4 /* a row's lowest value and its step, as halves */

typedef struct {
    const uint8_t *bytes;
    uint32_t rows, columns, bits;
} block;

static float half_at(const uint8_t *bytes) { return ecl_from_half(bytes[0] | (uint32_t)bytes[1] << 8); }

static void put_half(uint8_t *bytes, float value) {
    uint16_t half = ecl_to_half(value);
    memcpy(bytes, &half, sizeof half);
}

static float value_at(const block *packed, uint32_t row, uint32_t column) {
    uint32_t index = row * packed->columns + column;
    if (packed->bits == 16) return half_at(packed->bytes + 2 * index);
    if (packed->bits == 32) {
        float value;
        memcpy(&value, packed->bytes + 4 * index, sizeof value);
        return value;
    }
    const uint8_t *scales = packed->bytes + row * SCALE_BYTES, *levels = packed->bytes + packed->rows * SCALE_BYTES;
    int level = packed->bits == 8 ? levels[index] : levels[index / 2] >> index % 2 * 4 & 15;
    return (float)level * half_at(scales + 2) + half_at(scales);
}

void ecl_unpack_latent(const uint8_t *payload, float *values) {
    const block packed = {payload, 1, ecl_model.prefix.result_floats, ecl_model.buffer.bits};
    for (uint32_t i = 0; i < packed.columns; i++) values[i] = value_at(&packed, 0, i);
}

static void pack_levels(const float *values, uint32_t count, uint32_t bits, uint8_t *payload) {
    const int top = (1 << bits) - 1;
    float lowest = values[0], highest = values[0];
    for (uint32_t i = 0; i < count; i++)
        lowest = ECL_LESSER(values[i], lowest), highest = ECL_GREATER(values[i], highest);
    put_half(payload, lowest);
    lowest = half_at(payload);
    put_half(payload + 2, ECL_GREATER((highest - lowest) / (float)top, 1e-7f));
    const float step = half_at(payload + 2);
    uint8_t *levels = payload + SCALE_BYTES;
    for (uint32_t i = 0; i < count; i++) {
        int level = ECL_LESSER(ecl_to_byte((values[i] - lowest) / step + 0.5f), top);
        if (bits == 8) levels[i] = (uint8_t)level;
        else levels[i / 2] = (uint8_t)(i % 2 ? levels[i / 2] | level << 4 : level);
    }
}

void ecl_pack_latent(float *values, uint8_t *payload) {
    const uint32_t count = ecl_model.prefix.result_floats, bits = ecl_model.buffer.bits;
    if (bits == 32) memcpy(payload, values, count * sizeof(float));
    else if (bits == 16) for (uint32_t i = 0; i < count; i++) put_half(payload + 2 * i, values[i]);
    else pack_levels(values, count, bits, payload);
    ecl_unpack_latent(payload, values);
}

/* Composes an image (H, W, C): the sigmoid of a weighted sum of the class's components (C, h, w), enlarged. */
void ecl_compose(uint32_t slot, float *scratch, uint8_t *image) {
    const ecl_composites *sizes = &ecl_model.composites;
    const ecl_shape small = sizes->shape, large = ecl_model.image;
    const uint8_t *payload = sizes->payloads + slot / sizes->examples * sizes->payload_bytes;
    const block components = {payload, sizes->components, (uint32_t)ecl_values(small), sizes->bits};
    const block weights = {payload + sizes->component_bytes, sizes->components, sizes->examples, sizes->bits};
    const uint32_t example = slot % sizes->examples;
    for (uint32_t i = 0; i < components.columns; i++)
        scratch[i] = sizes->weighted ? 0 : value_at(&components, example, i);
    for (uint32_t row = 0; row < components.rows && sizes->weighted; row++) {
        float weight = value_at(&weights, row, example);
        for (uint32_t i = 0; i < components.columns; i++) scratch[i] += weight * value_at(&components, row, i);
    }
    for (int row = 0; row < large.height; row++) {
        ecl_between down = ecl_stretch(row, small.height, large.height);
        for (int column = 0; column < large.width; column++) {
            ecl_between across = ecl_stretch(column, small.width, large.width);
            for (int c = 0; c < large.channels; c++) {
                float sum = ecl_interpolate(scratch + c * small.height * small.width, down, small.width, across, 1);
                *image++ = ecl_to_byte(0.5f + 255 / (1 + ecl_exp(-sum)));
            }
        }
    }
}
