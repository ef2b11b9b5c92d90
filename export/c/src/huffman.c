/* JPEG's Huffman coding, as in ITU T.81, annex F. */
#include "huffman.h"

#include <string.h>

enum { END_OF_BLOCK = 0x00, SIXTEEN_ZEROS = 0xF0, MOST_BITS = 11 };

static const uint8_t ZIGZAG[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

static void put_byte(ecl_scan *scan, uint8_t byte) {
    if (scan->at < scan->room) scan->to[scan->at] = byte;
    scan->at++;
}

static void put_bits(ecl_scan *scan, uint32_t bits, int count) {
    scan->held = scan->held << count | (bits & ((1u << count) - 1));
    for (scan->held_bits += count; scan->held_bits >= 8;) {
        uint8_t byte = (uint8_t)(scan->held >> (scan->held_bits -= 8));
        put_byte(scan, byte);
        if (byte == 0xFF) put_byte(scan, 0); /* so that it is no marker */
    }
}

/* Writes a coefficient: a symbol for the zeros before it and its number of bits, then those bits. */
static void put_value(ecl_scan *scan, const ecl_huffman *table, int zeros, int32_t value) {
    int bits = 0;
    for (int32_t size = value < 0 ? -value : value; size; size >>= 1) bits++;
    put_bits(scan, table->codes[16 * zeros + bits], table->lengths[16 * zeros + bits]);
    put_bits(scan, (uint32_t)(value - (value < 0)), bits);
}

void ecl_put_block(ecl_scan *scan, const ecl_jpeg_tables *tables, const int32_t *block, int32_t *dc) {
    int zeros = 0;
    put_value(scan, &tables->dc, 0, block[0] - *dc);
    *dc = block[0];
    for (int i = 1; i < 64; i++) {
        if (!block[ZIGZAG[i]]) {
            zeros++;
            continue;
        }
        for (; zeros > 15; zeros -= 16) put_value(scan, &tables->ac, 15, 0);
        put_value(scan, &tables->ac, zeros, block[ZIGZAG[i]]);
        zeros = 0;
    }
    if (zeros) put_value(scan, &tables->ac, 0, 0);
}

void ecl_end_scan(ecl_scan *scan) { put_bits(scan, 0xFF, -scan->held_bits & 7); }

static int get_bit(ecl_scan *scan) {
    if (!scan->held_bits) {
        scan->broken |= scan->at >= scan->room;
        scan->held = scan->broken ? 0 : scan->from[scan->at++];
        if (scan->held == 0xFF) scan->broken |= scan->at >= scan->room || scan->from[scan->at++];
        scan->held_bits = 8;
    }
    return (int)(scan->held >> --scan->held_bits & 1);
}

/* Reads a symbol. The codes of one length are consecutive numbers, so `code` is kept as its distance from the first
 * of them. */
static int get_symbol(ecl_scan *scan, const ecl_huffman *table) {
    for (int length = 0, code = 0, passed = 0; length < 16; length++) {
        code = 2 * code + get_bit(scan);
        if (code < table->counts[length]) return table->symbols[(passed + code) & 255];
        code -= table->counts[length];
        passed += table->counts[length];
    }
    scan->broken = true;
    return END_OF_BLOCK;
}

static int32_t get_value(ecl_scan *scan, int bits) {
    int32_t value = 0;
    scan->broken |= bits > MOST_BITS;
    if (!bits || scan->broken) return 0;
    for (int i = 0; i < bits; i++) value = 2 * value + get_bit(scan);
    return value >> (bits - 1) ? value : value + 1 - (1 << bits);
}

void ecl_get_block(ecl_scan *scan, const ecl_jpeg_tables *tables, int32_t *block, int32_t *dc) {
    memset(block, 0, 64 * sizeof *block);
    block[0] = *dc += get_value(scan, get_symbol(scan, &tables->dc));
    for (int i = 1; i < 64 && !scan->broken; i++) {
        int symbol = get_symbol(scan, &tables->ac);
        if (symbol == END_OF_BLOCK) return;
        i += symbol / 16;
        if (symbol == SIXTEEN_ZEROS) continue;
        scan->broken |= i > 63;
        if (i < 64) block[ZIGZAG[i]] = get_value(scan, symbol % 16);
    }
}
