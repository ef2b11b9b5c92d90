"""The C learner with a backbone against its NumPy twin."""

import ctypes
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from edgecl.budget.cores import CORES
from edgecl.budget.head import CODE_BYTES, STACK_BYTES
from edgecl.budget.int8_placement import place_network
from edgecl.engines.c.engine import Status
from edgecl.engines.c.head_tables import head_header
from edgecl.engines.c.toolchain import Toolchain, host_toolchain
from edgecl.firmware_sim.board import Call, Command
from edgecl.firmware_sim.build import arm_toolchain
from edgecl.firmware_sim.flash_faults import FlashFaults, StuckBit
from edgecl.models.backbones.shipped import shipped
from tests.feature_vectors import clouds, lessons, same_state
from tests.head_firmware import (
    HEAD_SOURCES,
    INCLUDES,
    LIBRARY,
    Device,
    compiled,
    export_of,
    learner_of,
    link,
    naming,
    photos,
    twin_of,
)
from tests.in_c import needs, needs_qemu, sanitised

pytestmark = [needs("cc"), pytest.mark.slow]

UNKNOWN = 2**32 - 1
MALFORMED = (
    b"\xff",
    b"\x80",
    b"caf\xe9",
    b"\xc0\xaf",
    b"\xed\xa0\x80",
    b"\xf4\x90\x80\x80",
    b"\xf8\x90\x80\x80",
)
SMALL_NETWORK = "2.0+", (3, 16, 16)
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror")


def check_twins(device, twin, labels):
    """The same bytes, MAC counts and answers."""
    learned = device.export.read(device.dump())
    order = [learned.labels.index(label) for label in labels]
    learned.state["records"][:, 0] = np.argsort(order)[learned.state["records"][:, 0]]
    assert same_state(learned.state, twin.state())
    if twin.classes:
        probes = clouds([0, 1, 2, 40], twin.costs.features, seed=5) * np.float32([[1], [1], [1], [3]])
        assert np.array_equal(device.logits(probes)[:, labels], twin.logits(probes))
        answers = [device.call(Command.PREDICT_KNOWN_FEATURES, 0, each.tobytes()).value for each in probes]
        best = np.array(labels)[twin.logits(probes).argmax(axis=1)]
        assert answers == np.where(twin.known(probes), best, UNKNOWN).tolist()


def use_both(device, twin, steps, seed=0):
    """Teaches, flushes, undoes and removes at random."""
    random, labels = np.random.default_rng(seed), list(device.export.labels)
    for step in range(steps):
        choice = random.random()
        if choice < 0.82:
            label = int(random.choice(5, p=[0.5, 0.2, 0.1, 0.1, 0.1]))
            labels += [label] * (label not in labels)
            vector = clouds([label], twin.costs.features, seed=step) * random.choice([1, 1, 1, 1, 0.01, 9])
            vector = vector.astype(np.float32)
            device.learn(vector[0], label)
            twin.learn(vector, [labels.index(label)])
        elif choice < 0.93:
            device.call(Command.FLUSH)
            twin.flush()
        elif choice < 0.99:
            count = int(random.integers(4))
            allowed = count <= twin.counters.undoable
            device.call(Command.UNDO, count, status=Status.OK if allowed else Status.CANNOT_UNDO)
            for output in reversed(twin.undo(count) if allowed else []):
                del labels[output]
        elif labels:
            device.call(Command.REMOVE_CLASS, labels.pop(0))
            twin.remove_class(0)
        if step % 7 == 0 or step < 5:
            check_twins(device, twin, labels)
    check_twins(device, twin, labels)


@pytest.mark.parametrize(
    "options",
    [
        {"buffer_in_flash": True, "taught": 9},
        {"limited": False, "groups": (8, 16), "select": "balanced"},
        {"features": 2, "block": 4, "slots": 6},
        {"features": 1, "limited": False, "block": 8},
        {"features": 45, "slots": 170, "taught": 160, "backbone_macs": 1000},
        {"features": 1280, "block": 4, "buffer_in_flash": True, "limited": False, "taught": 20},
    ],
    ids=str,
)
def test_it_has_the_bits_of_its_twin_under_the_sanitizers(options, tmp_path):
    twin = learner_of(**options)
    with Device(export_of(twin, [3, 1][: twin.classes]), sanitised(), tmp_path) as device:
        assert device.dump() == device.export.dump()
        use_both(device, twin, 60 if twin.costs.features > 1000 else 150)
    assert twin.counters.peak_examples == twin.costs.slots


@pytest.mark.parametrize(
    "toolchain",
    [
        lambda: host_toolchain().with_flags("-DEDGECL_PLAIN"),
        pytest.param(
            lambda: Toolchain(("clang", "-std=c99", "-O1", "-march=native", *STRICT)), marks=needs("clang")
        ),
        *(
            pytest.param(lambda core=core: arm_toolchain(CORES[core]), marks=needs_qemu)
            for core in ("m4f", "m55")
        ),
    ],
    ids=["plain", "clang", "m4f", "m55"],
)
def test_so_does_each_kernel(toolchain, tmp_path):
    twin = learner_of(45, slots=60, taught=40, buffer_in_flash=True)
    with Device(export_of(twin), toolchain(), tmp_path) as device:
        use_both(device, twin, 60)
        device.name(0, "named")


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-12, 1e12, 2e37])
def test_any_finite_vectors_give_finite_logits(scale, tmp_path):
    twin, (vectors, outputs) = learner_of(), lessons(20, 3)
    vectors[:15] *= scale
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        for vector, output in zip(vectors, outputs, strict=True):
            device.learn(vector, output)
            twin.learn([vector], [output])
            assert np.isfinite(logits := twin.logits(vectors[::6])).all()
            assert np.array_equal(device.logits(vectors[::6])[:, : twin.classes], logits)


def test_bad_input_changes_nothing(tmp_path):
    twin = learner_of(taught=4, buffer_in_flash=True)
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        vector = clouds([0])[0]
        for bad in (np.nan, np.inf, -np.inf):
            device.learn(np.r_[vector[:-1], bad], 0, Status.BAD_FEATURES)
            device.call(Command.PREDICT_FEATURES, 0, np.full(24, bad, "<f4").tobytes(), Status.BAD_FEATURES)
        device.learn(vector, 6, Status.BAD_LABEL)
        device.call(Command.LEARN, 0, b"\0", Status.BAD_ARGUMENT)
        device.call(Command.UNDO, 5, status=Status.CANNOT_UNDO)
        for label in (2, 6, UNKNOWN):
            device.call(Command.REMOVE_CLASS, label, status=Status.BAD_LABEL)
        device.name(6, "six", Status.BAD_LABEL)
        for name in ("", "x" * 64, "two\nlines", "\1", "class 1", "é" * 32, "\x7f", "\x85", *MALFORMED):
            device.name(0, name, Status.BAD_NAME)
        assert device.call(Command.REHEARSE, 5).value == 0
        assert device.dump() == device.export.dump()
        assert not device.flash.programmed_bytes()
        device.restart(Command.INIT)
        device.learn(vector, 0, Status.BAD_FLASH)
        assert np.array_equal(device.logits([vector])[:, :2], twin.logits([vector]))


def test_names_are_kept_until_their_class_is_removed(tmp_path):
    with Device(export_of(learner_of(slots=40, taught=4, classes=40)), sanitised(), tmp_path) as device:
        names = {0: "tasse à café ☕ 🫖", 1: "class 1", 3: "x" * 63}
        for label, name in [(0, "cup"), *names.items()]:
            device.name(label, name)
        device.restart()
        assert [device.call(Command.NAME_OF, n).data.decode() for n in range(4)] == [
            names.get(n, "") for n in range(4)
        ]
        assert device.export.read(device.dump()).names == names
        device.call(Command.REMOVE_CLASS, 1)
        device.name(2, "class 1")
        assert device.call(Command.NAME_OF, 1).data == b""
        statuses = [device.board.call(naming(n, f"{n:063}")).status for n in range(4, 40)]
        assert statuses == [Status.OK] * 31 + [Status.BAD_NAME] * 5
        assert len(device.export.read(device.flash_copy()).names) == 3 + 31


def test_a_flush_a_photo_stays_within_the_credit_until_the_buffer_is_full(tmp_path):
    twin, exact = learner_of(100, slots=120, buffer_in_flash=True, backbone_macs=5000), []
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        for number, (vector, label) in enumerate(zip(*lessons(120, 3, 100), strict=True), 1):
            device.learn(vector, label)
            twin.learn([vector], [label])
            twin.flush()
            exact.append(twin.exact)
            assert device.call(Command.FLUSH).macs == twin.counters.spent <= number * twin.macs
            assert np.array_equal(device.logits([vector])[:, : twin.classes], twin.logits([vector]))
    assert 0 < sum(exact[60:]) < 60


def test_a_buffer_in_ram_needs_no_flash(tmp_path):
    twin = learner_of()
    with Device(export_of(twin), sanitised(), tmp_path) as device:
        device.restart(Command.INIT)
        device.call(Command.PREDICT_FEATURES, 0, bytes(4 * 24), Status.NO_CLASSES)
        use_both(device, twin, 80)
        device.call(Command.CHECKPOINT, status=Status.BAD_FLASH)
        assert not device.flash.programmed_bytes()


def test_a_host_loads_a_state_at_run_time(tmp_path):
    empty, twin = export_of(learner_of()), learner_of(taught=25)
    library = ctypes.CDLL(link(empty, host_toolchain().with_flags("-fPIC"), tmp_path, "-shared"))
    arena, learner = np.zeros(twin.costs.arena_bytes // 8 + 1, np.uint64), ctypes.c_void_p()
    assert not library.edgecl_init(ctypes.byref(learner), arena.ctypes, ctypes.c_size_t(arena.nbytes), None)
    dump, other = export_of(twin).dump(), replace(export_of(twin), backbone_checksum=1).dump()
    assert library.ecl_load_dump(learner, dump, len(dump)) == Status.OK
    assert library.ecl_load_dump(learner, dump, len(dump) - 1) == Status.DAMAGED
    assert library.ecl_load_dump(learner, dump[:200] + b"?" + dump[201:], len(dump)) == Status.DAMAGED
    assert library.ecl_load_dump(learner, other, len(other)) == Status.OTHER_MODEL
    vector, logits, confidence = clouds([1]), np.zeros(6, np.float32), ctypes.c_float()
    answers = (ctypes.byref(ctypes.c_uint32()), ctypes.byref(confidence), logits.ctypes)
    assert not library.edgecl_predict_features(learner, vector.ctypes, *answers)
    assert not twin.exact  # so the dump's own metric gave these
    assert np.array_equal(logits[:2], twin.logits(vector)[0])
    assert confidence.value == pytest.approx(1 / np.exp(logits[:2] - logits.max()).sum())


def learner_with(network):
    sizes = {"backbone_macs": network.macs, "backbone_scratch_bytes": place_network(network).scratch_bytes}
    return learner_of(network.features, groups=network.feature_groups, taught=4, **sizes)


def test_images_go_through_the_network(tmp_path):
    network = shipped(*SMALL_NETWORK)
    twin, (channels, height, width) = learner_with(network), network.input_shape
    images = np.random.default_rng(0).integers(0, 256, (8, height, width, channels), np.uint8)
    with Device(export_of(twin), sanitised(), tmp_path, network=network) as device:
        for number, image in enumerate(images):
            device.call(Command.LEARN, number % 3, image.tobytes())
        twin.learn(features := network.embed(images), [number % 3 for number in range(8)])
        check_twins(device, twin, [0, 1, 2])
        assert device.call(Command.EMBED, 0, images[0].tobytes()).data == features[0].tobytes()
        logits = np.frombuffer(device.call(Command.PREDICT, 0, images[1].tobytes()).data, "<f4")
        assert np.array_equal(logits[:3], twin.logits(features)[1])
        assert device.call(Command.PREDICT_KNOWN, 0, images[1].tobytes()).value == logits.argmax()


@pytest.mark.parametrize("takes_images", [False, True])
def test_the_example_builds_without_warnings_and_runs(takes_images, tmp_path):
    network = shipped(*SMALL_NETWORK) if takes_images else None
    export = export_of(learner_with(network) if network else learner_of(taught=4))
    export = replace(export, names=['"); abort(); /* ??/ \\', "*/ café\n#error 7"])
    toolchain = host_toolchain().with_flags(*STRICT)
    program = link(export, toolchain, tmp_path, LIBRARY / "backbone/example/main.c", network=network)
    assert subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines() == [
        "nothing whole to restore (status 7)",
        *["the test image gives its logits"] * takes_images,
        "restored, with 8 photos",
        "label 5 (taught here)",
    ]
    assert twin_of(export).classes == 2


@needs_qemu
@pytest.mark.parametrize("core", ["m4f", "m55"])
def test_the_stack_and_the_arena_hold_every_call_on_a_board(core, tmp_path):
    """The board's linker script refuses more RAM than is planned. Worn pages bring the deepest calls."""
    network = shipped(*SMALL_NETWORK)
    export = export_of(learner_with(network))
    with Device(export, arm_toolchain(CORES[core]), tmp_path, network=network) as device:
        FlashFaults(stuck=[StuckBit(4096, 7, 1)]).give_to(device.flash)
        device.restart()
        for call in photos([0, 1, 2] * 10, network.features):
            device.do(call, Call(Command.START))
        device.do(Call(Command.LEARN, 0, bytes(768)), Call(Command.FLUSH), naming(0, "cup"))
        device.do(
            Call(Command.REMOVE_CLASS, 1), Call(Command.START), Call(Command.PREDICT_KNOWN, 0, bytes(768))
        )
        assert device.call(Command.SPARE_FLASH).value == 4096
        assert device.call(Command.DUMP).stack_bytes < STACK_BYTES - 256


@needs("c++")
def test_cpp_calls_it(tmp_path):
    (tmp_path / "main.cpp").write_text(
        '#include "edgecl_model.h"\n'
        "alignas(8) static char arena[EDGECL_ARENA_BYTES];\n"
        "int main() {\n"
        "    edgecl_learner *learner;\n"
        "    return edgecl_init(&learner, arena, sizeof arena, nullptr) + edgecl_undo(learner, 9);\n"
        "}\n"
    )
    export = export_of(learner_of(taught=4))
    (tmp_path / "edgecl_model.h").write_text(head_header(export))
    Toolchain(("c++", *STRICT)).run(*INCLUDES, "-c", tmp_path / "main.cpp", "-o", tmp_path / "main.o")
    program = link(export, host_toolchain().with_flags(*STRICT), tmp_path, tmp_path / "main.o")
    assert subprocess.run([program]).returncode == Status.CANNOT_UNDO


@needs_qemu
@pytest.mark.parametrize("core", ["m4f", "m55"])
def test_the_code_is_within_its_bound_and_has_no_static_state(core):
    objects = compiled(arm_toolchain(CORES[core]).with_flags(*STRICT), HEAD_SOURCES)
    sizes = subprocess.run(["arm-none-eabi-size", "--totals", *objects], capture_output=True, text=True)
    text, data, zeroed = map(int, sizes.stdout.splitlines()[-1].split()[:3])
    assert (data, zeroed) == (0, 0)
    assert text < CODE_BYTES - 3072  # the rest is for model.c's tables, and what it calls of the C library
