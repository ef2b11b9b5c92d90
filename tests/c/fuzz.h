/* What the C tests share. They are built with ASan and UBSan, and fail by their exit status. */
#include <stdio.h>
#include <stdlib.h>

#include "edgecl_model.h"
#include "numbers.h"

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)

static uint64_t generator = 1;

static uint32_t below(uint32_t bound) { return ecl_below(&generator, bound); }

static void fill(uint8_t *bytes, uint32_t length, uint32_t levels) {
    while (length--) *bytes++ = (uint8_t)below(levels);
}
