"""The C library: its accuracy through power cuts, its speed on the host, and its instructions under QEMU."""

from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import edgecl
from bench.accuracy import dataset
from bench.efficiency import figures_of, played
from bench.speed import speed_case, time_loops
from bench.table import Case, Figures, Measured, Table, accuracy_cell
from edgecl.budget.cores import CORES
from edgecl.budget.units import BINARY, COUNTS, parse_bytes, show
from edgecl.export.c_project import plan_project
from edgecl.firmware_sim.build import toolchain_for
from edgecl.firmware_sim.firmware import Simulation, board_of, on_board

NEVER = 10**9
PLAIN = "--set steady=off --set mirror=off"
SIMULATIONS = {
    "--model auto --ram 512KiB --buffer 300KB --macs 30M --power-cuts 200": 3,
    f"--model auto --ram 512KiB --buffer 300KB --macs 30M --power-cuts 200 {PLAIN}": 3,
    f"--model auto --device nrf52840 --reserve 64KiB --buffer 100KB --macs 10M --power-cuts 200 {PLAIN}": 1,
    "--ram 8MiB --buffer 300KB --macs 330M --set steady=off": 1,
}


def simulate(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    report, model = played("simulate", path, settings["options"], seed)
    return figures_of(path, report, model) | {
        "recovered": report["power"]["recovered"],
        "stack_bytes": report["firmware"]["stack_bytes"],
        "flash_bytes": sum(report["flash"]["bytes"].values()),
        "life_days": round(report["flash"]["life_days"]),
    }


def lay_out_simulations(measured: Measured) -> list[list[str]]:
    rows = [["options", "network", "step", "accuracy", "cuts recovered", "RAM", "MACs an image"]]
    for case, runs in measured:
        cells = ["not run", *[""] * 5]
        for run in runs[:1]:
            cells = [
                run["network"],
                run["step"],
                accuracy_cell(runs),
                str(min(each["recovered"] for each in runs)),
                show(run["ram_bytes"], BINARY),
                show(fmean(each["macs_per_image"] for each in runs), COUNTS),
            ]
        rows.append([f"`{case.row}`", *cells])
    return rows


FIRMWARE = Table(
    "CIFAR-10: `edgecl simulate` on all 50,000 images",
    [Case(options, {"options": options}, seeds) for options, seeds in SIMULATIONS.items()],
    simulate,
    lay_out_simulations,
)


def _speed_case(row: str, *sizes: Any) -> Case:
    return Case(row, speed_case(row, *sizes).settings | {"engine": "c"})


def _last(measured: Measured, header: list[str], names: list[str]) -> list[list[str]]:
    cells = ([str(runs[-1][name]) if runs else "not run" for name in names] for _, runs in measured)
    return [["", *header], *([case.row, *own] for (case, _), own in zip(measured, cells, strict=True))]


C_SPEED = Table(
    "CIFAR-10: the thesis' step with `--engine c`, beside a plain PyTorch loop",
    [
        _speed_case("reduced ResNet18, 200 examples of 10 classes", "ess-cifar10", 200, 10, 50),
        _speed_case("reduced ResNet18, 1,000 examples of 2 classes", "ess-cifar10", 1000, 2, 50),
        _speed_case("MLP, 4 steps, 300 examples of 10 classes", "ess-mnist", 300, 10, 500),
    ],
    time_loops,
    partial(
        _last,
        header=["C, ms a batch", "times a plain loop", "times one in channels-last", "two threads over one"],
        names=["milliseconds", "plain", "channels_last", "two_threads"],
    ),
)

STEPS: dict[str, dict[str, Any]] = {
    # With the thesis' 10 + 10, the arena and the constants outgrow the emulated boards.
    "reduced ResNet18, the thesis' recipe with 5 + 5 images": {
        "preset": "ess-cifar10",
        "recipe": {"batch": 5, "replay": 5},
        "ram": "10MiB",
    },
    "`compact`, default recipe": {"recipe": {"model": "compact"}, "ram": "4MiB"},
    "`compact-max` of width 12, 2 + 2 images, in 512KiB": {
        "recipe": {"model": "compact-max", "width": 12, "batch": 2, "steps": 2, "select": "balanced"},
        "ram": "512KiB",
    },
}


def count_instructions(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Counts the instructions of one batch from a full buffer, with coding, augmentation and selection."""
    data, preset, recipe = dataset(path), settings.get("preset"), settings["recipe"]
    learner = edgecl.Learner(
        data.shape, limits=edgecl.Limits(buffer_examples=100), seed=seed, preset=preset, recipe=recipe
    )
    learner.learn(data.train.images[:120], data.train.labels[:120])
    batch, toolchain = slice(120, 120 + learner.recipe["batch"]), toolchain_for(CORES[settings["core"]])
    project = plan_project(learner, parse_bytes("ram", settings["ram"]))
    simulation = Simulation(lambda _: project, toolchain.with_flags(*settings["flags"]), NEVER)
    simulated = on_board(project.learner, simulation)
    with closing(board_of(simulated)) as board:
        simulated.learn(data.train.images[batch], data.train.labels[batch])
        macs = simulated.usage().macs_total - learner.usage().macs_total
        return {
            "per_mac": round(board.supply.instructions / macs, 2),
            "stack_bytes": board.supply.stack_bytes,
        }


def lay_out_instructions(measured: Measured) -> list[list[str]]:
    rows: dict[str, list[str]] = {}
    for case, runs in measured:
        rows.setdefault(case.row, []).append(f"{runs[-1]['per_mac']:.2f}" if runs else "not run")
    return [["", *(core.title for core in CORES.values())], *([row, *cells] for row, cells in rows.items())]


INSTRUCTIONS = Table(
    "CIFAR-10: instructions for each MAC of a whole training step, under QEMU",
    [
        Case(row + ", plain twins" * bool(flags), step | {"core": core, "flags": flags}, column=core)
        for row, step in STEPS.items()
        for flags in ([], ["-DEDGECL_PLAIN"])[: 1 + row.startswith("`compact`")]
        for core in CORES
    ],
    count_instructions,
    lay_out_instructions,
)
