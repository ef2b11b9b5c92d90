/* The file has a head, the chip's faults, each sector's erases, each page's state, and the data, inverted.
 * So a file of zeros is a sound chip that reads as erased, and that nobody has erased. */
#include "nor.h"

#include <string.h>

#include "platform.h"

#define PAGE EDGECL_PAGE_BYTES

static struct {
    uint32_t bytes, sector_bytes;
    uint64_t programs;
} head;

/* flash_faults.py writes these, and explains them. */
static struct {
    uint32_t ecc, reads_before_outage, failed_reads;
    uint32_t stuck[3]; /* 16 (address + 1) + 2 bit + value, or 0 */
} faults;

enum { WRITTEN, ERASED, UNREADABLE }; /* a page's state */
enum { ERASES_AT = sizeof head + sizeof faults };

static uint32_t flags_at, data_at, noise;
static uint32_t until_cut; /* 0 if none is planned */
static int cut_counts_reads;
static uint8_t page[PAGE];

void sim_plan_cut(uint32_t operations, int with_reads) {
    until_cut = operations + 1, cut_counts_reads = with_reads;
    noise = operations;
}

static int power_fails(void) { return until_cut && !--until_cut; }

static uint8_t random_byte(void) { return (uint8_t)((noise = noise * 1664525u + 1013904223u) >> 24); }

static void require(int rule) {
    if (!rule) sim_exit(SIM_FLASH_MISUSED);
}

typedef enum { UNTOUCHED, SOME_BITS, FIRST_BYTES, LOOKS_WHOLE, TEARS } tear;

static tear random_tear(void) {
    noise = noise * 2654435761u + (uint32_t)head.programs;
    return (tear)(random_byte() % TEARS);
}

/* The bits of one byte that an operation reached before the cut. */
static uint8_t reached(tear kind, uint32_t at, uint32_t first_bytes) {
    if (kind == SOME_BITS) return random_byte();
    return kind == LOOKS_WHOLE || (kind == FIRST_BYTES && at < first_bytes) ? 0xFF : 0;
}

static uint8_t state_of(uint32_t address) {
    uint8_t state;
    sim_file_read(flags_at + address / PAGE, &state, 1);
    return state;
}

/* Stores `page`, with any stuck bits. Where it is half done, its error correction code (ECC) cannot match. */
static void store_page(uint32_t address, uint8_t state, tear kind) {
    for (uint32_t each = 0; each < sizeof faults.stuck / sizeof *faults.stuck; each++) {
        const uint32_t stuck = faults.stuck[each], at = stuck / 16 - 1 - address, bit = 1u << (stuck / 2 % 8);
        if (stuck && at < PAGE) page[at] = (uint8_t)(stuck % 2 ? page[at] & ~bit : page[at] | bit);
    }
    if (kind == SOME_BITS || kind == FIRST_BYTES) state = faults.ecc ? UNREADABLE : state;
    if (kind == UNTOUCHED && state_of(address) == UNREADABLE) state = UNREADABLE;
    sim_file_write(data_at + address, page, PAGE);
    sim_file_write(flags_at + address / PAGE, &state, 1);
}

static int read_fails(uint32_t address, uint32_t length) {
    if (faults.reads_before_outage) faults.reads_before_outage--;
    else if (faults.failed_reads) return faults.failed_reads--, 1;
    for (uint32_t at = address / PAGE * PAGE; faults.ecc && at < address + length; at += PAGE)
        if (state_of(at) == UNREADABLE) return 1;
    return 0;
}

static int read_bytes(void *context, uint32_t address, void *into, uint32_t length) {
    (void)context;
    require(address <= head.bytes && length <= head.bytes - address);
    if (cut_counts_reads && power_fails()) sim_exit(SIM_POWER_CUT);
    if (read_fails(address, length)) return memset(into, 0x5A, length), 1;
    sim_file_read(data_at + address, into, length);
    for (uint32_t i = 0; i < length; i++) ((uint8_t *)into)[i] ^= 0xFF;
    return 0;
}

static int program_page(void *context, uint32_t address, const void *bytes) {
    (void)context;
    require(address < head.bytes && address % PAGE == 0);
    require(state_of(address) == ERASED);
    const int cut = power_fails();
    const tear kind = cut ? random_tear() : LOOKS_WHOLE;
    const uint32_t first_bytes = random_byte();
    for (uint32_t i = 0; i < PAGE; i++) page[i] = (uint8_t)~((const uint8_t *)bytes)[i] & reached(kind, i, first_bytes);
    store_page(address, WRITTEN, kind);
    head.programs++;
    sim_file_write(0, &head, sizeof head);
    if (cut) sim_exit(SIM_POWER_CUT);
    return 0;
}

/* Erases a sector. After a torn erase no page may be programmed, even if all of them read as erased. */
static int erase_sector(void *context, uint32_t address) {
    (void)context;
    require(address < head.bytes && address % head.sector_bytes == 0);
    const int cut = power_fails();
    const tear kind = cut ? random_tear() : LOOKS_WHOLE;
    const uint32_t first_bytes = random_byte() * (head.sector_bytes / 256);
    for (uint32_t at = 0; at < head.sector_bytes; at += PAGE) {
        sim_file_read(data_at + address + at, page, PAGE);
        for (uint32_t i = 0; i < PAGE; i++) page[i] &= (uint8_t)~reached(kind, at + i, first_bytes);
        store_page(address + at, cut ? WRITTEN : ERASED, kind);
    }
    uint32_t erases, erases_at = ERASES_AT + 4 * (address / head.sector_bytes);
    sim_file_read(erases_at, &erases, 4);
    erases++;
    sim_file_write(erases_at, &erases, 4);
    if (cut) sim_exit(SIM_POWER_CUT);
    return 0;
}

edgecl_flash sim_flash(void) {
    sim_file_read(0, &head, sizeof head);
    sim_file_read(sizeof head, &faults, sizeof faults);
    flags_at = ERASES_AT + 4 * (head.bytes / head.sector_bytes);
    data_at = flags_at + head.bytes / PAGE;
    return (edgecl_flash){NULL, head.bytes, head.sector_bytes, read_bytes, program_page, erase_sector};
}
