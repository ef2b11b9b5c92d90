"""The simulated flash's rules, and a power cut at every one of its operations."""

import subprocess
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

import pytest
from in_c import BUFFER_IN_FLASH, lessons, needs, project_of
from streams import patterns

import edgecl
from edgecl.budget.arena import PAGE_BYTES
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.errors import FirmwareFault
from edgecl.firmware_sim.board import Board, Call, Command, PowerCut
from edgecl.firmware_sim.build import SOURCES, build, link
from edgecl.firmware_sim.flash_file import FlashFile
from edgecl.firmware_sim.power import Supply

pytestmark = [needs("cc"), pytest.mark.slow]

COUNTING = Path(__file__).parents[1] / "c/count_recovery.c"
SHAPE, SECTOR = (1, 8, 8), 512
CHECKPOINT = Call(Command.CHECKPOINT)
STREAM = lessons(*patterns(39, SHAPE, classes=3))
RUN = [*STREAM[:9], CHECKPOINT, *STREAM[9:14], CHECKPOINT, *STREAM[14:], Call(Command.FLUSH), CHECKPOINT]


def tiny_project(device=None):
    recipe = {"model": "mlp", "width": 2, "batch": 2, "store": "raw"}
    return project_of(edgecl.Learner(SHAPE, 3, recipe=recipe, limits=edgecl.Limits(buffer=800)), device)


class Rig:
    def __init__(self, project, folder):
        self.project, self.command, self.folder = project, build(project, host_toolchain(), folder), folder
        self.flash = FlashFile(folder, 2 * project.arena.area_bytes(SECTOR), SECTOR)

    def board(self, cut=None):
        board = Board(self.command, self.folder)
        if cut:
            board.call(cut)
        return board

    def run(self, *cuts):
        """The state at the end, and how many of the cuts came. Each is for one life of the board."""
        self.flash.blank()
        planned = list(cuts)
        supply = Supply(lambda: self.board(planned.pop(0) if planned else None))
        for call in RUN:
            supply.call(call)
        state, came = supply.dump()[PAGE_BYTES:], len(supply.lost_images)
        supply.switch_off()
        self.lost = supply.lost_images
        return state, came


@pytest.fixture(scope="module", params=[None, BUFFER_IN_FLASH], ids=["buffer in RAM", "buffer in flash"])
def rig(request, tmp_path_factory):
    return Rig(tiny_project(request.param), tmp_path_factory.mktemp("rig"))


def test_a_cut_at_any_write_and_another_soon_after_give_the_unbroken_runs_bits(rig):
    """Supply itself checks that each restart finds the state that was committed."""
    unbroken, _ = rig.run()
    writes = rig.flash.programmed_bytes() // PAGE_BYTES + rig.flash.erases().sum()
    assert writes > 30
    for first in range(writes):
        assert rig.run(Call(Command.CUT, first)) == (unbroken, 1)
        for second in range(3):
            assert rig.run(Call(Command.CUT, first), Call(Command.CUT, second))[0] == unbroken
    assert rig.run(Call(Command.CUT, int(writes))) == (unbroken, 0)


def operations_of_a_recovery(rig, cut, folder):
    """Counted by a program of its own, which starts on the flash as the cut left it."""
    rig.flash.blank()
    board = rig.board(cut)
    with pytest.raises(PowerCut):
        [board.call(call) for call in (Call(Command.START), *RUN)]
    board.switch_off()
    sources = (COUNTING, SOURCES / "nor.c", SOURCES / "host.c", f"-I{SOURCES}")
    program = link(rig.project, host_toolchain(), folder, *sources)
    return int.from_bytes(
        subprocess.run([program], cwd=rig.folder, check=True, capture_output=True).stdout, "little"
    )


def test_so_does_a_cut_at_any_operation_of_the_recovery(rig, tmp_path):
    (unbroken, _), first = rig.run(), Call(Command.CUT, 20)
    for second in count():
        assert rig.run(first, Call(Command.CUT_WITH_READS, second)) == (unbroken, 2)
        if all(rig.lost):  # the restore is over, and this cut came after images were repeated
            break
    assert second == operations_of_a_recovery(rig, first, tmp_path) > 15


def test_a_checkpoint_that_is_lost_is_noticed(rig):
    supply = Supply(lambda: rig.flash.blank() or rig.board())
    for call in RUN:
        supply.call(call)
    with pytest.raises(FirmwareFault, match="was lost in a power cut"):
        supply.cut(Random(0), SECTOR)
    supply.switch_off()


def test_a_larger_region_spreads_the_wear(tmp_path):
    rig = Rig(tiny_project(), tmp_path)
    rig.flash = replace(rig.flash, size=5 * rig.flash.size // 2)
    rig.flash.blank()
    supply = Supply(rig.board)
    for call in STREAM[:20]:
        supply.call(call)
        supply.call(CHECKPOINT)
        supply.cut(Random(0), SECTOR)  # this seed cuts while it computes
    supply.switch_off()
    assert rig.flash.erases().max() - rig.flash.erases().min() <= 1
    assert rig.flash.erases().max() <= 4
    assert supply.lost_images == [0] * 20


def test_cuts_tear_programs_and_erases(tmp_path):
    rig, torn = Rig(tiny_project(), tmp_path), {"program": 0, "erase": 0}

    def after_a_cut_at(operation):
        rig.flash.blank()
        with rig.flash.path.open("r+b") as file:  # every bit programmed; the file holds them inverted
            file.seek(rig.flash.data_at)
            file.write(b"\xff" * rig.flash.size)
        board = rig.board(Call(Command.CUT, operation))
        board.call(Call(Command.START))
        with pytest.raises(PowerCut):
            board.call(CHECKPOINT)
        board.switch_off()
        return rig.flash.path.read_bytes()[rig.flash.data_at :], rig.flash.erases().sum()

    steps = [after_a_cut_at(operation) for operation in range(9)]
    for (before, erased), (during, erases), (after, _) in zip(steps, steps[1:], steps[2:], strict=False):
        between = any(byte not in pair for byte, *pair in zip(during, before, after, strict=True))
        torn["erase" if erases > erased else "program"] += between
    assert torn["program"]
    assert torn["erase"]


MISUSES = {
    "ERASE(0), PROGRAM(0), PROGRAM(256), ERASE(0), PROGRAM(0)": 0,
    "PROGRAM(0)": 4,
    "ERASE(0), PROGRAM(0), PROGRAM(0)": 4,
    "ERASE(0), PROGRAM(512)": 4,
    "ERASE(0), PROGRAM(8)": 4,
    "ERASE(256)": 4,
    "ERASE(1024)": 4,
    "flash.read(0, 1000, page, 25)": 4,
}


@pytest.mark.parametrize("steps", MISUSES)
def test_the_flash_refuses_what_a_chip_would_not_do(steps, tmp_path):
    (tmp_path / "user.c").write_text(
        '#include "nor.h"\n#define ERASE(at) flash.erase(0, at)\n'
        "#define PROGRAM(at) flash.program(0, at, page)\n"
        f"char page[256];\nvoid sim_serve(void) {{ edgecl_flash flash = sim_flash(); {steps}; }}\n"
    )
    sources = (tmp_path / "user.c", SOURCES / "nor.c", SOURCES / "host.c", f"-I{SOURCES}")
    program = link(tiny_project(), host_toolchain(), tmp_path, *sources)
    FlashFile(tmp_path, 2 * SECTOR, SECTOR).blank()
    assert subprocess.run([program], cwd=tmp_path).returncode == MISUSES[steps]
