/* The emulated boards are larger than the devices, so the limit is enforced here. build.py defines the
 * symbols in capitals. The stack is at the bottom of the RAM, where an overflow cannot reach the arena. */
MEMORY {
    CODE (rx) : ORIGIN = CODE_AT, LENGTH = 512K
    RAM (rw) : ORIGIN = RAM_AT, LENGTH = RAM_BYTES
}
ENTRY(on_reset)
SECTIONS {
    .learner (NOLOAD) : { KEEP(*(.stack)) *(.arena) } > RAM
    /* What a device has in flash, and what belongs to the simulator. */
    .constants : { *model.o(.rodata*) } > RAM
    .data : { *(.data*) *(.sdata*) } > RAM
    .bss (NOLOAD) : { *(.bss*) *(.sbss*) *(COMMON) } > RAM
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.srodata*) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
}
ASSERT(SIZEOF(.learner) <= LEARNER_BYTES, "the arena and the stack take more than the RAM limit")
