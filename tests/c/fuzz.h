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

static int digest_piece(void *context, const void *bytes, uint32_t length) {
    const int is_head = length == EDGECL_PAGE_BYTES && !memcmp(bytes, "ECLK", 4);
    if (!is_head) *(uint32_t *)context = ecl_crc(*(uint32_t *)context, bytes, length);
    return 0;
}

/* Of the state, without the head, which has the checkpoint's number. */
static inline uint32_t digest_of(edgecl_learner *learner) {
    uint32_t crc = 0;
    CHECK(!edgecl_dump(learner, digest_piece, &crc));
    return crc;
}
