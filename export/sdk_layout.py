"""An export laid out for a vendor's SDK. Its manifest, flash adapters and example are templates in sdks/."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from edgecl.budget.allowance import program_bytes
from edgecl.export.c_project import CProject
from edgecl.export.head_project import HeadProject
from edgecl.version import __version__

PARTS = Path(__file__).parent / "sdks"
DESCRIPTION = "An image classifier that goes on learning on the device"
# Most SDKs compile GNU C, which fuses multiply-adds where it likes. The library fuses its own.
FLAGS = ("-O2", "-fno-math-errno", "-ffp-contract=off")
FLAGS_IN_SOURCE = b"""\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("O2", "no-math-errno", "fp-contract=off")
#endif
"""
MIB, APP_STEP = 2**20, 2**16  # an ESP32's program partition is a multiple of this
ESP_IDF_BYTES = 2**19  # room for the SDK and the application in the example's partition


@dataclass(frozen=True)
class Sdk:
    """Where an SDK wants the parts of an export. Its own files are in the folder of sdks/ with its name."""

    name: str
    adapters: tuple[str, ...]  # files of sdks/board/
    example: tuple[str, ...] = ("example/board/example.c", "example/board/example.h")  # of sdks/example/
    header_folder: str = "include"
    source_folder: str = "src"
    adapter_folder: str = "board"
    sets_flags: bool = True

    @property
    def model_header(self) -> str:
        return f"{self.header_folder}/edgecl_model.h"


SKETCH = tuple(
    f"examples/LearnFromFrames/{name}"
    for name in ("LearnFromFrames.ino", "example.c", "example.h", "partitions.csv")
)
ARDUINO_BOARDS = ("board_esp32.c", "board_mbed.cpp", "board_teensy.c")
HIDDEN = "src/edgecl"  # with src/ on every library's include path, a network.h there would shadow another's
SDKS = {
    sdk.name: sdk
    for sdk in (
        Sdk("cmake", ("board_file.c",)),
        Sdk("pico", ("board_pico.c",)),
        Sdk(
            "esp-idf",
            ("board_esp32.c",),
            ("example/board/main/example.c", "example/board/main/example.h", "example/board/partitions.csv"),
        ),
        Sdk("zephyr", ("board_zephyr.c",)),
        Sdk("arduino", ARDUINO_BOARDS, SKETCH, "src", HIDDEN, HIDDEN, sets_flags=False),
        Sdk("platformio", (*ARDUINO_BOARDS, "board_zephyr.c"), SKETCH, "include", HIDDEN, HIDDEN),
    )
}


def files_for(sdk: Sdk, project: CProject | HeadProject) -> dict[str, bytes]:
    """The contents of all of an export's files, by their paths in its folder."""
    files = dict(_placed(sdk, name, content) for name, content in project.files().items())
    sources = sorted(name for name in files if name.startswith("src/") and name.endswith(".c"))
    adapters = {f"{sdk.adapter_folder}/{name}": f"board/{name}" for name in sdk.adapters}
    folder = PARTS / sdk.name
    own = [path.relative_to(folder).as_posix() for path in sorted(folder.rglob("*")) if path.is_file()]
    parts = adapters | {f"{sdk.header_folder}/edgecl_board.h": "board/edgecl_board.h"}
    parts |= {name: f"example/{PurePosixPath(name).name}" for name in sdk.example}
    parts |= {name: f"{sdk.name}/{name}" for name in own}
    templates = Environment(
        loader=FileSystemLoader(PARTS),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    facts = _facts(project) | {"sources": sources, "adapters": [*adapters]}
    return files | {name: templates.get_template(part).render(facts).encode() for name, part in parts.items()}


def _placed(sdk: Sdk, name: str, content: bytes) -> tuple[str, bytes]:
    """One of the library's files, as it is in this SDK's layout."""
    folder, _, rest = name.partition("/")
    if folder == "include":
        return f"{sdk.header_folder}/{rest}", content
    if folder != "src":
        return name, content
    if sdk.source_folder != "src":
        content = content.replace(b'#include "../include/', b'#include "')
    if not sdk.sets_flags and name.endswith(".c"):
        content = FLAGS_IN_SOURCE + content
    return f"{sdk.source_folder}/{rest}", content


def _facts(project: CProject | HeadProject) -> dict[str, Any]:
    """What the templates are told."""
    app_bytes = -(-(program_bytes(project.flash_when_full) + ESP_IDF_BYTES) // APP_STEP) * APP_STEP
    chip_bytes = APP_STEP + app_bytes + project.region_bytes
    return {
        "version": __version__,
        "description": DESCRIPTION,
        "flags": FLAGS,
        "device": project.device and project.device.name,
        "ram_section": project.device and project.device.ram_section,
        "sector": project.sector,
        "stack_bytes": project.stack_bytes,
        "region_bytes": project.region_bytes,
        "app_bytes": app_bytes,
        "chip_megabytes": max(4, 1 << (chip_bytes // MIB).bit_length()),
    }
