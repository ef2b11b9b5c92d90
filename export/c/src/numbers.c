#include "numbers.h"

#include <math.h>

#define LN2_HIGH 0.693359375f /* few bits, so that its multiples are exact */
#define LN2_LOW (-2.12194440e-4f)

float ecl_exp(float x) {
    if (!(x > -87)) return 0;
    x = ECL_LESSER(x, 88);
    int power = (int)(x * 1.44269504f + 127.5f) - 127;
    float rest = x - (float)power * LN2_HIGH - (float)power * LN2_LOW, series = 1;
    for (int term = 7; term > 0; term--) series = 1 + series * rest / (float)term;
    return series * ecl_float_of((uint32_t)(power + 127) << 23);
}

float ecl_log(float x) {
    /* x is a power of two times a number within a factor of sqrt(2) of 1. */
    int power = (int)((ecl_bits_of(x) + 0x4AFB0D) >> 23) - 127;
    float near = ecl_float_of(ecl_bits_of(x) - ((uint32_t)power << 23));
    float ratio = (near - 1) / (near + 1), series = 0;
    for (int term = 9; term > 0; term -= 2) series = 2 / (float)term + series * ratio * ratio;
    return (float)power * LN2_HIGH + ((float)power * LN2_LOW + series * ratio);
}

uint64_t ecl_root(uint64_t x) {
    uint64_t root = (uint32_t)sqrtf((float)x);
    while (root * root > x) root--;
    while ((root + 1) * (root + 1) <= x) root++;
    return root;
}

uint32_t ecl_crc(uint32_t crc, const void *bytes, uint32_t length) {
#define SHIFTED(n) ((n) >> 1 ^ ((n) & 1) * 0xEDB88320u)
#define NIBBLE(n) SHIFTED(SHIFTED(SHIFTED(SHIFTED(n##u))))
    static const uint32_t table[16] = {
        NIBBLE(0), NIBBLE(1), NIBBLE(2), NIBBLE(3), NIBBLE(4), NIBBLE(5), NIBBLE(6), NIBBLE(7),
        NIBBLE(8), NIBBLE(9), NIBBLE(10), NIBBLE(11), NIBBLE(12), NIBBLE(13), NIBBLE(14), NIBBLE(15),
    };
    crc = ~crc;
    for (const uint8_t *byte = bytes; length--; byte++) {
        crc ^= *byte;
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

uint64_t ecl_draw(uint64_t *generator) {
    uint64_t word = *generator += 0x9E3779B97F4A7C15u;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9u;
    word = (word ^ word >> 27) * 0x94D049BB133111EBu;
    return word ^ word >> 31;
}
