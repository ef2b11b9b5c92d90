/* The firmware on a bare Cortex-M under QEMU. Its input, output and flash are the host's, by semihosting. */
#include "edgecl_model.h"
#include "platform.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, SEEK = 0x0A, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };
enum { FOR_READING = 1, FOR_UPDATING = 3, FOR_WRITING = 5, TICK_BITS = 24, STACK_WORDS = EDGECL_STACK_BYTES / 4 };

__attribute__((section(".stack"), aligned(8))) static volatile uint32_t stack[STACK_WORDS];
static uint32_t input, output, file;
static volatile uint32_t wraps;

static uint32_t host(uint32_t operation, uint32_t first, uint32_t second, uint32_t third) {
    const uint32_t arguments[3] = {first, second, third};
    register uint32_t r0 __asm__("r0") = operation;
    register const uint32_t *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1), "m"(arguments) : "memory");
    return r0;
}

void sim_exit(int status) { host(EXIT, APPLICATION_EXIT, (uint32_t)status, 0); }

/* Reads or writes all of the bytes. A pipe may take or give only some, and the host says how many are left. */
static void transfer(uint32_t operation, uint32_t handle, const void *bytes, uint32_t length) {
    for (uint32_t at = (uint32_t)bytes, left; length; at += length - left, length = left)
        if ((left = host(operation, handle, at, length)) >= length) sim_exit(SIM_DONE);
}

void sim_receive(void *into, uint32_t length) { transfer(READ, input, into, length); }

void sim_send(const void *bytes, uint32_t length) { transfer(WRITE, output, bytes, length); }

void sim_file_read(uint32_t at, void *into, uint32_t length) {
    host(SEEK, file, at, 0);
    transfer(READ, file, into, length);
}

void sim_file_write(uint32_t at, const void *bytes, uint32_t length) {
    host(SEEK, file, at, 0);
    transfer(WRITE, file, bytes, length);
}

/* Counts instructions. QEMU's clock goes a nanosecond for each, and SysTick counts it down. */
uint64_t sim_instructions(void) {
    uint32_t whole, value;
    do whole = wraps, value = SYSTICK_VALUE;
    while (whole != wraps || !value);
    return (((uint64_t)(whole + 1) << TICK_BITS) - value) * 1000 / SIM_TICKS_PER_MICROSECOND;
}

uint32_t sim_stack_bytes(void) {
    uint32_t clean = 0;
    while (clean < STACK_WORDS && stack[clean] == SIM_STACK_PAINT * 0x01010101u) clean++;
    return 4 * (STACK_WORDS - clean);
}

static void on_tick(void) { wraps++; }

static void on_fault(void) { sim_exit(SIM_FAULT); }

/* The reset handler. QEMU has loaded the data and cleared the rest. */
void on_reset(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb; isb" ::: "memory");
    for (int word = 0; word < STACK_WORDS - 32; word++) stack[word] = SIM_STACK_PAINT * 0x01010101u;
    SYSTICK_RELOAD = (1u << TICK_BITS) - 1, SYSTICK_VALUE = 0, SYSTICK_CONTROL = 7;
    input = host(OPEN, (uint32_t)":tt", FOR_READING, 3);
    output = host(OPEN, (uint32_t)":tt", FOR_WRITING, 3);
    file = host(OPEN, (uint32_t)SIM_FLASH_FILE, FOR_UPDATING, sizeof SIM_FLASH_FILE - 1);
    if (file == UINT32_MAX) sim_exit(SIM_NO_FLASH_FILE);
    sim_serve();
}

__attribute__((section(".vectors"), used)) static const struct {
    volatile uint32_t *stack_top;
    void (*handlers[15])(void);
} vectors =
    {stack + STACK_WORDS, {on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_tick}};
