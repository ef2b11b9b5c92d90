#define _DEFAULT_SOURCE
#include "chip.h"

#include <string.h>
#include <sys/mman.h>

static uint8_t *const chip = (uint8_t *)(uintptr_t)CHIP_AT;
static bool is_safe;

static void require(bool holds) {
    if (!holds) abort();
}

__attribute__((constructor)) static void map_chip(void) {
    require(mmap(chip, CHIP_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == chip);
    memset(chip, 0xFF, CHIP_BYTES);
}

__attribute__((destructor)) static void check_left_blank(void) {
    for (uint32_t at = 0; at < CHIP_BYTES; at++) require(chip[at] == 0xFF);
}

static uint8_t *free_at(uint32_t offset, size_t length) {
    require(offset >= FREE_START && offset + length <= FREE_END);
    return chip + offset;
}

int chip_read(uint32_t offset, void *into, size_t length) { return !memcpy(into, free_at(offset, length), length); }

int chip_program(uint32_t offset, const void *bytes, size_t length) {
    require(offset % 256 == 0 && length == 256);
    for (size_t at = 0; at < length; at++) require(free_at(offset, length)[at] == 0xFF);
    return !memcpy(chip + offset, bytes, length);
}

int chip_erase(uint32_t offset, size_t length) {
    require(offset % 4096 == 0 && length == 4096);
    return !memset(free_at(offset, length), 0xFF, length);
}

int flash_safe_execute(void (*work)(void *), void *argument, uint32_t timeout_ms) {
    is_safe = true, work(argument), is_safe = false;
    return !timeout_ms;
}

void flash_range_program(uint32_t offset, const uint8_t *bytes, size_t length) {
    require(is_safe && !chip_program(offset, bytes, length));
}

void flash_range_erase(uint32_t offset, size_t length) { require(is_safe && !chip_erase(offset, length)); }

const esp_partition_t *esp_partition_find_first(int type, int subtype, const char *label) {
    static const esp_partition_t partition = {FREE_START, FREE_END - FREE_START, false};
    return type == ESP_PARTITION_TYPE_DATA && subtype && !strcmp(label, "edgecl") ? &partition : NULL;
}

int flash_area_open(uint8_t id, const struct flash_area **area) {
    static const struct flash_area partition = {FREE_START, FREE_END - FREE_START};
    *area = &partition;
    return id != FIXED_PARTITION_ID(edgecl_partition);
}

int flash_get_page_info_by_offs(const void *device, off_t offset, struct flash_pages_info *info) {
    *info = (struct flash_pages_info){offset / 4096 * 4096, 4096};
    return !device;
}

void eepromemu_flash_write(void *address, const void *bytes, uint32_t length) {
    chip_program((uint32_t)((uint8_t *)address - chip), bytes, length);
}

void eepromemu_flash_erase_sector(void *address) { chip_erase((uint32_t)((uint8_t *)address - chip), 4096); }
