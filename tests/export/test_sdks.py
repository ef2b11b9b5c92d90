"""`export --sdk`: each manifest builds its example, which runs on stand-ins for the SDK's flash calls."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from boards import run, write
from in_c import needs
from streams import patterns

import edgecl
from edgecl.cli.main import main
from edgecl.cli.parser import SDK_NAMES
from edgecl.engines.c.toolchain import LIBRARY
from edgecl.export.sdk_layout import SDKS

pytestmark = [needs("gcc", "g++", "cmake"), pytest.mark.slow]

STAND_INS = Path(__file__).parents[1] / "c" / "sdks"
THEIR_HEADERS = (
    "hardware/flash.h pico/flash.h pico/stdlib.h esp_heap_caps.h esp_partition.h freertos/FreeRTOS.h "
    "freertos/task.h zephyr/kernel.h zephyr/drivers/flash.h zephyr/storage/flash_map.h BlockDevice.h "
    "MBRBlockDevice.h drivers/FlashIAP.h"
)
CHIP_AT, CHIP_BYTES, SECTOR = 0x60000000, 2**23, 4096
WARNINGS = ("-Wall", "-Wextra", "-Werror")
SHAPE = (3, 12, 12)
# By board: its macros, and where the flash that is not the SDK's own ends.
ARDUINO_BOARDS = {
    "Teensy": (("-D__IMXRT1062__", "-DTEENSYDUINO", "-DARDUINO_TEENSY41"), 0x7C0000),
    "Nano 33 BLE": (("-DARDUINO_ARCH_MBED",), CHIP_BYTES),
    "Nicla Vision": (("-DARDUINO_ARCH_MBED", "-DCORE_CM7"), 2**22),
    "ESP32": (("-DESP_PLATFORM",), 2**22),
}


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    """Each has learned 12 images of two classes, and has a third label free."""
    folder, (images, labels) = tmp_path_factory.mktemp("states"), patterns(12, SHAPE, classes=2)
    limits, recipe = edgecl.Limits(buffer="6KB"), {"model": "compact", "width": 4, "batch": 2}
    learners = {
        "scratch": (edgecl.Learner(SHAPE, 3, recipe=recipe, limits=limits), images),
        "features": (
            edgecl.Learner((16,), 3, backbone="features", limits=limits),
            np.random.default_rng(0).normal(size=(12, 16)).astype(np.float32),
        ),
        "backbone": (
            edgecl.Learner(max_classes=3, backbone="auto", limits=edgecl.Limits(buffer="20KB", macs="5M")),
            None,
        ),
    }
    for name, (learner, lessons) in learners.items():
        if lessons is None:
            lessons = patterns(12, learner.input_shape, classes=2)[0]
        learner.learn(lessons, labels)
        learner.save(folder / f"{name}.ecl")
    return folder


@pytest.fixture
def export(states, cli, tmp_path):
    def run_export(learner, sdk):
        options = ("--to", "c", "--sdk", sdk, "--out", tmp_path / "edgecl", "--json")
        return tmp_path / "edgecl", json.loads(cli("export", states / f"{learner}.ecl", *options))

    return run_export


def stand_in_flags(folder, result, free_end, spare=0):
    """For a chip with just the room that the export needs, and `spare` bytes more."""
    write(dict.fromkeys(THEIR_HEADERS.split(), b'#include "chip.h"\n'), folder / "headers")
    free_start = free_end - result["region_bytes"] - spare
    compiling = [
        f"-I{folder / 'headers'}",
        f"-I{STAND_INS}",
        f"-DFREE_START={free_start}u",
        f"-DFREE_END={free_end}u",
    ]
    symbols = f"-Wl,--defsym=__flash_binary_end={CHIP_AT + free_start},--defsym=_flashimagelen={free_start}"
    return [*compiling, "-fno-pie", *WARNINGS], ["-no-pie", symbols]


def assert_learned_and_restored(said):
    assert said.splitlines()[0] == f"edgecl {edgecl.__version__}"
    assert re.search("restored, with images: 16\npredicted label [012]\nended with status 0\n$", said), said


def test_the_command_line_offers_every_sdk():
    assert [*SDKS] == [*SDK_NAMES]


@pytest.mark.parametrize("learner", ["scratch", "backbone"])
def test_cmake_runs_the_example_on_a_file_and_leaves_it_blank(learner, export):
    folder, result = export(learner, "cmake")
    run("cmake", "-B", "build", f"-DCMAKE_C_FLAGS={' '.join(WARNINGS)}", cwd=folder)
    run("cmake", "--build", "build", "--target", "edgecl_board_example", cwd=folder)
    assert_learned_and_restored(run(folder / "build/edgecl_board_example", cwd=folder))
    assert (folder / "edgecl_flash.bin").read_bytes() == b"\xff" * result["region_bytes"]


def test_the_example_leaves_what_a_device_has_learned_and_import_reads_the_file(export, cli):
    folder, _ = export("features", "cmake")
    example = folder / "example/board/example.c"
    (folder / "keeping.c").write_text(example.read_text().replace("address < flash.bytes", "0"))
    library = ("gcc", "-Iinclude", "-Iexample/board", "example/board/main.c", "board/board_file.c")
    run("gcc", "-Iinclude", "-c", *folder.glob("src/*.c"), cwd=folder)
    said, kept = [], []
    for source in ("keeping.c", example):
        run(*library, source, *folder.glob("*.o"), "-lm", cwd=folder)
        said.append(run(folder / "a.out", cwd=folder))
        kept.append((folder / "edgecl_flash.bin").read_bytes())
        assert_learned_and_restored(said[-1])
    assert (["learned frame" in each for each in said], kept[0]) == ([True, False], kept[1])
    cli("import", folder / "learner.ecl", folder / "edgecl_flash.bin", "--out", folder / "back.ecl")
    assert len(edgecl.load(folder / "back.ecl").classes) == 3


@pytest.mark.parametrize(
    ("sdk", "learner", "free_end"),
    [
        ("pico", "backbone", CHIP_BYTES - 3 * SECTOR),
        ("esp-idf", "scratch", 2**22),
        ("zephyr", "features", 2**22),
    ],
)
def test_a_manifest_builds_the_example_at_o2_whatever_the_sdks_level(
    sdk, learner, free_end, export, tmp_path
):
    folder, result = export(learner, sdk)
    compiling, linking = stand_in_flags(tmp_path, result, free_end)
    settings = {"SDK": sdk, "EXPORT": folder, "CMAKE_C_FLAGS": " ".join(["-Og", *compiling])}
    settings["CMAKE_EXE_LINKER_FLAGS"] = " ".join(linking)
    run("cmake", "-S", STAND_INS, "-B", tmp_path / "build", *(f"-D{n}={v}" for n, v in settings.items()))
    assert "slower" not in run("cmake", "--build", tmp_path / "build", "--target", "edgecl_board_example")
    assert_learned_and_restored(run(tmp_path / "build/edgecl_board_example"))


def built_as_a_sketch(folder, header_folder, compiling, linking):
    """The adapters and the sketch, linked with the library's objects that lie in the folder."""
    sketch = folder / "examples/LearnFromFrames"
    ino = (sketch / "LearnFromFrames.ino").read_text()
    (folder / "sketch.cpp").write_text(f'#include "chip.h"\n{ino}\nint main() {{ setup(); }}\n')
    sources = [*folder.glob("src/**/board_*.c*"), *sketch.glob("*.c"), "sketch.cpp", STAND_INS / "chip.c"]
    flags = (f"-I{header_folder}", f"-I{sketch}", *compiling, *linking)
    run("gcc", *flags, *sources, *folder.glob("*.o"), "-lstdc++", "-lm", cwd=folder)
    return folder / "a.out"


@pytest.mark.parametrize(
    ("sdk", "learner"), [("arduino", "scratch"), ("arduino", "backbone"), ("platformio", "backbone")]
)
def test_a_library_runs_its_sketch_on_each_board_and_keeps_to_the_free_flash(sdk, learner, export, tmp_path):
    folder, result = export(learner, sdk)
    if sdk == "arduino":  # which compiles all of src/, has only that on the include path, and takes no flags
        fields = dict(line.split("=", 1) for line in (folder / "library.properties").read_text().splitlines())
        assert all(
            map(fields.get, ("name", "version", "author", "maintainer", "sentence", "paragraph", "url"))
        )
        headers, flags, named = "src", ["-Os"], fields["includes"].split(",")
    else:
        fields = json.loads((folder / "library.json").read_text())
        headers, flags, named = fields["build"]["includeDir"], fields["build"]["flags"], fields["headers"]
    assert fields["version"] == edgecl.__version__
    public = {path.name for path in [*folder.glob("src/*.h"), *folder.glob(f"{headers}/*.h")]}
    assert set(named) <= public
    assert all(name.startswith("edgecl") for name in public)
    library = [path for path in folder.glob("src/**/*.c") if not path.name.startswith("board_")]
    assert run("gcc", f"-I{headers}", *flags, *WARNINGS, "-c", *library, cwd=folder) == ""
    for macros, free_end in ARDUINO_BOARDS.values():
        compiling, linking = stand_in_flags(tmp_path, result, free_end)
        assert_learned_and_restored(run(built_as_a_sketch(folder, headers, [*compiling, *macros], linking)))
        if sdk == "platformio":
            compiling, linking = stand_in_flags(tmp_path, result, free_end, spare=-SECTOR)
            said = run(built_as_a_sketch(folder, headers, [*compiling, *macros], linking))
            assert said.endswith("ended with status 3\n")


def test_the_esp32s_partition_holds_the_region_within_the_chip(export):
    folder, result = export("backbone", "esp-idf")
    lines = (folder / "example/board/partitions.csv").read_text().splitlines()
    rows = [[cell.strip() for cell in line.split(",")] for line in lines if not line.startswith("#")]
    ends = [int(row[3], 16) + int(row[4], 16) for row in rows]
    assert [int(row[3], 16) for row in rows[1:]] == ends[:-1]
    assert (rows[-1][0], int(rows[-1][4], 16)) == ("edgecl", result["region_bytes"])
    assert int(rows[-2][4], 16) > result["program_flash_bytes"]
    (megabytes,) = re.findall(r"FLASHSIZE_(\d+)MB", (folder / "example/board/sdkconfig.defaults").read_text())
    assert ends[-1] <= int(megabytes) * 2**20


def test_an_export_keeps_to_one_layout_and_tells_of_sources_that_it_left(export, states, cli, capsys):
    folder, result = export("scratch", "pico")
    assert result["warnings"] == []
    assert "Apache License" in (folder / "LICENSE").read_text()
    again = ("export", states / "features.ecl", "--to", "c", "--out", folder)
    assert "would be lost" in cli(*again, "--sdk", "arduino", status=2)
    (warning,) = export("features", "pico")[1]["warnings"]
    assert "src/conv.c" in warning
    assert "conv.c" not in (folder / "CMakeLists.txt").read_text()
    assert "--sdk is for --to c" in cli(
        "export", states / "scratch.ecl", "--sdk", "pico", "--out", folder, status=2
    )
    assert main([*map(str, again), "--sdk", "keil"]) == 2


def test_the_version_macros_are_the_packages(tmp_path):
    text = "EDGECL_VERSION_STRING EDGECL_VERSION_MAJOR EDGECL_VERSION_MINOR EDGECL_VERSION_PATCH"
    said = run("gcc", "-E", "-P", "-include", LIBRARY / "include/edgecl_version.h", "-", input=text)
    assert said.split() == [f'"{edgecl.__version__}"', *edgecl.__version__.split(".")]


ARM = "arm-none-eabi-gcc -mcpu=cortex-m4"
RISCV = "riscv64-unknown-elf-gcc --specs=picolibc.specs"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        pytest.param(command, message, marks=needs(command.split()[0]))
        for command, message in {
            "gcc -O2": None,
            "gcc -O0": "without optimisation",
            "clang -O0": "without optimisation",
            "gcc -Og": "with -Og",
            f"{ARM} -mfloat-abi=hard -Og": "with -Og",
            f"{ARM} -mfloat-abi=softfp -Os": None,
            f"{ARM} -mfloat-abi=hard -O1": None,
            f"{ARM} -O2": "floats are in software",
            f"{ARM} -Og -DEDGECL_QUIET": None,
            f"{RISCV} -march=rv32imac -mabi=ilp32 -O2": "floats are in software",
            f"{RISCV} -march=rv32imafc -mabi=ilp32f -O2": None,
            "xtensa-lx106-elf-gcc -O2": "floats are in software",
        }.items()
    ],
)
def test_a_slow_build_gets_a_message_and_no_error(command, message, tmp_path):
    said = run(*command.split(), "-Wpedantic", *WARNINGS, "-c", LIBRARY / "src/slow_build.c", cwd=tmp_path)
    assert f"edgecl: {message}" in said if message else said == ""
