"""The dump and the flash log of a learner with a backbone. Never regenerate the stored files."""

import struct
import subprocess
import zlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgecl.budget.head import plan_head
from edgecl.engines.c.engine import Status
from edgecl.engines.c.head_dump import HeadExport
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.errors import InputError
from edgecl.firmware_sim.board import Call, Command
from tests.head_firmware import Device, lasting, link, twin_of
from tests.in_c import needs, sanitised

STORED = Path(__file__).parent.parent / "checkpoints"
NAMES = {0: "mug", 2: "tasse à café"}


def vector_of(label, number):
    """Whole numbers, so no random generator or rounding is part of the stored files."""
    return np.float32([40 * (at % 4 == label) + (at + 3) * (number + 1) ** 2 % 11 for at in range(8)])


def exported():
    learner = HeadLearner(plan_head(8, (), 4, buffer_examples=12), macs=100_000)
    learner.learn([vector_of(number % 2, number) for number in range(4)], [0, 1, 0, 1])
    return HeadExport(learner.costs, learner.macs, learner.state(), [0, 1], ["mug", "pen"], 1234)


def check_stored(export, learned):
    """The device was taught 20 more photos of labels 0 to 2, named 2, removed 1, and was taught 2 of 3."""
    twin = twin_of(export, learned.state)
    assert (learned.labels, learned.names, learned.damaged) == ([0, 2, 3], NAMES, False)
    assert (twin.log.class_sizes, twin.counters.images, twin.counters.undoable) == ([4, 4, 2], 26, 2)
    assert twin.logits([vector_of(label, 50) for label in (0, 2, 3)]).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", ["dump", "flash"])
def test_version_1_opens(kind):
    check_stored(export := exported(), export.read((STORED / f"head-v1-{kind}.bin").read_bytes()))


@needs("cc")
@pytest.mark.slow
def test_the_library_restores_version_1(tmp_path):
    with Device(export := exported(), sanitised(), tmp_path) as device:
        device.load_flash((STORED / "head-v1-flash.bin").read_bytes())
        device.call(Command.START)
        assert device.held() == lasting(export.read((STORED / "head-v1-dump.bin").read_bytes()))


@pytest.mark.parametrize("kind", ["dump", "flash"])
def test_another_exports_bytes_are_refused(kind):
    with pytest.raises(InputError, match="exported from another state"):
        replace(exported(), backbone_checksum=1).read((STORED / f"head-v1-{kind}.bin").read_bytes())


def test_a_damaged_or_short_dump_is_refused_or_passed_over():
    export, dump = exported(), (STORED / "head-v1-dump.bin").read_bytes()
    for at in range(len(dump)):
        for damaged in (dump[:at], dump[:at] + bytes([dump[at] ^ 4]) + dump[at + 1 :]):
            with pytest.raises(InputError):
                export.read(damaged)
    assert export.read(dump + dump[:-1]).damaged


def resealed(content, start, end, random):
    """With a few bytes changed between `start` and `end`, and the checksum after them made to match."""
    changed = bytearray(content)
    for at in random.integers(start, end, size=random.integers(1, 4)):
        changed[at] = random.choice([0, 1, 127, 255, random.integers(256)])
    changed[end : end + 4] = struct.pack("<I", zlib.crc32(changed[start:end]))
    return bytes(changed)


def wrong_dumps():
    dump, random = (STORED / "head-v1-dump.bin").read_bytes(), np.random.default_rng(0)
    return [resealed(dump, 0, len(dump) - 4, random) for _ in range(300)]


def wrong_flash():
    content, random = (STORED / "head-v1-flash.bin").read_bytes(), np.random.default_rng(0)
    starts = [at for at in range(0, len(content), 256) if content[at + 3] != 0xFF]
    for start in [*random.choice(starts, 100), *[starts[-3]] * 60, *[0] * 40]:  # the snapshot, and a head
        yield resealed(content, start, start + 8 + content[start + 6], random)


@pytest.mark.slow
def test_wrong_bytes_with_right_checksums_give_an_error_or_a_learner():
    export, opened = exported(), 0
    for content in [*wrong_dumps(), *wrong_flash()]:
        with suppress(InputError):
            assert np.isfinite(twin_of(export, export.read(content).state).logits([vector_of(0, 0)])).all()
            opened += 1
    assert 100 < opened < 450


@needs("cc")
@pytest.mark.slow
def test_nor_do_they_harm_the_library(tmp_path):
    with Device(exported(), sanitised(), tmp_path) as device:
        for content in wrong_flash():
            device.load_flash(content)
            device.board.call(Call(Command.START))
            device.learn(vector_of(3, 0), 3)
            device.name(3, "fork")
            assert np.isfinite(device.logits([vector_of(0, 0)])).all()
    (tmp_path / "load.c").write_text(LOADER)
    program = link(device.export, sanitised(), tmp_path, tmp_path / "load.c")
    dumps = wrong_dumps()
    done = subprocess.run(
        [program, str(len(dumps[0]))], input=b"".join(dumps), capture_output=True, check=True
    )
    assert {*done.stdout} == {Status.OK, Status.DAMAGED, Status.OTHER_MODEL}


LOADER = """
#include <stdio.h>
#include <stdlib.h>
#include "edgecl_model.h"
#include "head.h"

int main(int count, char **arguments) {
    static uint64_t arena[EDGECL_ARENA_BYTES / 8 + 1], dump[200];
    static float features[EDGECL_FEATURES];
    edgecl_learner *learner;
    for (uint32_t bytes = atoi(arguments[1]), label; fread(dump, bytes, 1, stdin);) {
        edgecl_init(&learner, arena, sizeof arena, NULL);
        putchar(ecl_load_dump(learner, dump, bytes));
        if (edgecl_learn_features(learner, features, 1) || edgecl_flush(learner)) return 1;
        if (edgecl_predict_known_features(learner, features, &label)) return 1;
    }
}
"""
