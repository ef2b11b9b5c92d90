"""What a device that wakes, learns one image and checkpoints does to its flash."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import edgecl
from bench.accuracy import dataset
from bench.table import Case, Figures, Measured, Table
from edgecl.budget.devices import find_device
from edgecl.budget.units import BINARY, show
from edgecl.engines.c.engine import Status, check_status
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.export.c_project import plan_project
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import build
from edgecl.firmware_sim.flash_file import FlashFile

RECIPE = {"model": "compact-max", "width": 4, "select": "balanced"}
RECIPE |= {"batch": 2, "replay": 2, "steps": 1, "average": 0}
FILLING, WAKES, SECTOR = 1200, 100, 4096


def measure_wakes(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    data, limits = dataset(path), edgecl.Limits(buffer="150KB")
    learner = edgecl.Learner(data.shape, 10, seed, limits=limits, recipe=RECIPE, engine="c")
    project = plan_project(learner, None, replace(find_device("rp2350"), buffer_in=settings["buffer_in"]))
    size = 2 * project.arena.area_bytes(SECTOR) if settings["least"] else project.region_bytes
    lessons = (
        Call(Command.LEARN, int(label), image.tobytes())
        for image, label in zip(data.train.images, data.train.labels, strict=True)
    )
    with tempfile.TemporaryDirectory() as name:
        flash = FlashFile(Path(name), size, SECTOR)
        flash.blank()
        board = Board(build(project, host_toolchain(), flash.folder), flash.folder)

        def wake(images: int) -> tuple[int, int]:
            """Gives the bytes programmed and the erases so far."""
            if (status := board.call(Call(Command.START)).status) != Status.NO_CHECKPOINT:
                check_status("start", status)
            for call in [*(next(lessons) for _ in range(images)), Call(Command.CHECKPOINT)]:
                check_status("wake", board.call(call).status)
            return flash.programmed_bytes(), int(flash.erases().sum())

        try:
            programmed, erases = np.diff([wake(FILLING), *(wake(1) for _ in range(WAKES))], axis=0).T
        finally:
            board.switch_off()
    return {
        "region_bytes": size,
        "mean_bytes": round(programmed.mean()),
        "most_bytes": int(programmed.max()),
        "mean_erases": round(float(erases.mean()), 1),
        "most_erases": int(erases.max()),
    }


def lay_out_wear(measured: Measured) -> list[list[str]]:
    rows = [["Buffer and region", "region", "KB a wake, mean", "most", "erases a wake, mean", "most"]]
    for case, runs in measured:
        cells = ["not run", *[""] * 4]
        for run in runs[:1]:
            kilobytes = (f"{run[name] / 1000:.1f}" for name in ("mean_bytes", "most_bytes"))
            cells = [
                show(run["region_bytes"], BINARY),
                *kilobytes,
                str(run["mean_erases"]),
                str(run["most_erases"]),
            ]
        rows.append([case.row, *cells])
    return rows


WEAR = Table(
    "CIFAR-10: the flash that a wake with one image writes",
    [
        Case(
            f"In {name}, `EDGECL_{'LEAST_' * least}FLASH_BYTES`", {"buffer_in": name.lower(), "least": least}
        )
        for least in (False, True)
        for name in ("RAM", "flash")
    ],
    measure_wakes,
    lay_out_wear,
)
