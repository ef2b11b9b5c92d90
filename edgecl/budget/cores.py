"""The cores that QEMU emulates: Cortex-M on Arm's prototyping boards, and RISC-V on a generic one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Core:
    title: str
    machine: str
    flags: tuple[str, ...]
    code_at: int
    ram_at: int
    ram_bytes: int
    ticks_per_microsecond: int = 0  # of SysTick, which counts the instructions on a Cortex-M


CORTEX_M = {
    "m4f": Core(
        "Cortex-M4F", "mps2-an386", ("-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16"), 0, 0x21000000, 2**24, 25
    ),
    "m33": Core(
        "Cortex-M33",
        "mps2-an505",
        ("-mcpu=cortex-m33", "-mfpu=fpv5-sp-d16"),
        0x10000000,
        0x80000000,
        2**24,
        20,
    ),
    "m7": Core("Cortex-M7", "mps2-an500", ("-mcpu=cortex-m7", "-mfpu=fpv5-d16"), 0, 0x60000000, 2**24, 25),
    "m55": Core("Cortex-M55", "mps3-an547", ("-mcpu=cortex-m55",), 0, 0x60000000, 2**30, 32),
}
RISC_V = Core("RV32IMAFC", "virt", ("-march=rv32imafc", "-mabi=ilp32f"), 0x80000000, 0x81000000, 2**30)
CORES = CORTEX_M | {"rv32": RISC_V}
