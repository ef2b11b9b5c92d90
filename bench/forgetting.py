"""Chapter 4 of the thesis, from `edgecl forgetting` itself: what is forgotten, and where."""

import contextlib
import io
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from bench.accuracy import DATA_NAMES
from bench.table import Case, Figures, Measured, Table
from edgecl.cli.main import main
from edgecl.evaluation.forgetting.report import STATISTICS

# The options, and the number of seeds. No class of these data sets has 2,000 test images.
PROTOCOLS = {
    "reduced": ("--model compact --first-steps 400 --test-per-class 100", 1),
    "full": ("--model resnet32 --first-steps 4000 --test-per-class 2000", 10),
}
# Table 4.2: task 1 before and after task 2 is learned, then task 2 before and after.
PUBLISHED_LOSSES = {
    ("mnist", "class"): (0.0279, 1.49, 6.81, 0.906),
    ("mnist", "domain"): (0.0163, 1.62, 6.32, 0.783),
    ("mnist", "task"): (0.00563, 0.135, 4.59, 0.409),
    ("fashion-mnist", "class"): (0.281, 3.03, 9.33, 1.69),
    ("fashion-mnist", "domain"): (0.305, 0.785, 5.25, 0.846),
    ("fashion-mnist", "task"): (0.273, 0.743, 10.0, 1.96),
    ("cifar10", "class"): (0.42, 1.75, 7.56, 1.53),
    ("cifar10", "domain"): (0.659, 2.22, 3.31, 1.99),
    ("cifar10", "task"): (0.445, 1.32, 10.6, 0.594),
}
PUBLISHED_ACCURACIES = {
    ("mnist", "class"): (0.993, 0.486, 0.000432, 0.67),
    ("mnist", "domain"): (0.995, 0.597, 0.436, 0.786),
    ("mnist", "task"): (0.998, 0.968, 0.354, 0.861),
    ("fashion-mnist", "class"): (0.948, 0.285, 0.0, 0.355),
    ("fashion-mnist", "domain"): (0.929, 0.764, 0.276, 0.754),
    ("fashion-mnist", "task"): (0.948, 0.88, 0.213, 0.515),
    ("cifar10", "class"): (0.896, 0.255, 0.0, 0.335),
    ("cifar10", "domain"): (0.829, 0.417, 0.353, 0.463),
    ("cifar10", "task"): (0.895, 0.769, 0.049, 0.792),
}
# Table 4.3: the real change in the loss on task 1, and the sum of the shares.
PUBLISHED_CHANGES = {
    ("mnist", "class"): (1.461, 1.470),
    ("mnist", "domain"): (1.604, 1.601),
    ("mnist", "task"): (0.130, -0.437),
    ("fashion-mnist", "class"): (2.753, 2.736),
    ("fashion-mnist", "domain"): (0.480, 0.492),
    ("fashion-mnist", "task"): (0.469, -0.059),
    ("cifar10", "class"): (1.333, 1.442),
    ("cifar10", "domain"): (1.563, 1.835),
    ("cifar10", "task"): (0.880, 0.995),
}
COLUMNS = (
    *(f"task {task} {figure}" for figure in ("loss", "accuracy") for task in (1, 2)),
    *("real change", "sum of shares", "off by", "BatchNorm's statistics"),
)


def localise(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    options = [*settings["options"].split(), "--scenario", settings["scenario"], "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
        if status := main(["forgetting", str(path), *options, "--out", folder, "--json"]):
            raise SystemExit(status)
    report = json.loads(printed.getvalue())
    scores = [task[moment] for task in report["tasks"] for moment in ("before", "after")]
    return {
        "losses": [round(score["loss"], 5) for score in scores],
        "accuracies": [round(score["accuracy"], 4) for score in scores],
        "changes": [round(report[name], 6) for name in ("actual_change", "estimated_change")],
        "layers": {name: round(share, 4) for name, share in report["layers"].items()},
        "most_intervals": max(step["intervals"] for step in report["steps"]),
    }


def cells(losses: Sequence[float], accuracies: Sequence[float], changes: Sequence[float]) -> list[str]:
    actual, estimated = changes
    return [
        *(f"{losses[start]:.3f} → {losses[start + 1]:.3f}" for start in (0, 2)),
        *(f"{100 * accuracies[start]:.1f} → {100 * accuracies[start + 1]:.1f}" for start in (0, 2)),
        f"{actual:+.3f}",
        f"{estimated:+.3f}",
        f"{abs(estimated / actual - 1):.2%}",
    ]


def lay_out(measured: Measured) -> list[list[str]]:
    """Lays out the means over the seeds, with the thesis' row above ours."""
    groups: dict[str, list[list[str]]] = {}
    for case, runs in measured:
        key = case.settings["data"], case.settings["scenario"]
        published = cells(PUBLISHED_LOSSES[key], PUBLISHED_ACCURACIES[key], PUBLISHED_CHANGES[key])
        rows = groups.setdefault(case.row, [[case.row, "thesis", *published, ""]])
        if not runs:
            rows.append(["", case.column, "not run", *[""] * (len(COLUMNS) - 1)])
            continue
        means = (
            [fmean(values) for values in zip(*(run[name] for run in runs), strict=True)]
            for name in ("losses", "accuracies", "changes")
        )
        statistics = fmean(run["layers"].get(STATISTICS, 0) for run in runs)
        rows.append(["", case.column, *cells(*means), f"{statistics:+.3f}"])
    return [["", "settings", *COLUMNS], *(row for rows in groups.values() for row in rows)]


TABLE_4 = Table(
    "The thesis' Tables 4.2 and 4.3; under a minute a cell with --only reduced, and hours a seed in full",
    [
        Case(f"{DATA_NAMES[data]}, {kind}", {"data": data, "scenario": kind, "options": options}, seeds, name)
        for name, (options, seeds) in PROTOCOLS.items()
        for data, kind in PUBLISHED_CHANGES
    ],
    localise,
    lay_out,
)
