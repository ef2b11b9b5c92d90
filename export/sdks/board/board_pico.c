/* The end of the flash that an RP2350 or an RP2040 runs from. */
#include <string.h>

#include "edgecl_board.h"
#include "hardware/flash.h"
#include "pico/flash.h"

/* Addresses as the SDK erases and programs them, whatever partition is running. It also spares the code's cache. */
#ifdef XIP_NOCACHE_NOALLOC_NOTRANSLATE_BASE
#define READ_BASE XIP_NOCACHE_NOALLOC_NOTRANSLATE_BASE
#else
#define READ_BASE XIP_NOCACHE_NOALLOC_BASE
#endif

/* The SDK has the last three sectors: for Bluetooth's keys, and one that loading a UF2 file may overwrite. */
#define REGION_END (PICO_FLASH_SIZE_BYTES - 3 * FLASH_SECTOR_SIZE)
#define OTHER_CORE_TIMEOUT_MS 1000

extern char __flash_binary_end;

static uint32_t start;
static uint8_t page_in_ram[EDGECL_PAGE_BYTES]; /* the flash cannot be read while it is written */

static int read_flash(void *context, uint32_t address, void *into, uint32_t length) {
    (void)context;
    memcpy(into, (const void *)(uintptr_t)(READ_BASE + start + address), length);
    return 0;
}

/* flash_safe_execute runs these two with interrupts off, and with the other core parked. */
static void program_now(void *address) {
    flash_range_program(start + *(uint32_t *)address, page_in_ram, sizeof page_in_ram);
}

static void erase_now(void *address) { flash_range_erase(start + *(uint32_t *)address, FLASH_SECTOR_SIZE); }

static int program_page(void *context, uint32_t address, const void *page) {
    (void)context;
    memcpy(page_in_ram, page, sizeof page_in_ram);
    return flash_safe_execute(program_now, &address, OTHER_CORE_TIMEOUT_MS);
}

static int erase_sector(void *context, uint32_t address) {
    (void)context;
    return flash_safe_execute(erase_now, &address, OTHER_CORE_TIMEOUT_MS);
}

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
    const uintptr_t program_bytes = (uintptr_t)&__flash_binary_end - XIP_BASE;
    bytes = EDGECL_BOARD_BYTES(bytes, FLASH_SECTOR_SIZE);
    if (bytes > REGION_END || REGION_END - bytes < program_bytes) return EDGECL_BAD_FLASH;
    start = REGION_END - bytes;
    *flash = (edgecl_flash){NULL, bytes, FLASH_SECTOR_SIZE, read_flash, program_page, erase_sector};
    return EDGECL_OK;
}
