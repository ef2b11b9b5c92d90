/* What the simulated firmware needs from the machine under it: host.c, cortex_m.c or riscv.c. */
#ifndef SIM_PLATFORM_H
#define SIM_PLATFORM_H

#include <stdint.h>

/* Exit statuses, which board.py knows too. */
enum { SIM_DONE = 0, SIM_POWER_CUT = 3, SIM_FLASH_MISUSED = 4, SIM_FAULT = 5, SIM_NO_FLASH_FILE = 6 };

#define SIM_FLASH_FILE "flash.bin"
#define SIM_STACK_PAINT 0xA5

void sim_serve(void); /* driver.c; it ends when its input does */

void sim_exit(int status);
void sim_receive(void *into, uint32_t length);
void sim_send(const void *bytes, uint32_t length);
void sim_file_read(uint32_t at, void *into, uint32_t length);
void sim_file_write(uint32_t at, const void *bytes, uint32_t length);
uint64_t sim_instructions(void); /* so far, or 0 where they cannot be counted */
uint32_t sim_stack_bytes(void);  /* the deepest so far, the driver's frames included */

#endif
