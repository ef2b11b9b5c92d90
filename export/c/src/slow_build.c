/* Tells whoever builds the library if the flags make it many times slower. These are messages and not warnings, so
 * -Werror passes. -DEDGECL_QUIET turns them off. */
#include "../include/edgecl.h"

#if defined(__GNUC__) && !defined(EDGECL_QUIET)

#if defined(__SOFTFP__) || (defined(__riscv) && !defined(__riscv_flen) && !defined(__riscv_zfinx)) || \
    defined(__XTENSA_SOFT_FLOAT__)
#pragma message("edgecl: floats are in software, so training is many times slower. If the core has an FPU, enable it.")
#endif

#if !defined(__OPTIMIZE__)
#pragma message("edgecl: without optimisation it is many times slower, and may pass EDGECL_STACK_BYTES. Use -O2.")
#elif !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
/* No macro tells GCC's -Og from -O2. But every other level works this loop out, and drops the assembler's message. */
__attribute__((used)) static void tell_of_debug_level(void) {
    unsigned total = 0;
    for (unsigned term = 1; term <= 2; term++) total += term;
    if (total != 3) __asm__(".print \"edgecl: with -Og it is several times slower. Use -O2.\"");
}
#endif

#endif
