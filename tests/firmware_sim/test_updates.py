"""New firmware on old flash, a rollback, and reading a copy of the flash, for the learner that trains."""

from dataclasses import replace

import numpy as np
import pytest
from in_c import BUFFER_IN_FLASH, lessons, needs, project_of
from streams import patterns

import edgecl
from edgecl.budget.arena import PAGE_BYTES
from edgecl.engines.c.checkpoint import newest_checkpoint
from edgecl.engines.c.engine import Status
from edgecl.engines.c.flash_ring import RingCheckpoint
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.errors import InputError
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import build
from edgecl.firmware_sim.flash_faults import FlashFaults, StuckBit
from edgecl.firmware_sim.flash_file import FlashFile

pytestmark = [needs("cc"), pytest.mark.slow]

SHAPE, SECTOR = (1, 8, 8), 512
STREAM = lessons(*patterns(400, SHAPE, classes=3))


class Firmware:
    def __init__(self, folder, seed=0, device=None, classes=3, buffer=2000):
        recipe = {"model": "mlp", "width": 2, "batch": 2, "store": "jpeg", "select": "balanced"}
        limits = edgecl.Limits(buffer=buffer)
        learner = edgecl.Learner(SHAPE, classes, seed, recipe=recipe, limits=limits, engine="c")
        self.project = project_of(learner, device)
        self.command = build(self.project, host_toolchain(), folder)
        self.region_bytes = self.project.arena.region_bytes(SECTOR)

    def wake(self, flash, *bursts):
        """Starts, and checkpoints after each burst of images. Gives the start's reply and the last dump."""
        board = Board(self.command, flash.folder)
        try:
            started = reply = board.call(Call(Command.START))
            for images in bursts:
                for call in [*STREAM[reply.images : reply.images + images], Call(Command.CHECKPOINT)]:
                    reply = board.call(call)
                    assert reply.status == Status.OK
            self.spare = board.call(Call(Command.SPARE_FLASH)).value
            return started, board.call(Call(Command.DUMP)).data
        finally:
            board.switch_off()

    def found_in(self, copy):
        return newest_checkpoint(copy, self.project.learner.view.state())


@pytest.fixture(scope="module")
def firmware(tmp_path_factory):
    exports = {
        "old": {},
        "in flash": {"device": BUFFER_IN_FLASH},
        "other seed": {"seed": 1},
        "other seed, in flash": {"seed": 1, "device": BUFFER_IN_FLASH},
        "more classes": {"classes": 4},
        "smaller": {"buffer": 800},
    }
    return {name: Firmware(tmp_path_factory.mktemp("fw"), **options) for name, options in exports.items()}


@pytest.fixture
def flash(firmware, tmp_path):
    flash = FlashFile(tmp_path, max(each.region_bytes for each in firmware.values()), SECTOR)
    flash.blank()
    return flash


@pytest.mark.parametrize("new", ["other seed", "other seed, in flash", "more classes"])
@pytest.mark.parametrize("old", ["old", "in flash"])
def test_a_rollback_gets_its_newest_checkpoint_or_is_told(firmware, flash, old, new):
    for checkpoints in (2, 3):
        statuses = []
        for later in (1, 2, 4, 8, 30):
            flash.blank()
            newest = firmware[old].wake(flash, *[40] * checkpoints)[1]
            assert firmware[new].wake(flash, *[0, *[9] * 29][:later])[0].status == Status.OTHER_MODEL
            started, state = firmware[old].wake(flash)
            statuses.append(started.status)
            assert (
                state[PAGE_BYTES:] == newest[PAGE_BYTES:]
                if started.status == Status.OK
                else not started.images
            )
        assert statuses == sorted(statuses)
        assert (statuses[0], statuses[-1], len(set(statuses))) == (Status.OK, Status.OTHER_MODEL, 2)


def test_it_is_told_too_if_firmware_with_a_smaller_region_erased_the_newest_alone(firmware, flash):
    old, new, seen = firmware["old"], firmware["smaller"], set()
    small = replace(flash, size=new.region_bytes)
    for checkpoints in range(3, 14):
        flash.blank()
        old.wake(flash, *[4] * checkpoints)
        whole = flash.contents()
        small.fill(whole[: small.size])
        new.wake(small, *[9] * 8)
        flash.fill(small.contents() + whole[small.size :])
        started, _ = old.wake(flash)
        assert started.status != Status.OK or started.images == 4 * checkpoints
        seen.add(started.status)
    assert seen - {Status.OK}


def test_a_new_export_of_the_same_state_carries_on_and_so_does_a_rollback(firmware, flash):
    images, state = 0, None
    for name in ("old", "in flash", "old", "in flash"):
        assert state is None or firmware[name].wake(flash)[1] == state
        started, state = firmware[name].wake(flash, 31, 1, 8)
        assert (started.status, started.images) == (Status.OK if images else Status.NO_CHECKPOINT, images)
        images += 40


@pytest.mark.parametrize("name", ["old", "in flash"])
@pytest.mark.parametrize("area", [0, 1])
def test_it_carries_on_from_format_1_in_a_region_of_that_size(firmware, flash, name, area):
    own, size = firmware[name], firmware[name].project.arena.area_bytes(SECTOR)
    dumps = [own.wake(flash, 45)[1].ljust(size, b"\xff") for _ in range(2)]  # a dump has format 1
    unbroken = own.wake(flash, *[5] * 12)[1]
    least = replace(flash, size=2 * size)
    least.fill(b"".join(dumps if area else dumps[::-1]))
    assert own.wake(least, 0)[0].images == 90
    assert (least.programmed_bytes(), own.spare) == (0, 0)
    own.wake(least, 5)
    # Firmware of format 1 finds a newer head at the start of the other area, whose body cannot be whole.
    head = least.contents()[size * (1 - area) :]
    assert head[:8] + head[20:24] == b"ECLK\1\0\0\0" + b"\xff" * 4
    assert own.wake(least, *[5] * 11)[1][PAGE_BYTES:] == unbroken[PAGE_BYTES:]


@pytest.mark.parametrize("name", ["old", "in flash"])
@pytest.mark.parametrize("area", [0, 1])
def test_it_carries_on_from_format_1_in_a_region_that_has_grown_at_its_start(firmware, flash, name, area):
    """A program that puts EDGECL_FLASH_BYTES at the end of its flash has such a region."""
    own, size = firmware[name], firmware[name].project.arena.area_bytes(SECTOR)
    dumps = [own.wake(flash, 45)[1].ljust(size, b"\xff") for _ in range(2)]
    unbroken = own.wake(flash, *[5] * 12)[1]
    grown = replace(flash, size=2 * size + 2 * SECTOR)
    grown.fill(b"".join(dumps if area else dumps[::-1]).rjust(grown.size, b"\xff"))
    assert own.wake(grown, 0)[0].images == 90
    assert own.wake(grown, *[5] * 12)[1][PAGE_BYTES:] == unbroken[PAGE_BYTES:]


@pytest.mark.parametrize("name", ["old", "in flash"])
def test_python_reads_a_copy_of_the_flash_round_its_end_and_past_worn_pages(firmware, flash, name):
    own = firmware[name]
    FlashFaults(stuck=[StuckBit(at, 0, 0) for at in (2 * SECTOR + 100, 7 * SECTOR + 300)]).give_to(flash)
    for wake in range(25):
        dump = own.wake(flash, 1 + wake % 7)[1]
        found = own.found_in(b"a boot loader" + flash.contents() + b"ECLK")
        assert (found.body, found.passed_over, found.lacks_examples) == (dump[PAGE_BYTES:], 0, False)
    assert own.spare == flash.size - 2 * own.project.arena.area_bytes(SECTOR) - 2 * SECTOR


def test_python_mends_a_decayed_example_as_the_device_does_and_refuses_a_short_copy(firmware, flash):
    own = firmware["old"]
    own.wake(flash, 61)
    whole, random = flash.contents(), np.random.default_rng(0)
    copy = bytearray(whole)
    copy[RingCheckpoint.at(whole, 0).records] = 100
    flash.fill(bytes(copy))
    started, dump = own.wake(flash)
    found = own.found_in(bytes(copy))
    assert (started.status, started.images) == (Status.RESTORED_OLDER, 61)
    assert (found.body, found.lacks_examples) == (dump[PAGE_BYTES:], True)
    for length in random.integers(0, whole.rindex(b"\0"), 20):
        with pytest.raises(InputError, match=r"no checkpoint|cut short"):
            own.found_in(whole[: min(length, RingCheckpoint.at(whole, 0).index - 1)])
