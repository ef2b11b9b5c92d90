/* The linker sections of the arena and of the model's constants. edgecl_model.h includes this.
 *
 * An export for a board names that board's sections. To use others, define either of these for the whole build:
 *     -DEDGECL_ARENA_SECTION='".sdram"'  -DEDGECL_CONSTANTS_SECTION='".qspi"'
 */
#ifndef EDGECL_SECTIONS_H
#define EDGECL_SECTIONS_H

#include <stdint.h>

/* The same folder builds on a computer, which does not have the board's sections. */
#if defined(__GNUC__) && defined(__ELF__) && !defined(__unix__) && !defined(__linux__)
#if !defined(EDGECL_ARENA_SECTION) && defined(EDGECL_BOARD_ARENA_SECTION)
#define EDGECL_ARENA_SECTION EDGECL_BOARD_ARENA_SECTION
#endif
#if !defined(EDGECL_CONSTANTS_SECTION) && defined(EDGECL_BOARD_CONSTANTS_SECTION)
#define EDGECL_CONSTANTS_SECTION EDGECL_BOARD_CONSTANTS_SECTION
#endif
#endif

/* A Teensy 4 copies .rodata into the RAM that also holds its code, so it needs sections whatever the export. */
#if defined(__IMXRT1062__) && !defined(EDGECL_ARENA_SECTION)
#define EDGECL_ARENA_SECTION ".dmabuffers"
#endif
#if defined(__IMXRT1062__) && !defined(EDGECL_CONSTANTS_SECTION)
#define EDGECL_CONSTANTS_SECTION ".progmem"
#endif

/* These two follow a variable's name. Define them yourself for a compiler that has another syntax. */
#if !defined(EDGECL_IN_ARENA_SECTION) && defined(EDGECL_ARENA_SECTION)
#define EDGECL_IN_ARENA_SECTION __attribute__((section(EDGECL_ARENA_SECTION)))
#elif !defined(EDGECL_IN_ARENA_SECTION)
#define EDGECL_IN_ARENA_SECTION
#endif
#if !defined(EDGECL_CONSTANT) && defined(EDGECL_CONSTANTS_SECTION)
#define EDGECL_CONSTANT __attribute__((section(EDGECL_CONSTANTS_SECTION)))
#elif !defined(EDGECL_CONSTANT)
#define EDGECL_CONSTANT
#endif

/* Declares an arena of the right size and alignment, in its section. It need not be zeroed at the start. */
#define EDGECL_ARENA(name) static uint64_t name[(EDGECL_ARENA_BYTES + 7) / 8] EDGECL_IN_ARENA_SECTION

#endif
