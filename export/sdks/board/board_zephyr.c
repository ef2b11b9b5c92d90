/* The flash partition that Zephyr's devicetree labels `edgecl_partition`. Its sectors must be of one size. */
#include "edgecl_board.h"

#ifdef __ZEPHYR__
#include <zephyr/drivers/flash.h>
#include <zephyr/storage/flash_map.h>

#if !DT_NODE_EXISTS(DT_NODELABEL(edgecl_partition))
#error "The devicetree needs a flash partition labelled edgecl_partition: see edgecl's BUILD.md."
#endif

#ifdef PARTITION_ID /* newer versions deprecate the longer name */
#define AREA_ID PARTITION_ID(edgecl_partition)
#else
#define AREA_ID FIXED_PARTITION_ID(edgecl_partition)
#endif

static uint32_t sector_bytes;

static int read_flash(void *area, uint32_t address, void *into, uint32_t length) {
    return flash_area_read(area, (off_t)address, into, length);
}

static int program_page(void *area, uint32_t address, const void *page) {
    return flash_area_write(area, (off_t)address, page, EDGECL_PAGE_BYTES);
}

static int erase_sector(void *area, uint32_t address) { return flash_area_erase(area, (off_t)address, sector_bytes); }

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
    const struct flash_area *area;
    struct flash_pages_info sector;
    if (flash_area_open(AREA_ID, &area) || flash_get_page_info_by_offs(flash_area_get_device(area), area->fa_off, &sector))
        return EDGECL_FLASH_FAILED;
    sector_bytes = (uint32_t)sector.size;
    if (sector.start_offset != area->fa_off || sector_bytes % EDGECL_PAGE_BYTES) return EDGECL_BAD_FLASH;
    bytes = EDGECL_BOARD_BYTES(bytes, sector_bytes);
    if (area->fa_size < bytes || flash_area_erased_val(area) != 0xFF) return EDGECL_BAD_FLASH;
    *flash = (edgecl_flash){(void *)area, bytes, sector_bytes, read_flash, program_page, erase_sector};
    return EDGECL_OK;
}
#endif
