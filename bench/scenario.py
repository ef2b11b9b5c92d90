"""One recipe through the run loop, on any scenario."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import edgecl
from bench.accuracy import VALIDATION_SHARE, dataset
from bench.table import Figures
from edgecl.data.streams import make_scenario
from edgecl.evaluation.report import make_report
from edgecl.evaluation.run import run_tasks
from edgecl.recipe.fields import DEFAULT_SHAPE


def run_scenario(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Runs one recipe.

    `stream` has `make_scenario`'s arguments, and with `validation` the test set is not touched.
    """
    data = dataset(path, tuple(settings.get("input", DEFAULT_SHAPE)))
    if settings.get("validation"):
        data = data.hold_out(VALIDATION_SHARE, seed=0)
    stream, limits = dict(settings.get("stream", {})), edgecl.Limits(**settings.get("limits", {}))
    if order_seed := stream.pop("order_seed", None):  # the literature's, from NumPy's old generator
        stream["order"] = np.random.RandomState(order_seed).permutation(len(data.classes)).tolist()
    scenario, started = make_scenario(data, seed=seed, **stream), time.perf_counter()
    learner = edgecl.Learner(data.shape, len(data.classes), seed, limits=limits, recipe=settings["recipe"])
    stages = run_tasks(learner, scenario, accelerator=torch.cuda.is_available())
    report = make_report(learner, scenario, stages, len(data.classes), {})
    return {
        "accuracy": round(report["metrics"]["final_accuracy"], 4),
        "AIA": round(report["metrics"]["AIA"], 4),
        "buffer_bytes": stages[-1].usage.buffer_bits // 8,
        "examples": stages[-1].usage.buffer_examples,
        "seconds": round(time.perf_counter() - started),
    }
