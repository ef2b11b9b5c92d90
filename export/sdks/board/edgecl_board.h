/* The flash and the arena, from this export's SDK. Both are optional: edgecl_init takes any. */
#ifndef EDGECL_BOARD_H
#define EDGECL_BOARD_H

#include "edgecl_model.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fills in the callbacks for a region of `bytes`, rounded down to whole sectors. BUILD.md says where it lies, and
 * whatever else is there will be lost. 0 stands for EDGECL_FLASH_BYTES, which changes with the export. So before you
 * ship, give a number with room to grow and keep it: a region that moves loses what the device has learned.
 *
 * EDGECL_BAD_FLASH says that there is no such room, and EDGECL_FLASH_FAILED that the flash does not start. */
edgecl_status edgecl_board_flash(edgecl_flash *flash, uint32_t bytes);

/* For the adapters: the size of that region. */
#define EDGECL_BOARD_BYTES(bytes, sector) ((bytes) ? (bytes) / (sector) * (sector) : EDGECL_FLASH_BYTES(sector))

/* EDGECL_ARENA_BYTES in the board's largest RAM, or null if there is not so much. Call it once. */
#if defined(ESP_PLATFORM) || defined(ARDUINO_PORTENTA_H7_M7) /* where that RAM is a heap */
void *edgecl_board_arena(void);
#else
static inline void *edgecl_board_arena(void) {
    EDGECL_ARENA(arena);
    return arena;
}
#endif

#ifdef __cplusplus
}
#endif

#endif
