/* What the bare-metal platforms share: the stack, and input, output and flash that are the host's, by semihosting.
 * The one file that includes this defines `trap` for its core. */
#include "edgecl_model.h"
#include "platform.h"

enum { OPEN = 0x01, WRITE = 0x05, READ = 0x06, SEEK = 0x0A, EXIT = 0x20, APPLICATION_EXIT = 0x20026 };
enum { FOR_READING = 1, FOR_UPDATING = 3, FOR_WRITING = 5, STACK_WORDS = EDGECL_STACK_BYTES / 4 };

__attribute__((section(".stack"), aligned(16))) static volatile uint32_t stack[STACK_WORDS];
static uint32_t input, output, file;

static uint32_t trap(uint32_t operation, const uint32_t arguments[3]);

static uint32_t host(uint32_t operation, uint32_t first, uint32_t second, uint32_t third) {
    const uint32_t arguments[3] = {first, second, third};
    return trap(operation, arguments);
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

uint32_t sim_stack_bytes(void) {
    uint32_t clean = 0;
    while (clean < STACK_WORDS && stack[clean] == SIM_STACK_PAINT * 0x01010101u) clean++;
    return 4 * (STACK_WORDS - clean);
}

static void paint_stack_and_serve(void) {
    for (int word = 0; word < STACK_WORDS - 32; word++) stack[word] = SIM_STACK_PAINT * 0x01010101u;
    input = host(OPEN, (uint32_t)":tt", FOR_READING, 3);
    output = host(OPEN, (uint32_t)":tt", FOR_WRITING, 3);
    file = host(OPEN, (uint32_t)SIM_FLASH_FILE, FOR_UPDATING, sizeof SIM_FLASH_FILE - 1);
    if (file == UINT32_MAX) sim_exit(SIM_NO_FLASH_FILE);
    sim_serve();
}
