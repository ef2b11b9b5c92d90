/* The firmware on a bare Cortex-M under QEMU. */
#include "semihosting.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { TICK_BITS = 24 };

static volatile uint32_t wraps;

static uint32_t trap(uint32_t operation, const uint32_t arguments[3]) {
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

/* Counts instructions. QEMU's clock goes a nanosecond for each, and SysTick counts it down. */
uint64_t sim_instructions(void) {
    uint32_t whole, value;
    do whole = wraps, value = SYSTICK_VALUE;
    while (whole != wraps || !value);
    return (((uint64_t)(whole + 1) << TICK_BITS) - value) * 1000 / SIM_TICKS_PER_MICROSECOND;
}

static void on_tick(void) { wraps++; }

static void on_fault(void) { sim_exit(SIM_FAULT); }

/* The reset handler. QEMU has loaded the data and cleared the rest. */
void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb; isb" ::: "memory");
    SYSTICK_RELOAD = (1u << TICK_BITS) - 1, SYSTICK_VALUE = 0, SYSTICK_CONTROL = 7;
    paint_stack_and_serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    volatile uint32_t *stack_top;
    void (*handlers[15])(void);
} vectors =
    {stack + STACK_WORDS, {on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_tick}};
