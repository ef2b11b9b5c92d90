"""The longest call of the C library under QEMU, in its blocking form and through `edgecl_work`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import edgecl
from bench.accuracy import dataset
from bench.table import Case, Figures, Measured, Table
from edgecl.budget.cores import CORES
from edgecl.budget.devices import find_device
from edgecl.budget.units import COUNTS, show
from edgecl.data.images import fit_photo
from edgecl.engines.c.engine import Status, check_status
from edgecl.export.c_project import plan_project
from edgecl.export.head_project import head_project
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import Project, arm_toolchain, build
from edgecl.firmware_sim.flash_file import FlashFile

FILLING, TAUGHT = 1500, 8
ROWS: dict[str, dict[str, Any]] = {
    "`nrf52840`, `--model auto --macs 10M`": {"device": "nrf52840", "model": "auto", "macs": "10M"},
    "`rp2350`, `--model auto --macs 30M`": {"device": "rp2350", "model": "auto", "macs": "30M"},
    "`nrf52840`, `--backbone auto`": {"device": "nrf52840", "backbone": "auto"},
    "`stm32n6`, `--backbone auto`": {"device": "stm32n6", "backbone": "auto"},
}


def calls_in_qemu(project: Project, core: str, calls: Sequence[Call], in_slices: bool) -> Figures:
    """Makes the calls on blank flash. Gives the most instructions and erases of any one, and their total."""
    with tempfile.TemporaryDirectory() as name:
        flash = FlashFile(Path(name), project.region_bytes, project.sector)
        flash.blank()
        board = Board(build(project, arm_toolchain(CORES[core]), flash.folder), flash.folder)
        try:
            board.call(Call(Command.START))
            instructions, erases = [], [0]
            for call in calls:
                for reply in board.cooperate(call) if in_slices else [board.call(call)]:
                    if reply.status != Status.WORKING:
                        check_status(call.command.name.lower(), reply.status)
                    instructions.append(reply.instructions)
                    erases.append(int(flash.erases().sum()))
            restart = board.call(Call(Command.START))
        finally:
            board.switch_off()
    return {
        "longest": max(instructions),
        "erases": int(np.diff(erases).max()),
        "instructions": sum(instructions),
        "restart": restart.instructions,
        "stack_bytes": restart.stack_bytes,
    }


def measure_calls(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    data, device = dataset(path), find_device(settings["device"])
    limits = edgecl.Limits(device=settings["device"], macs=settings.get("macs"))
    kind = {name: settings[name] for name in ("model", "backbone") if name in settings}
    learner = edgecl.Learner(max_classes=10, seed=seed, limits=limits, engine="c", **kind)
    originals, labels = data.train.images[: FILLING + TAUGHT], data.train.labels[: FILLING + TAUGHT]
    images = np.stack([fit_photo(Image.fromarray(each), learner.input_shape) for each in originals])
    learner.learn(images[:FILLING], labels[:FILLING])
    learner.flush()
    project: Project = (
        head_project(learner, device)
        if "backbone" in settings
        else plan_project(learner, learner.view.limits.ram_bytes, device)
    )
    calls = [
        *(
            Call(Command.LEARN, int(labels[row]), images[row].tobytes())
            for row in range(FILLING, len(images))
        ),
        *(Call(Command.FLUSH), Call(Command.CHECKPOINT), Call(Command.PREDICT, 0, images[0].tobytes())),
    ]
    assert device.core
    return {
        form: calls_in_qemu(project, device.core, calls, form == "sliced") for form in ("blocking", "sliced")
    }


def lay_out_calls(measured: Measured) -> list[list[str]]:
    rows = [["", "longest call", "most erases", "longest slice", "most erases", "added work", "a restart"]]
    for case, runs in measured:
        cells = ["not run", *[""] * 5]
        for blocking, sliced in ((run["blocking"], run["sliced"]) for run in runs[:1]):
            cells = [
                *(show(blocking["longest"], COUNTS), str(blocking["erases"])),
                *(show(sliced["longest"], COUNTS), str(sliced["erases"])),
                f"{sliced['instructions'] / blocking['instructions'] - 1:.1%}",
                show(blocking["restart"], COUNTS),
            ]
        rows.append([case.row, *cells])
    return rows


SLICES = Table(
    "CIFAR-10: the instructions of the longest call under QEMU, blocking and in slices",
    [Case(row, settings) for row, settings in ROWS.items()],
    measure_calls,
    lay_out_calls,
)
