/* The data partition called "edgecl" and the PSRAM of an ESP32, under ESP-IDF or Arduino. */
#include "edgecl_board.h"

#ifdef ESP_PLATFORM
#include "esp_heap_caps.h"
#include "esp_partition.h"

#define SECTOR_BYTES 4096u

static int read_flash(void *partition, uint32_t address, void *into, uint32_t length) {
    return esp_partition_read(partition, address, into, length);
}

static int program_page(void *partition, uint32_t address, const void *page) {
    return esp_partition_write(partition, address, page, EDGECL_PAGE_BYTES);
}

static int erase_sector(void *partition, uint32_t address) {
    return esp_partition_erase_range(partition, address, SECTOR_BYTES);
}

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
    const esp_partition_t *partition =
        esp_partition_find_first(ESP_PARTITION_TYPE_DATA, ESP_PARTITION_SUBTYPE_ANY, "edgecl");
    bytes = EDGECL_BOARD_BYTES(bytes, SECTOR_BYTES);
    /* In an encrypted partition, an erased page does not read as blank. */
    if (!partition || partition->encrypted || partition->size < bytes) return EDGECL_BAD_FLASH;
    *flash = (edgecl_flash){(void *)partition, bytes, SECTOR_BYTES, read_flash, program_page, erase_sector};
    return EDGECL_OK;
}

void *edgecl_board_arena(void) {
    void *in_psram = heap_caps_aligned_alloc(8, EDGECL_ARENA_BYTES, MALLOC_CAP_SPIRAM | MALLOC_CAP_8BIT);
    return in_psram ? in_psram : heap_caps_aligned_alloc(8, EDGECL_ARENA_BYTES, MALLOC_CAP_8BIT);
}
#endif
