"""`export --to c` and `import`, and the folder as a firmware engineer builds it."""

import json
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from in_c import needs, needs_qemu, teach
from streams import patterns

import edgecl
from edgecl.budget.arena import CODE_BYTES, PAGE_BYTES
from edgecl.budget.cores import CORES
from edgecl.cli.main import main
from edgecl.engines.c import tables as c_tables
from edgecl.engines.c.checkpoint import encode_checkpoint
from edgecl.engines.c.toolchain import host_toolchain, library_objects
from edgecl.export.c_project import plan_project
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import arm_toolchain, build
from edgecl.firmware_sim.firmware import switched_on
from edgecl.firmware_sim.flash_file import FlashFile
from edgecl.learner.learner import learner_from

pytestmark = [needs("cc"), pytest.mark.slow]

SHAPE = (3, 12, 12)
NAMES = ['"); abort(); /* ??/ \\', "*/ café\n#error 7"]
STRICT = (
    "-std=c99",
    "-O2",
    "-Wall",
    "-Wextra",
    "-Wpedantic",
    "-Wshadow",
    "-Wconversion",
    "-Wdouble-promotion",
    "-Werror",
)
RELEASED = Path(__file__).parents[1] / "checkpoints"


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def state(tmp_path):
    learner = edgecl.Learner(
        SHAPE, 2, recipe={"model": "compact", "width": 4}, limits=edgecl.Limits(buffer="6KB")
    )
    images, labels = patterns(45, SHAPE, classes=2)
    learner.learn(images, [NAMES[label] for label in labels])
    learner.save(tmp_path / "cam.ecl")
    return tmp_path / "cam.ecl"


@pytest.fixture
def folder(state, cli):
    cli("export", state, "--to", "c", "--max-classes", 5, "--out", state.parent / "fw")
    return state.parent / "fw"


@needs("cmake")
def test_cmake_builds_the_example_which_learns_and_restores(folder):
    run("cmake", "-B", "build", cwd=folder)
    run("cmake", "--build", "build", "--parallel", 2, cwd=folder)
    first, checked, restored, answer = run(folder / "build/edgecl_example").splitlines()[:4]
    assert checked == "the test image gives its logits"
    assert (first, restored) == ("no newest checkpoint (status 7)", "restored, after 85 images")
    assert answer.startswith("label 4 (new)")


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(["gcc", "-march=native"], marks=needs("gcc")),
        pytest.param(["clang"], marks=needs("clang")),
        pytest.param(["clang", "-march=native"], marks=needs("clang")),
        pytest.param(["arm-none-eabi-gcc", "-mcpu=cortex-m0"], marks=needs_qemu),
        pytest.param(["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard"], marks=needs_qemu),
    ],
    ids=" ".join,
)
def test_it_builds_without_warnings_and_calls_no_allocator(compiler, folder):
    run(*compiler, *STRICT, "-DEDGECL_QUIET", "-Iinclude", "-c", *folder.glob("src/*.c"), cwd=folder)
    symbols = [line.split()[-2:] for line in run("nm", *folder.glob("*.o")).splitlines() if " " in line]
    outside = {
        name for kind, name in symbols if kind == "U" and not name.startswith(("ecl_", "edgecl_", "__", "_G"))
    }
    assert outside <= {"memcpy", "memmove", "memset", "sqrtf"}
    assert not [name for kind, name in symbols if kind in "bB"]
    run(*compiler, *STRICT, "-Iinclude", "-c", "example/main.c", cwd=folder)


@needs("g++")
def test_the_header_works_from_cpp_and_names_stay_text(folder):
    (folder / "user.cpp").write_text(
        '#include <cstdio>\n#include "edgecl_model.h"\n'
        "int main() { for (unsigned i = 0; i < EDGECL_KNOWN_CLASSES; i++)\n"
        '    std::printf("%s|", edgecl_class_name(i)); }'
    )
    run("cc", "-std=c99", "-c", "src/model.c", cwd=folder)
    objects = library_objects(host_toolchain())
    run("g++", "-Wall", "-Wextra", "-Wpedantic", "-Iinclude", "user.cpp", "model.o", *objects, cwd=folder)
    assert run(folder / "a.out", encoding="utf-8") == "|".join(NAMES) + "|"


@needs_qemu
@pytest.mark.parametrize("core", ["m4f", "m55"])
def test_the_library_is_within_its_flash(core):
    total = run("arm-none-eabi-size", "--totals", *library_objects(arm_toolchain(CORES[core]))).splitlines()[
        -1
    ]
    assert int(total.split()[3]) < CODE_BYTES - 16_384  # the rest is for a ResNet's tables


def test_export_reports_its_sizes_and_may_be_repeated(folder, state, cli):
    result = json.loads(cli("export", state, "--to", "C", "--out", folder, "--json"))
    assert f"EDGECL_ARENA_BYTES {result['arena_bytes']}u" in (folder / "include/edgecl_model.h").read_text()
    assert (result["classes"], result["max_classes"]) == (NAMES, 2)
    assert result["largest_difference"] < 1e-4
    assert (folder / "learner.ecl").read_bytes() == state.read_bytes()
    on_device = json.loads(cli("export", state, "--to", "c", "--device", "rp2350", "--out", folder, "--json"))
    assert result["arena_bytes"] - on_device["arena_bytes"] > 5000  # the buffer has moved to flash


def test_export_refuses_and_writes_nothing(state, cli, tmp_path, monkeypatch):
    out = tmp_path / "project"
    assert "needs at least" in cli("export", state, "--to", "c", "--ram", "20KB", "--out", out, status=3)
    assert "cannot lose any" in cli("export", state, "--to", "c", "--max-classes", 1, "--out", out, status=2)
    assert "--batch is for" in cli("export", state, "--to", "c", "--batch", 1, "--out", out, status=2)
    assert "--ram is for --to c" in cli("export", state, "--ram", "1MiB", "--out", out, status=2)
    edgecl.Learner(model="convnet").save(tmp_path / "other.ecl")
    assert "cannot run this recipe" in cli(
        "export", tmp_path / "other.ecl", "--to", "c", "--out", out, status=2
    )
    with monkeypatch.context() as patch:
        patch.setattr(c_tables, "encode_checkpoint", _changed_checkpoint)
        assert "logits differ" in cli("export", state, "--to", "c", "--out", out, status=1)
    assert not out.exists()
    out.mkdir()
    (out / "CMakeLists.txt").write_text("mine")
    assert "would be lost" in cli("export", state, "--to", "c", "--out", out, status=2)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def _changed_checkpoint(costs, state, *rest):
    copy = learner_from(state)
    copy.learn(patterns(30, SHAPE, seed=5)[0], [NAMES[0]] * 30)
    return encode_checkpoint(costs, copy.view.state(), *rest)


def test_without_a_compiler_it_is_written_and_says_so(state, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "not compared" in cli("export", state, "--to", "c", "--out", tmp_path / "fw")
    assert (tmp_path / "fw/src/model.c").exists()


@pytest.fixture
def dump(state):
    """Labels 4 and 2 are new, and come in that order."""
    with switched_on(plan_project(edgecl.load(state), None, None, 5), host_toolchain()) as (supply, _):
        teach(supply, np.full((83, 12, 12, 3), 250, np.uint8), [4] * 80 + [2] * 3)
        state.with_name("dump.bin").write_bytes(b"log of a serial port\n" + supply.dump())
    return state.with_name("dump.bin")


def test_import_gives_a_learner_that_exports_to_onnx(state, dump, cli, tmp_path):
    out = tmp_path / "back.ecl"
    result = json.loads(cli("import", state, dump, "--names", "two", "three", "day", "--out", out, "--json"))
    assert (result["images"], result["new_classes"]) == (83, ["day", "two"])
    assert edgecl.load(out).predict(np.full((1, 12, 12, 3), 250, np.uint8)) == ["day"]
    assert "4 classes" in cli("export", out, "--out", tmp_path / "back.onnx")
    assert "new: 4, 2" in cli("import", state, dump, "--out", out)


def test_a_devices_labels_and_its_last_state_outlive_the_next_export(folder, dump, cli, tmp_path):
    back = tmp_path / "back.ecl"
    cli("import", folder / "learner.ecl", dump, "--names", "two", "three", "day", "--out", back)
    learner = edgecl.load(back)
    learner.learn(patterns(1, SHAPE)[0], ["later"])
    learner.save(back)
    result = json.loads(cli("export", back, "--to", "c", "--out", folder, "--json"))
    assert (result["classes"][2:], result["labels"]) == (["day", "two", "later"], [0, 1, 4, 2, 3])
    (earlier,) = folder.glob("earlier/*")
    assert "earlier/" in cli("import", folder / "learner.ecl", dump, "--out", back, status=2)
    assert "83 images" in cli("import", earlier, dump, "--out", back)


def test_a_class_that_is_a_small_number_has_that_label(cli, tmp_path):
    learner = edgecl.Learner(SHAPE, 5, model="mlp")
    learner.learn(patterns(3, SHAPE)[0], [1000, 3, 0])
    learner.save(tmp_path / "cam.ecl")
    assert "0 0, 1 1000, 3 3; 2 more" in cli(
        "export", tmp_path / "cam.ecl", "--to", "c", "--out", tmp_path / "fw"
    )


def test_import_refuses_what_is_not_this_exports_checkpoint(state, dump, cli, tmp_path):
    out, whole = tmp_path / "back.ecl", dump.read_bytes()
    assert "would be called" in cli("import", state, dump, "--names", NAMES[0], "--out", out, status=2)
    assert "would be lost" in cli("import", state, dump, "--out", state, status=2)
    assert "another state" in cli("import", RELEASED / "v1.ecl", dump, "--out", out, status=2)
    assert "must be a file" in cli("import", state, tmp_path, "--out", out, status=2)
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    for content, cause in (
        (b"", "no checkpoint"),
        (whole.hex().encode(), "raw bytes"),
        (whole[:-1], "cut short"),
        (flipped, "damaged"),
    ):
        dump.write_bytes(content)
        assert cause in cli("import", state, dump, "--out", out, status=2)
    assert not out.exists()


def test_import_of_a_forged_checkpoint_is_refused_or_gives_a_whole_learner(state, dump, capsys, tmp_path):
    whole, random, statuses = dump.read_bytes().partition(b"\n")[2], np.random.default_rng(0), []
    for _ in range(60):
        body = bytearray(whole[PAGE_BYTES:])
        body[random.choice([random.integers(120), -random.integers(1, 3000)])] = random.choice(
            [255, *random.bytes(1)]
        )
        head = whole[:24] + struct.pack("<I", zlib.crc32(body))
        dump.write_bytes((head + struct.pack("<I", zlib.crc32(head))).ljust(PAGE_BYTES) + body)
        statuses.append(main(["import", str(state), str(dump), "--out", str(tmp_path / "back.ecl")]))
        if not statuses[-1]:
            assert len(edgecl.load(tmp_path / "back.ecl").classes) == 4
    assert set(statuses) == {0, 2}


@pytest.mark.parametrize(("copy", "checkpoints"), [("v1.bin", 2), ("v2.bin", 7)])
def test_a_released_checkpoint_opens_in_python_and_on_the_device(copy, checkpoints, cli, tmp_path):
    """Each is a copy of a device's flash, with the same state in another format. The files never change.

    In v2.bin, the newest checkpoint goes round the ring's end, past a worn page.
    """
    known = np.load(RELEASED / "v1.npz")
    cli("import", RELEASED / "v1.ecl", RELEASED / copy, "--out", tmp_path / "back.ecl")
    learner = edgecl.load(tmp_path / "back.ecl")
    assert (learner.classes, learner.view.counters.images_received) == (["night", "dusk", "2", "3"], 111)
    np.testing.assert_allclose(
        np.concatenate([*learner.view.logits(known["images"])]), known["logits"], atol=1e-4
    )

    content = (RELEASED / copy).read_bytes()
    FlashFile(tmp_path, len(content), 4096).fill(content)
    project = plan_project(edgecl.load(RELEASED / "v1.ecl"), None, None, 4)
    board = Board(build(project, host_toolchain(), tmp_path), tmp_path)
    started = board.call(Call(Command.START))
    logits = board.call(Call(Command.PREDICT, image=known["images"][0].tobytes())).data
    board.switch_off()
    assert (started.status, started.images, started.checkpoints) == (0, 111, checkpoints)
    np.testing.assert_allclose(np.frombuffer(logits, "<f4"), known["logits"][0], atol=1e-4)
