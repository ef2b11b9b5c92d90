/* The flash as a file, on a computer or a Linux board. `edgecl import` reads that file as it is. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "edgecl_board.h"

#ifndef EDGECL_FLASH_FILE
#define EDGECL_FLASH_FILE "edgecl_flash.bin"
#endif

#define SECTOR_BYTES 4096u

static int file = -1;

static int read_file(void *context, uint32_t address, void *into, uint32_t length) {
    (void)context;
    return pread(file, into, length, (off_t)address) != (ssize_t)length;
}

static int program_page(void *context, uint32_t address, const void *page) {
    (void)context;
    return pwrite(file, page, EDGECL_PAGE_BYTES, (off_t)address) != (ssize_t)EDGECL_PAGE_BYTES || fsync(file);
}

static int blank(off_t start, off_t end) {
    uint8_t ones[EDGECL_PAGE_BYTES];
    memset(ones, 0xFF, sizeof ones);
    for (; start < end; start += (off_t)sizeof ones)
        if (pwrite(file, ones, sizeof ones, start) != (ssize_t)sizeof ones) return 1;
    return fsync(file);
}

static int erase_sector(void *context, uint32_t address) {
    (void)context;
    return blank((off_t)address, (off_t)(address + SECTOR_BYTES));
}

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
    bytes = EDGECL_BOARD_BYTES(bytes, SECTOR_BYTES);
    if (file < 0) file = open(EDGECL_FLASH_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    if (size < 0 || blank(size, (off_t)bytes)) return EDGECL_FLASH_FAILED;
    *flash = (edgecl_flash){NULL, bytes, SECTOR_BYTES, read_file, program_page, erase_sector};
    return EDGECL_OK;
}
