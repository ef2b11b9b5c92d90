/* Arithmetic that gives the same bits on every core, which the C library's exp and log do not. */
#ifndef ECL_NUMBERS_H
#define ECL_NUMBERS_H

#include <stdint.h>
#include <string.h>

#define ECL_LESSER(a, b) ((a) < (b) ? (a) : (b))
#define ECL_GREATER(a, b) ((a) > (b) ? (a) : (b))

float ecl_exp(float x);
float ecl_log(float x); /* of a normal, positive number */
uint64_t ecl_root(uint64_t x); /* rounded down; x is below 2^62 */
uint32_t ecl_crc(uint32_t crc, const void *bytes, uint32_t length); /* zlib's */
uint64_t ecl_draw(uint64_t *generator); /* SplitMix64 */

static inline uint32_t ecl_below(uint64_t *generator, uint32_t bound) {
    return (uint32_t)(ecl_draw(generator) % bound);
}

static inline uint32_t ecl_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float ecl_float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline int ecl_is_finite(float value) { return (ecl_bits_of(value) >> 23 & 255) != 255; }

/* Converts to float16, with ties rounded to even. The factor moves the exponent from one bias to the other. */
static inline uint16_t ecl_to_half(float value) {
    uint32_t bits = ecl_bits_of(value * 0x1p-112f), size = bits & 0x7FFFFFFF;
    size = (size + 0xFFF + (size >> 13 & 1)) >> 13;
    return (uint16_t)((bits >> 16 & 0x8000) | ECL_LESSER(size, 0x7BFFu));
}

static inline float ecl_from_half(uint32_t half) {
    return ecl_float_of((half & 0x8000) << 16 | (half & 0x7FFF) << 13) * 0x1p112f;
}

/* Rounds down to a byte, clamped to 0 to 255. A NaN gives 0. */
static inline uint8_t ecl_to_byte(float value) {
    value = value > 0 ? value : 0;
    return (uint8_t)(value < 255 ? value : 255);
}

#endif
