/* Random crop, flip and colour, with the same random numbers as in Python. Images are (H, W, C). */
#include "learner.h"

#define MIDDLE 120 /* the grey that contrast turns about */
#define SATURATION (8.0f / 3) /* it varies this many times as far as the contrast */

/* The index of a pixel under mirrored padding: 2 1 | 0 1 2 3 | 2 1, for a side of 4. */
static int mirrored(int place, int side) {
    place = ECL_GREATER(place, -place);
    return place < side ? place : 2 * (side - 1) - place;
}

void ecl_crop_and_flip(uint64_t *generator, const uint8_t *image, uint8_t *moved) {
    const ecl_shape shape = ecl_model.image;
    const int crop = ecl_model.recipe.crop;
    if (!crop && !ecl_model.recipe.flip) {
        memcpy(moved, image, (size_t)ecl_values(shape));
        return;
    }
    int top = (int)ecl_below(generator, 2 * (uint32_t)crop + 1) - crop;
    int left = (int)ecl_below(generator, 2 * (uint32_t)crop + 1) - crop;
    bool flip = ecl_model.recipe.flip && ecl_below(generator, 2);
    for (int row = 0; row < shape.height; row++) {
        const uint8_t *line = image + mirrored(top + row, shape.height) * shape.width * shape.channels;
        for (int column = 0; column < shape.width; column++) {
            int from = mirrored(left + (flip ? shape.width - 1 - column : column), shape.width) * shape.channels;
            for (int c = 0; c < shape.channels; c++) *moved++ = line[from + c];
        }
    }
}

void ecl_mirror(const uint8_t *image, uint8_t *mirrored_image) {
    const ecl_shape shape = ecl_model.image;
    for (int row = 1; row <= shape.height; row++)
        for (int column = 1; column <= shape.width; column++)
            for (int c = 0; c < shape.channels; c++)
                *mirrored_image++ = image[(row * shape.width - column) * shape.channels + c];
}

void ecl_jitter(uint64_t *generator, uint8_t *image) {
    const int channels = ecl_model.image.channels, count = ecl_values(ecl_model.image);
    uint64_t words[2];
    words[0] = ecl_draw(generator), words[1] = ecl_draw(generator);
    float draws[9], gains[3] = {0}, offsets[3] = {0};
    for (int i = 0; i < 9; i++) draws[i] = ((float)((const int8_t *)words)[i] + 0.5f) * (ecl_model.recipe.jitter / 128);
    const float contrast = draws[0], brightness = draws[1], saturation = draws[2] * SATURATION;
    for (int c = 0; c < 3; c++) {
        gains[c] = (1 + contrast) * (1 + draws[3 + c] / 4);
        offsets[c] = MIDDLE * (1 - gains[c]) + 255 * (brightness / 2 + draws[6 + c] / 8) + 0.5f;
    }
    if (channels == 1)
        for (int i = 0; i < count; i++) image[i] = ecl_to_byte((float)image[i] * gains[0] + offsets[0]);
    else
        for (uint8_t *pixel = image; pixel < image + count; pixel += 3) {
            float grey = (float)(pixel[0] + pixel[1] + pixel[2]) * (saturation / 3);
            for (int c = 0; c < 3; c++)
                pixel[c] = ecl_to_byte(((float)pixel[c] * (1 - saturation) + grey) * gains[c] + offsets[c]);
        }
}
