/* Starts and restores as the simulated firmware does, and writes how many flash operations that took. */
#include <stdio.h>

#include "edgecl_model.h"
#include "nor.h"
#include "platform.h"

static uint8_t arena[EDGECL_ARENA_BYTES] __attribute__((aligned(64)));
static edgecl_flash chip;
static uint32_t operations;

static int counted_read(void *context, uint32_t address, void *into, uint32_t length) {
    return operations++, chip.read(context, address, into, length);
}

static int counted_program(void *context, uint32_t address, const void *page) {
    return operations++, chip.program(context, address, page);
}

static int counted_erase(void *context, uint32_t address) { return operations++, chip.erase(context, address); }

void sim_serve(void) {
    edgecl_learner *learner;
    edgecl_flash flash = chip = sim_flash();
    flash.read = counted_read, flash.program = counted_program, flash.erase = counted_erase;
    if (edgecl_init(&learner, arena, sizeof arena, &flash) || edgecl_restore(learner)) sim_exit(SIM_FAULT);
    sim_send(&operations, sizeof operations);
    fflush(stdout);
}
