"""What `auto` fits to a board links there, with a full buffer and beside an application."""

from dataclasses import dataclass

import pytest
from boards import full_from_scratch, full_with_backbone, run, write
from in_c import needs_qemu

from edgecl import Limits
from edgecl.budget.allowance import program_bytes
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.cores import CORES
from edgecl.budget.devices import built_in_devices
from edgecl.engines.c.toolchain import INCLUDES, library_objects
from edgecl.errors import FirmwareFault
from edgecl.export.c_project import plan_project
from edgecl.export.head_project import fitted_for_export, head_project
from edgecl.firmware_sim.build import arm_toolchain

K, M = 2**10, 2**20


@dataclass(frozen=True)
class Board:
    """The regions of a vendor's linker script. They are written out here, so as to check the profiles."""

    flash: int
    ram: int  # where .bss goes
    large: int = 0  # a second RAM
    section: str = ".none"  # which lies there
    data_flash: int = 0  # without one, the library's region is in the program's flash
    copies_rodata: bool = False


BOARDS = {
    "openmv-h7-plus": Board(1792 * K, 256 * K, 27 * M, ".sdram", 24 * M),
    "portenta-h7": Board(768 * K, 512 * K, 8 * M, ".sdram", 7 * M),
    "nicla-vision": Board(1792 * K, (512 - 32) * K, data_flash=7 * M),
    "stm32f746": Board(1 * M, 320 * K, 8 * M, "SDRAM1", 15 * M),
    "nrf52840": Board(1 * M, 256 * K),
    "rp2350": Board(4 * M, 512 * K),
    "teensy41": Board(7936 * K, (512 - 96) * K, (512 - 12) * K, ".dmabuffers", copies_rodata=True),
    "stm32n6": Board(1536 * K, 511 * K, 32 * M - 32, "PSRAM", 123 * M),
}

SCRIPT = """
MEMORY {{
    FLASH (rx) : ORIGIN = 0, LENGTH = {flash}
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = {board.ram}
    LARGE (rw) : ORIGIN = 0x60000000, LENGTH = {board.large}
}}
ENTRY(main)
SECTIONS {{
    .text : {{ *(.text*) *(.progmem*) }} > FLASH
    .ARM.exidx : {{ *(.ARM.exidx*) }} > FLASH
    .rodata : {{ *(.rodata*) }} > {rodata}
    .data : {{ *(.data*) }} > RAM AT > FLASH
    .bss (NOLOAD) : {{ *(.bss*) *(COMMON) }} > RAM
    .large (NOLOAD) : {{ *({board.section}) }} > LARGE
}}
"""

# With what it takes of the C library, it has 16 KiB of RAM and 64 KiB of flash.
APPLICATION = """
#include "edgecl_model.h"

EDGECL_ARENA(arena);
uint8_t stack[EDGECL_STACK_BYTES], own_ram[15 * 1024];
const uint8_t own_code[63 * 1024] = {1};

int main(void) {
    edgecl_learner *learner;
    return (int)edgecl_init(&learner, arena, sizeof arena, NULL);
}
"""


def link(project, name, folder, *flags):
    """Links all of the library, whether it is called or not. Gives the bytes of flash that it takes."""
    board, toolchain = BOARDS[name], arm_toolchain(CORES[built_in_devices()[name].core])
    assert project.region_bytes <= (board.data_flash or board.flash)
    script = SCRIPT.format(
        board=board,
        flash=board.flash - project.region_bytes * (not board.data_flash),
        rodata="RAM AT > FLASH" if board.copies_rodata else "FLASH",
    )
    write(project.generated() | {"main.c": APPLICATION.encode(), "board.ld": script.encode()}, folder)
    toolchain.run(
        *(f"-I{folder / 'include'}", *INCLUDES, *flags, folder / "main.c", folder / "src/model.c"),
        *library_objects(toolchain, project.with_backbone),
        *("-nostartfiles", "--specs=nano.specs", f"-T{folder / 'board.ld'}", "-lm", "-o", folder / "elf"),
    )
    code, data = run("arm-none-eabi-size", folder / "elf").splitlines()[1].split()[:2]
    return int(code) + int(data) - 63 * K


def project_for(name, with_backbone):
    device = built_in_devices()[name]
    if not with_backbone:
        learner = full_from_scratch(Limits(device=name))
        return plan_project(learner, learner.view.limits.ram_bytes, device)
    learner = full_with_backbone(Limits(device=name))
    request = BackboneRequest(
        learner.recipe, None, 10, device=device, buffer=learner.view.limits.buffer_bytes
    )
    return head_project(fitted_for_export(learner.view, request), device)


def test_every_profile_with_a_cortex_m_is_here():
    assert BOARDS.keys() == {name for name, device in built_in_devices().items() if device.core}


@needs_qemu
@pytest.mark.slow
@pytest.mark.parametrize("with_backbone", [False, True], ids=["from scratch", "with a backbone"])
@pytest.mark.parametrize("name", BOARDS)
def test_autos_choice_links_with_a_full_buffer_beside_an_application(name, with_backbone, tmp_path):
    project = project_for(name, with_backbone)
    counted = program_bytes(project.flash)
    assert 0.85 * counted < link(project, name, tmp_path) <= counted
    if name == "teensy41" and not with_backbone:
        with pytest.raises(FirmwareFault):
            link(project, name, tmp_path, "-DEDGECL_CONSTANT=")
