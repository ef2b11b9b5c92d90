"""Where the time of a step goes."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import edgecl
from bench.accuracy import dataset
from bench.table import Case, Figures, Measured, Table
from edgecl.buffer.codecs import Jpeg
from edgecl.buffer.exemplars import Exemplars
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.updates import Average

TIMED: list[tuple[str, Any, str]] = [
    ("network", step, "train"),
    ("network", Average, "follow"),
    ("coding", Jpeg, "encode"),
    ("coding", Jpeg, "decode"),
    ("selection", Exemplars, "offer"),
    ("augmentation", Trainer, "_augmented"),
]
PARTS = ("coding", "selection", "augmentation", "accounting")


def time_parts(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Times the parts of a step, with a full buffer.

    Accounting is the rest: checks, sampling, copies and the MAC budget.
    """
    data, seconds = dataset(path), dict.fromkeys(("network", *PARTS), 0.0)
    learner = edgecl.Learner(
        data.shape, seed=seed, limits=edgecl.Limits(**settings["limits"]), recipe=settings["recipe"]
    )
    filling, timed = (
        data.train.take(np.arange(settings["images"]) + turn * settings["images"]) for turn in (0, 1)
    )
    learner.learn(filling.images, filling.labels)

    def timing(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = function(*arguments)
            seconds[part] += time.perf_counter() - started
            return result

        return call

    with ExitStack() as patches:
        for part, owner, name in TIMED:
            patches.enter_context(patch.object(owner, name, timing(part, getattr(owner, name))))
        started = time.perf_counter()
        learner.learn(timed.images, timed.labels)
        whole = time.perf_counter() - started
    seconds["accounting"] = whole - sum(seconds.values())
    return {part: round(seconds[part] / whole, 4) for part in PARTS} | {
        "milliseconds": round(1000 * whole / len(timed), 2)
    }


def lay_out(measured: Measured) -> list[list[str]]:
    rows = [["", "ms an image", *PARTS, "together"]]
    for case, runs in measured:
        if runs:
            shares = [runs[-1][part] for part in PARTS]
            rows.append(
                [case.row, str(runs[-1]["milliseconds"]), *(f"{s:.1%}" for s in (*shares, sum(shares)))]
            )
    return rows


SHARES = Table(
    "CIFAR-10: the share of a step's time that is not the network's",
    [
        Case(row, {"recipe": recipe, "limits": {}, "images": 3000})
        for row, recipe in {
            "compact": {"model": "compact"},
            "compact, `balanced`": {"model": "compact", "select": "balanced"},
        }.items()
    ],
    time_parts,
    lay_out,
)
