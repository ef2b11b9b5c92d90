/* The end of a Teensy 4's program flash, below its emulated EEPROM. */
#include "edgecl_board.h"

#if defined(__IMXRT1062__) && defined(TEENSYDUINO)
#include <string.h>

#define FLASH_START 0x60000000u
#define SECTOR_BYTES 4096u
#if defined(ARDUINO_TEENSY41)
#define REGION_END 0x7C0000u
#elif defined(ARDUINO_TEENSY_MICROMOD)
#define REGION_END 0xFC0000u
#else
#define REGION_END 0x1F0000u
#endif

/* From the core's eeprom.c, which has no header for them. They turn interrupts off, and purge the cache. */
void eepromemu_flash_write(void *address, const void *bytes, uint32_t length);
void eepromemu_flash_erase_sector(void *address);
extern char _flashimagelen; /* its address is the program's size */

static int read_flash(void *region, uint32_t address, void *into, uint32_t length) {
    memcpy(into, (uint8_t *)region + address, length);
    return 0;
}

static int program_page(void *region, uint32_t address, const void *page) {
    static uint8_t in_ram[EDGECL_PAGE_BYTES]; /* the flash cannot be read while it is written */
    eepromemu_flash_write((uint8_t *)region + address, memcpy(in_ram, page, sizeof in_ram), sizeof in_ram);
    return 0;
}

static int erase_sector(void *region, uint32_t address) {
    eepromemu_flash_erase_sector((uint8_t *)region + address);
    return 0;
}

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
    bytes = EDGECL_BOARD_BYTES(bytes, SECTOR_BYTES);
    if (bytes > REGION_END || REGION_END - bytes < (uintptr_t)&_flashimagelen) return EDGECL_BAD_FLASH;
    void *region = (void *)(uintptr_t)(FLASH_START + REGION_END - bytes);
    *flash = (edgecl_flash){region, bytes, SECTOR_BYTES, read_flash, program_page, erase_sector};
    return EDGECL_OK;
}
#endif
