/* The firmware as a POSIX process. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform.h"

enum { PAINTED_BYTES = 32768 };

static uint8_t *file;
static uintptr_t painted;

void sim_exit(int status) { _exit(status); }

/* Reads from the simulator. The answers so far go out before it waits for more. */
void sim_receive(void *into, uint32_t length) {
    if (fflush(stdout) || fread(into, 1, length, stdin) != length) sim_exit(SIM_DONE);
}

void sim_send(const void *bytes, uint32_t length) {
    if (fwrite(bytes, 1, length, stdout) != length) sim_exit(SIM_DONE);
}

void sim_file_read(uint32_t at, void *into, uint32_t length) { memcpy(into, file + at, length); }

void sim_file_write(uint32_t at, const void *bytes, uint32_t length) { memcpy(file + at, bytes, length); }

uint64_t sim_instructions(void) { return 0; }

/* Fills the stack with a pattern, to measure its depth. Its frame lies where sim_serve's and the library's will. */
__attribute__((noinline, no_sanitize_address)) static void paint_stack(void) {
    volatile uint8_t frame[PAINTED_BYTES] __attribute__((aligned(8)));
    for (int i = 0; i < PAINTED_BYTES; i++) frame[i] = SIM_STACK_PAINT;
    painted = (uintptr_t)frame;
}

__attribute__((no_sanitize_address)) uint32_t sim_stack_bytes(void) {
    const volatile uint64_t *words = (const volatile uint64_t *)painted;
    uint32_t clean = 0;
    while (clean < PAINTED_BYTES / 8 && words[clean] == SIM_STACK_PAINT * (UINT64_MAX / 255)) clean++;
    return PAINTED_BYTES - 8 * clean;
}

int main(void) {
    static char input[65536], output[65536]; /* so that stdio allocates nothing on the measured stack */
    struct stat about;
    int descriptor = open(SIM_FLASH_FILE, O_RDWR);
    if (descriptor < 0 || fstat(descriptor, &about)) return SIM_NO_FLASH_FILE;
    file = mmap(NULL, (size_t)about.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (file == MAP_FAILED) return SIM_NO_FLASH_FILE;
    setvbuf(stdin, input, _IOFBF, sizeof input);
    setvbuf(stdout, output, _IOFBF, sizeof output);
    paint_stack();
    sim_serve();
    return SIM_DONE;
}
