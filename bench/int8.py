"""The int8 file beside the float one, on a whole test set."""

from pathlib import Path
from typing import Any

import numpy as np

import edgecl
from bench.accuracy import dataset
from bench.known import RESNET18
from bench.table import Case, Figures, Measured, Table
from edgecl.data.streams import make_scenario
from edgecl.export.int8 import checked_int8, stored_images
from edgecl.export.onnx_file import checked_onnx
from edgecl.export.runtime import run_onnx

NETWORKS: dict[str, tuple[dict[str, Any], int]] = {
    "reduced-resnet18": ({}, 1000),
    "compact": ({"model": "compact"}, 1000),
    "compact-max of width 48": ({"model": "compact-max", "width": 48}, 1000),
    "mlp": ({"model": "mlp"}, 1000),
    "pretrained, `slda`, 6 blocks at 64x64": (RESNET18 | {"blocks": 6, "enlarge": 2}, 50),
}


def export_both(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    data = dataset(path)
    assert data.test is not None
    learner = edgecl.Learner(data.shape, len(data.classes), seed, recipe=settings["recipe"])
    for task in make_scenario(data, per_class=settings["per_class"], seed=seed).tasks:
        learner.learn(task.train.images, task.train.labels)
    learner.flush()
    whole, _ = checked_onnx(learner)
    small, seen = checked_int8(
        learner, whole, stored_images(learner) if learner.recipe["replay"] else data.train.images
    )
    files = (whole, small)
    plain, rounded = (
        np.array(learner.classes)[run_onnx(file, data.test.images, 100).argmax(axis=1)] for file in files
    )
    return {
        "accuracies": [round(float(np.mean(answers == data.test.labels)), 4) for answers in (plain, rounded)],
        "agreement": round(float(np.mean(plain == rounded)), 4),
        "size": round(len(small) / seen.float_bytes, 3),
        "speed": round(seen.float_milliseconds / seen.milliseconds, 2),
    }


def lay_out(measured: Measured) -> list[list[str]]:
    rows = [["", "float", "int8", "same answers", "size", "times as fast"]]
    for case, runs in measured:
        cells = ["not run", *[""] * 4]
        for run in runs[-1:]:
            percents = [f"{100 * value:.1f}" for value in (*run["accuracies"], run["agreement"])]
            cells = [*percents, f"{run['size']:.0%}", f"{run['speed']:.1f}"]
        rows.append([case.row, *cells])
    return rows


INT8 = Table(
    "CIFAR-10: the int8 export beside the float one",
    [Case(row, {"recipe": recipe, "per_class": per_class}) for row, (recipe, per_class) in NETWORKS.items()],
    export_both,
    lay_out,
)
