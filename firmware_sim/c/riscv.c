/* The firmware on a bare 32-bit RISC-V core under QEMU, in machine mode. */
#include "semihosting.h"

#define READ_COUNTER(name, value) __asm__ volatile("csrr %0, " #name : "=r"(value))

enum { FLOATS_ON = 1 << 13 }; /* in mstatus */

/* A breakpoint between these two shifts, uncompressed and within one page, is a call to the host. */
static uint32_t trap(uint32_t operation, const uint32_t arguments[3]) {
    register uint32_t a0 __asm__("a0") = operation;
    register const uint32_t *a1 __asm__("a1") = arguments;
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n"
                     "slli zero, zero, 31\n ebreak\n srai zero, zero, 7\n .option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

uint64_t sim_instructions(void) {
    uint32_t high, low, again;
    do {
        READ_COUNTER(minstreth, high);
        READ_COUNTER(minstret, low);
        READ_COUNTER(minstreth, again);
    } while (high != again);
    return (uint64_t)high << 32 | low;
}

__attribute__((aligned(4))) static void on_fault(void) { sim_exit(SIM_FAULT); }

__attribute__((used)) static void start(void) {
    __asm__ volatile("csrw mtvec, %0\n csrs mstatus, %1" : : "r"(on_fault), "r"(FLOATS_ON) : "memory");
    paint_stack_and_serve();
}

__attribute__((used)) static volatile uint32_t *const stack_top = stack + STACK_WORDS;

/* QEMU has loaded the data and cleared the rest, and jumps to the start of the code. */
__attribute__((naked, section(".vectors"))) void on_reset(void) { __asm__("lw sp, stack_top\n tail start"); }
