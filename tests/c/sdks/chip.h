/* Stand-ins for the little that the flash adapters use of each SDK, over one NOR chip. The test makes each of their
 * headers include this one. A call that breaks a rule of the chip, or leaves the room that is free, aborts. */
#ifndef CHIP_H
#define CHIP_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CHIP_AT 0x60000000u /* where it is mapped, as on a Teensy */
#define CHIP_BYTES 0x800000u

/* The test defines FREE_START and FREE_END: the offsets between which an adapter may work. */
int chip_read(uint32_t offset, void *into, size_t length);
int chip_program(uint32_t offset, const void *bytes, size_t length);
int chip_erase(uint32_t offset, size_t length);

/* The Pico SDK */
#define XIP_BASE CHIP_AT
#define XIP_NOCACHE_NOALLOC_BASE CHIP_AT
#define PICO_FLASH_SIZE_BYTES CHIP_BYTES
#define FLASH_SECTOR_SIZE 4096u
#define stdio_init_all()
int flash_safe_execute(void (*work)(void *), void *argument, uint32_t timeout_ms);
void flash_range_program(uint32_t offset, const uint8_t *bytes, size_t length);
void flash_range_erase(uint32_t offset, size_t length);

/* ESP-IDF */
enum { ESP_PARTITION_TYPE_DATA = 1, ESP_PARTITION_SUBTYPE_ANY = 255, MALLOC_CAP_8BIT = 4, MALLOC_CAP_SPIRAM = 1024 };
typedef struct {
    uint32_t address, size;
    bool encrypted;
} esp_partition_t;
const esp_partition_t *esp_partition_find_first(int type, int subtype, const char *label);
#define IN(partition, offset) (((const esp_partition_t *)(partition))->address + (offset))
#define esp_partition_read(partition, offset, into, length) chip_read(IN(partition, offset), into, length)
#define esp_partition_write(partition, offset, bytes, length) chip_program(IN(partition, offset), bytes, length)
#define esp_partition_erase_range(partition, offset, length) chip_erase(IN(partition, offset), length)
#define heap_caps_aligned_alloc(alignment, bytes, caps) ((caps) & MALLOC_CAP_SPIRAM ? NULL : malloc(bytes))
#define vTaskDelay(ticks)

/* Zephyr */
struct flash_area {
    off_t fa_off;
    size_t fa_size;
};
struct flash_pages_info {
    off_t start_offset;
    size_t size;
};
#define DT_NODE_EXISTS(node) 1
#define FIXED_PARTITION_ID(label) 7
int flash_area_open(uint8_t id, const struct flash_area **area);
int flash_get_page_info_by_offs(const void *device, off_t offset, struct flash_pages_info *info);
#define IN_AREA(area, offset) ((uint32_t)(((const struct flash_area *)(area))->fa_off + (offset)))
#define flash_area_read(area, offset, into, length) chip_read(IN_AREA(area, offset), into, length)
#define flash_area_write(area, offset, bytes, length) chip_program(IN_AREA(area, offset), bytes, length)
#define flash_area_erase(area, offset, length) chip_erase(IN_AREA(area, offset), length)
#define flash_area_get_device(area) (area)
#define flash_area_erased_val(area) 0xFF
#define printk printf

#ifdef __cplusplus
}

/* Arduino, and its mbed core */
#define FLASHIAP_APP_ROM_END_ADDR FREE_START
#define millis() 0
#define delay(milliseconds)
static struct {
    void begin(int) {}
    void println(const char *line) { puts(line); }
    bool operator!() { return false; }
} Serial __attribute__((unused));

namespace mbed {
struct FlashIAP {
    uint32_t start;
    int init() { return 0; }
    int read(void *into, uint32_t at, uint32_t length) { return chip_read(start + at, into, length); }
    int program(const void *bytes, uint32_t at, uint32_t length) { return chip_program(start + at, bytes, length); }
    int erase(uint32_t at, uint32_t length) { return chip_erase(start + at, length); }
    uint32_t get_flash_start() { return 0; }
    uint32_t get_flash_size() { return CHIP_BYTES; }
    uint32_t get_sector_size(uint32_t) { return 4096; }
};
struct BlockDevice : FlashIAP {
    static BlockDevice *get_default_instance() { return nullptr; }
    uint64_t get_erase_size() { return 4096; }
    uint64_t size() { return FREE_END - FREE_START; }
};
struct MBRBlockDevice : BlockDevice {
    MBRBlockDevice(BlockDevice *, int partition) { start = partition == 4 ? FREE_START : 0; }
};
} // namespace mbed
#endif

#endif
