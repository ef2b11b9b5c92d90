/* The file has a head, each sector's erases, a byte for each page that says if it may be programmed, and the
 * data, inverted. So a file of zeros is a chip that reads as erased, and that nobody has erased. */
#include "nor.h"

#include "platform.h"

#define PAGE EDGECL_PAGE_BYTES

static struct {
    uint32_t bytes, sector_bytes;
    uint64_t programs;
} head;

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

static void set_programmable(uint32_t address, uint8_t flag) { sim_file_write(flags_at + address / PAGE, &flag, 1); }

static int read_bytes(void *context, uint32_t address, void *into, uint32_t length) {
    (void)context;
    require(address <= head.bytes && length <= head.bytes - address);
    if (cut_counts_reads && power_fails()) sim_exit(SIM_POWER_CUT);
    sim_file_read(data_at + address, into, length);
    for (uint32_t i = 0; i < length; i++) ((uint8_t *)into)[i] ^= 0xFF;
    return 0;
}

static int program_page(void *context, uint32_t address, const void *bytes) {
    (void)context;
    uint8_t programmable;
    require(address < head.bytes && address % PAGE == 0);
    sim_file_read(flags_at + address / PAGE, &programmable, 1);
    require(programmable);
    const int cut = power_fails();
    const tear kind = cut ? random_tear() : LOOKS_WHOLE;
    const uint32_t first_bytes = random_byte();
    for (uint32_t i = 0; i < PAGE; i++) page[i] = (uint8_t)~((const uint8_t *)bytes)[i] & reached(kind, i, first_bytes);
    sim_file_write(data_at + address, page, PAGE);
    set_programmable(address, 0);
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
        sim_file_write(data_at + address + at, page, PAGE);
        set_programmable(address + at, !cut);
    }
    uint32_t erases, erases_at = (uint32_t)sizeof head + 4 * (address / head.sector_bytes);
    sim_file_read(erases_at, &erases, 4);
    erases++;
    sim_file_write(erases_at, &erases, 4);
    if (cut) sim_exit(SIM_POWER_CUT);
    return 0;
}

edgecl_flash sim_flash(void) {
    sim_file_read(0, &head, sizeof head);
    flags_at = (uint32_t)sizeof head + 4 * (head.bytes / head.sector_bytes);
    data_at = flags_at + head.bytes / PAGE;
    return (edgecl_flash){NULL, head.bytes, head.sector_bytes, read_bytes, program_page, erase_sector};
}
