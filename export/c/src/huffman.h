/* JPEG's entropy coding of one block: 64 quantised coefficients, in rows. `dc` is the plane's previous one. */
#ifndef ECL_HUFFMAN_H
#define ECL_HUFFMAN_H

#include "tables.h"

typedef struct {
    const uint8_t *from; /* when decoding */
    uint8_t *to;         /* when encoding */
    uint32_t room, at, held;
    int held_bits;
    bool broken;
} ecl_scan;

void ecl_put_block(ecl_scan *scan, const ecl_jpeg_tables *tables, const int32_t *block, int32_t *dc);
void ecl_end_scan(ecl_scan *scan);
void ecl_get_block(ecl_scan *scan, const ecl_jpeg_tables *tables, int32_t *block, int32_t *dc);

#endif
