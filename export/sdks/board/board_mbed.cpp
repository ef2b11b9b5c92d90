/* Arduino's mbed core: the user's partition of an H7 board's QSPI flash, or else the end of the program flash. */
#include "edgecl_board.h"

#ifdef ARDUINO_ARCH_MBED
#ifdef CORE_CM7
#include "BlockDevice.h"
#include "MBRBlockDevice.h"
#else
#include "drivers/FlashIAP.h"
#endif
#ifdef ARDUINO_PORTENTA_H7_M7
#include <SDRAM.h>
#endif

namespace {

#ifdef CORE_CM7
using Chip = mbed::BlockDevice;
const int USER_PARTITION = 4; /* as the core's QSPIFormat sketch numbers them */
#else
using Chip = mbed::FlashIAP;
#endif

uint32_t start, sector_bytes;

int read_flash(void *chip, uint32_t address, void *into, uint32_t length) {
    return static_cast<Chip *>(chip)->read(into, start + address, length);
}

int program_page(void *chip, uint32_t address, const void *page) {
    return static_cast<Chip *>(chip)->program(page, start + address, EDGECL_PAGE_BYTES);
}

int erase_sector(void *chip, uint32_t address) { return static_cast<Chip *>(chip)->erase(start + address, sector_bytes); }

} // namespace

edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes) {
    if (!flash) return EDGECL_BAD_ARGUMENT;
#ifdef CORE_CM7
    static mbed::MBRBlockDevice chip(mbed::BlockDevice::get_default_instance(), USER_PARTITION);
    if (chip.init()) return EDGECL_FLASH_FAILED;
    sector_bytes = static_cast<uint32_t>(chip.get_erase_size());
    bytes = EDGECL_BOARD_BYTES(bytes, sector_bytes);
    if (chip.size() < bytes) return EDGECL_BAD_FLASH;
#else
    static Chip chip;
    if (chip.init()) return EDGECL_FLASH_FAILED;
    const uint32_t end = chip.get_flash_start() + chip.get_flash_size();
    sector_bytes = chip.get_sector_size(end - 1);
    bytes = EDGECL_BOARD_BYTES(bytes, sector_bytes);
    if (bytes > end || end - bytes < FLASHIAP_APP_ROM_END_ADDR) return EDGECL_BAD_FLASH;
    start = end - bytes;
#endif
    *flash = edgecl_flash{static_cast<Chip *>(&chip), bytes, sector_bytes, read_flash, program_page, erase_sector};
    return EDGECL_OK;
}

#ifdef ARDUINO_PORTENTA_H7_M7
void *edgecl_board_arena(void) {
    void *block = SDRAM.begin() ? SDRAM.malloc(EDGECL_ARENA_BYTES + 7) : nullptr;
    return reinterpret_cast<void *>((reinterpret_cast<uintptr_t>(block) + 7) / 8 * 8);
}
#endif
#endif
