/* Real scans with bytes changed, cut off or replaced by noise, each in a block of exactly its size. */
#include "fuzz.h"
#include "jpeg.h"

int main(void) {
    uint32_t refused = 0;
    for (int round = 0; round < 6000; round++) {
        const ecl_shape shape = {below(2) ? 3 : 1, 1 + (int)below(24), 1 + (int)below(24)};
        const uint32_t values = (uint32_t)ecl_values(shape), room = 1 + below(2000);
        uint8_t *image = malloc(values), *decoded = malloc(values), *payload = malloc(room);
        uint8_t *scratch = malloc((size_t)(2 * ((shape.height + 1) / 2) * ((shape.width + 1) / 2)));
        fill(image, values, 1 + below(256));
        uint32_t length = ecl_jpeg_recode(ecl_model.buffer.jpeg, shape, image, payload, room, scratch);
        if (length <= room) {
            CHECK(ecl_jpeg_decode(ecl_model.buffer.jpeg, shape, payload, length, decoded, scratch));
            CHECK(!memcmp(image, decoded, values));
        }
        length = ECL_LESSER(length, room);
        if (!below(4)) length = 1 + below(length);
        payload = realloc(payload, length);
        if (!below(8)) fill(payload, length, 256);
        for (uint32_t changes = below(4); changes--;) payload[below(length)] = below(4) ? (uint8_t)below(256) : 0xFF;
        refused += !ecl_jpeg_decode(ecl_model.buffer.jpeg, shape, payload, length, decoded, scratch);
        free(image), free(decoded), free(payload), free(scratch);
    }
    CHECK(refused > 600 && refused < 5700);
    return 0;
}
