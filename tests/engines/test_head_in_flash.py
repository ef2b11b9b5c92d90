"""The log of a learner with a backbone, in flash that loses power, wears out and outlives its firmware."""

from contextlib import suppress
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from edgecl.budget.devices import find_device
from edgecl.engines.c.engine import Status
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.errors import InputError
from edgecl.firmware_sim.board import Call, Command, PowerCut
from edgecl.firmware_sim.flash_faults import FlashFaults, StuckBit
from tests.feature_vectors import clouds, lessons
from tests.head_firmware import Device, export_of, lasting, learner_of, naming, photos, twin_of
from tests.in_c import needs, sanitised

pytestmark = [needs("cc"), pytest.mark.slow]

FEATURES, SEGMENT = 368, 4096  # ten photos fill a segment
RESTART = Call(Command.START)


def export_with(slots=30, taught=4, **options):
    options = {"features": FEATURES, "buffer_in_flash": True, "select": "balanced"} | options
    return export_of(learner_of(slots=slots, limited=False, taught=taught, **options))


def some_photos(number, seed=0, features=FEATURES):
    return photos(np.random.default_rng(seed).integers(3, size=number), features, seed)


def every_kind_of_change():
    return [
        *some_photos(6, 1),
        naming(2, "cup"),
        Call(Command.REMOVE_CLASS, 1),
        *photos([4, 4, 1], FEATURES),
        Call(Command.UNDO, 2),
        *some_photos(3, 2),
    ]


def states_after(device, calls):
    """Before the calls, and after each."""
    return [device.held(), *(device.do(call) or device.held() for call in calls)]


def done_before_a_cut(device, calls, operations):
    done = 0
    device.call(Command.CUT, operations)
    with suppress(PowerCut):
        for call in calls:
            device.do(call)
            done += 1
    return done


@pytest.mark.parametrize(
    ("faults", "in_flash"),
    [
        (FlashFaults(), False),
        (FlashFaults(ecc=True), True),
        (FlashFaults(ecc=True, stuck=[StuckBit(2 * SEGMENT + 2100, 0, 0)]), True),
    ],
    ids=["plain", "ecc", "ecc and a stuck bit"],
)
def test_a_cut_at_any_operation_leaves_all_of_a_change_or_none(faults, in_flash, tmp_path):
    calls = [*some_photos(2, 5), RESTART, *some_photos(1, 6), RESTART, *every_kind_of_change()]
    with Device(export_with(buffer_in_flash=in_flash), sanitised(), tmp_path) as device:
        device.do(*calls)
        without_copies = device.flash.programmed_bytes() // 256 + device.flash.erases().sum()
        device.do(*some_photos(80))
        faults.give_to(device.flash)
        start = device.flash.path.read_bytes()
        device.restart()
        states = states_after(device, calls)
        for operations in count():
            device.flash.path.write_bytes(start)
            device.do(RESTART)
            if (done := done_before_a_cut(device, calls, operations)) == len(calls):
                break
            for again in (operations % 13, operations % 3, None):  # and cuts while it recovers
                assert device.restart() == Status.OK
                done += states[done : done + 2].index(device.held())
                if not faults.ecc:
                    copy = device.export.read(device.flash_copy())
                    assert (lasting(copy), copy.damaged) == (states[done], False)
                if again is not None:
                    done += done_before_a_cut(device, calls[done:], again)
            device.do(*calls[done:], RESTART)
            assert device.held() == states[-1]
    assert operations > without_copies + 10


@pytest.mark.parametrize("ecc", [False, True])
@pytest.mark.parametrize("earlier_photos", [0, 40])
def test_a_cut_in_a_new_learners_first_change_leaves_what_was_there(earlier_photos, ecc, tmp_path):
    with Device(export_with(), sanitised(), tmp_path) as device:
        FlashFaults(ecc=ecc).give_to(device.flash)
        device.do(*some_photos(earlier_photos))
        before, status = device.held(), Status.OK if earlier_photos else Status.NO_CHECKPOINT
        for operations in [0, 1, 1, 2, 1, 2, 0, 2, 1]:  # an erase, the segment's head, half of the photo
            device.restart(Command.INIT, 1)
            assert not done_before_a_cut(device, some_photos(1), operations)
            assert (device.restart(), device.held()) == (status, before)
        device.do(Call(Command.INIT, 1), *some_photos(1))
        assert device.call(Command.START).examples == 5


@pytest.mark.parametrize("offset", [0, 20, 300, 2000, 3800])
def test_two_stuck_bits_are_stepped_past_in_the_least_region(offset, tmp_path):
    calls = [*some_photos(50), *every_kind_of_change(), *some_photos(90, 3)]
    with Device(export_with(), sanitised(), tmp_path) as device:
        device.do(*calls)
        expected, dump = device.held(), device.dump()
        assert device.call(Command.SPARE_FLASH).value == 2 * SEGMENT
        content = device.flash_copy()
        stuck = [StuckBit(at, 0, 1 - content[at] % 2) for at in (offset, 5 * SEGMENT + offset)]
        for restarts in (False, True):
            device.flash.blank()
            FlashFaults(stuck=stuck).give_to(device.flash)
            device.restart()
            for call in calls:
                device.do(call, *[RESTART] * restarts)
            assert restarts or device.dump() == dump
            device.do(RESTART)
            assert device.held() == lasting(device.export.read(device.flash_copy())) == expected
            assert restarts or device.call(Command.SPARE_FLASH).value < 2 * SEGMENT


def test_reads_that_fail_for_a_while_lose_nothing(tmp_path):
    with Device(export_with(), sanitised(), tmp_path) as device:
        device.do(*some_photos(70))
        start, call = device.flash.path.read_bytes(), some_photos(1, 5)[0]
        states, seen = states_after(device, [call]), set()
        for reads in range(0, 700, 7):
            device.flash.path.write_bytes(start)
            FlashFaults(reads_before_outage=reads, failed_reads=(1, 5, 12, 10**6)[reads % 4]).give_to(
                device.flash
            )
            statuses = [device.board.call(each).status for each in (RESTART, call)]
            FlashFaults().give_to(device.flash)
            device.do(RESTART)
            assert device.held() in states[statuses[1] == Status.OK :]
            seen.add(tuple(statuses))
    assert seen == {
        (first, second) for first in (0, Status.FLASH_FAILED) for second in (0, Status.FLASH_FAILED)
    }


def test_damage_is_reported_unless_it_looks_like_a_cut(tmp_path):
    random, statuses = np.random.default_rng(0), set()
    with Device(export_with(), sanitised(), tmp_path) as device:
        states = states_after(device, [*some_photos(70), *every_kind_of_change(), *some_photos(8, 4)])
        start, content = device.flash.path.read_bytes(), device.flash_copy()
        heads = [segment + at for segment in range(0, len(content), SEGMENT) for at in (0, 9, 13)]
        for address in [*heads, *random.integers(len(content), size=60)]:
            damaged = bytearray(content)
            damaged[address] ^= 1 << random.integers(8)
            device.flash.path.write_bytes(start)
            device.load_flash(damaged)
            statuses.add(status := device.board.call(RESTART).status)
            copy = device.export.read(bytes(damaged))
            assert (lasting(copy), copy.damaged) == (device.held(), status == Status.RESTORED_OLDER)
            assert copy.damaged or device.held() in states[-2:]
            device.do(*some_photos(12), RESTART)
        for _ in range(40):
            damaged = np.frombuffer(content, np.uint8).copy()
            damaged[random.integers(len(content), size=100)] = random.integers(256, size=100)
            device.load_flash(damaged)
            assert device.board.call(RESTART).status in (Status.RESTORED_OLDER, Status.DAMAGED)
            device.do(*some_photos(12), RESTART)
    assert statuses == {Status.OK, Status.RESTORED_OLDER}


def test_the_dump_and_the_flash_read_back_to_the_learner_that_the_device_restores(tmp_path):
    export = export_of(learner_of(taught=4, buffer_in_flash=True), [4, 1])
    with Device(export, sanitised(), tmp_path) as device:
        device.do(*some_photos(50, features=24), naming(0, "cup"), RESTART)
        logits, dump = device.logits(probes := clouds([0, 1, 2])), device.dump()
        for content in (dump, b"log\n" + dump + b"\n", export.dump() + b"..." + device.flash_copy()):
            learned = export.read(content)
            twin = twin_of(export, learned.state)
            assert np.array_equal(twin.logits(probes), logits[:, learned.labels])
            assert twin.counters == twin_of(export, export.read(dump).state).counters
            assert learned.names == {0: "cup", 1: "class 1", 4: "class 4"}


def installed(export, folder):
    folder.mkdir()
    return Device(export, sanitised(), folder)


def update(old, new):
    new.flash.blank()
    new.load_flash(old.flash_copy())
    return new.restart()


def test_a_new_export_of_the_same_state_carries_on_with_more_room(tmp_path):
    larger = export_with(slots=800, classes=100, buffer_in_flash=False, select="ess")
    with installed(export_with(), tmp_path / "old") as old, installed(larger, tmp_path / "new") as new:
        old.do(*some_photos(70), *every_kind_of_change())
        assert (update(old, new), new.held()) == (Status.OK, old.held())
        assert (update(new, old), old.held()) == (Status.OK, new.held())  # it has written nothing yet
        examples = old.call(Command.DUMP).examples
        for call in [*some_photos(40, 7), naming(99, "last"), *some_photos(2)]:
            new.do(call, RESTART)
        assert new.call(Command.DUMP).examples == examples + 42
        assert lasting(larger.read(new.flash_copy())) == new.held()
        assert new.held()[2] == old.held()[2] | {99: "last"}
        assert update(new, old) == Status.OTHER_MODEL
        old.do(*some_photos(1))
        assert old.call(Command.START).examples == 5


@pytest.mark.parametrize(
    "other",
    [export_with(taught=5), replace(export_with(), backbone_checksum=1), export_with(slots=16, features=600)],
    ids=["taught more", "other weights", "larger segments"],
)
def test_a_rollback_restores_all_or_says_that_it_has_not(other, tmp_path):
    with installed(export_with(), tmp_path / "old") as old, installed(other, tmp_path / "new") as new:
        for call in some_photos(5):
            old.do(call, RESTART)
        old.do(Call(Command.UNDO, 5), RESTART, *some_photos(1))
        learned, statuses = old.held(), []
        assert update(old, new) == Status.OTHER_MODEL
        for call in some_photos(10, features=other.costs.features):
            new.do(call, RESTART)
            statuses.append(update(new, old))
            assert (statuses[-1] == Status.OK) == (old.held() == learned)
            with suppress(InputError):
                assert old.export.read(new.flash_copy()).damaged == (statuses[-1] != Status.OK)
    assert (statuses[0], statuses[-1]) == (Status.OK, Status.OTHER_MODEL)


def test_a_checkpoint_of_a_learner_without_a_backbone_is_another_model(tmp_path):
    with Device(export_with(), sanitised(), tmp_path) as device:
        device.load_flash(b"ECLK\1\0\0\0")
        assert device.restart() == Status.OTHER_MODEL


@pytest.mark.parametrize(("features", "pages"), [(224, 1), (FEATURES, 2)])
def test_a_photo_writes_a_page_or_two_and_a_checkpoint_nothing(features, pages, tmp_path):
    twin = learner_of(features, slots=100, buffer_in_flash=True)
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        for vector, label in zip(*lessons(60, 3, features), strict=True):
            device.learn(vector, label)
            device.call(Command.FLUSH)
        assert pages <= device.flash.programmed_bytes() / 60 / 256 < 1.1 * pages
        before = device.flash.path.read_bytes()
        device.do(Call(Command.CHECKPOINT), RESTART, Call(Command.CHECKPOINT), Call(Command.UNDO, 0))
        assert device.flash.path.read_bytes() == before


@pytest.mark.parametrize(("classes", "photos_a_wake"), [(43, 100), (1, 100), (43, 1)])
def test_an_nrf52840_lasts_ten_years_at_100_photos_a_day(classes, photos_a_wake, tmp_path):
    """With a full buffer of 300 KB in the least region. One class alone leaves most photos where they are."""
    export = export_with(slots=300_000 // (3 + FEATURES), taught=0, classes=43)
    labels = np.random.default_rng(0).integers(classes, size=1000 if photos_a_wake == 1 else 10_000)
    with Device(export, host_toolchain(), tmp_path) as device:
        device.do(*photos(np.arange(1500) % 43, FEATURES))
        before = device.flash.erases()
        for number, call in enumerate(photos(labels, FEATURES)):
            device.do(*[RESTART] * (number % photos_a_wake == 0), call)
        erases = (device.flash.erases() - before) / len(labels)
    assert erases.max() * 100 * 3653 < find_device("nrf52840").endurance
