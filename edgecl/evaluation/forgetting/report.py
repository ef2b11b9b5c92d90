"""What `forgetting.json` and `forgetting.npz` hold. docs/forgetting.md describes each entry."""

import io
from dataclasses import asdict
from math import log
from typing import Any

import numpy as np
import torch

from edgecl.data.labels import Label
from edgecl.engines.pytorch.weights import as_arrays
from edgecl.evaluation.forgetting.study import MOMENTUM, Findings, Study
from edgecl.evaluation.report import Report
from edgecl.version import __version__

STATISTICS = "BatchNorm statistics"  # its name among the layers


def make_report(study: Study, findings: Findings, classes: list[Label], recorded: dict[str, Any]) -> Report:
    """Builds the report of a study. `recorded` has the settings that the study does not know."""
    tensors = {name: float(share.sum()) for name, share in findings.shares.items()}
    trained = [layer for layer in study.layers if layer.trained]
    layers = {layer.name: sum(tensors[name] for name in layer.trained) for layer in trained}
    if any(layer.statistics for layer in trained):
        layers[STATISTICS] = sum(step.statistics for step in findings.steps)
    estimated = sum(layers.values())
    return {
        "edgecl": __version__,
        "config": recorded
        | asdict(study.protocol)
        | {"momentum": MOMENTUM, "threads": torch.get_num_threads()},
        "classes": classes,
        "actual_change": findings.actual_change,
        "estimated_change": estimated,
        "tolerance": findings.tolerance,
        "within_tolerance": abs(estimated - findings.actual_change) <= findings.tolerance,
        "layers": layers,
        "tensors": tensors,
        "parameters": {layer.name: layer.parameters for layer in trained},
        "tasks": [
            {
                "classes": [classes[label] for label in task.classes],
                "images": len(task.train),
                "test_images": len(task.test),
                "before": before and asdict(before),
                "after": after and asdict(after),
            }
            for task, before, after in zip(study.tasks, findings.before, findings.after, strict=True)
        ],
        "steps": [asdict(step) for step in findings.steps],
    }


def shares_file(findings: Findings) -> bytes:
    file = io.BytesIO()
    np.savez(file, **as_arrays({name: share.float() for name, share in findings.shares.items()}))
    return file.getvalue()


def gap_in_words(report: Report) -> str:
    actual = report["actual_change"]
    gap = abs(report["estimated_change"] - actual)
    return (f"{gap / abs(actual):.2%}" if actual else f"{gap:.2g}") + " off the real change"


def warnings(report: Report) -> list[str]:
    """Why the shares may mislead, for the terminal and the page alike."""
    config, first, found = report["config"], report["tasks"][0], []
    if not report["within_tolerance"]:
        most = max(step["intervals"] for step in report["steps"])
        found.append(
            f"the sum of the shares misses the tolerance of {report['tolerance']:.2g}: "
            f"it is {gap_in_words(report)}; try --intervals above {most}"
        )
    guessing = log(len(report["classes"] if config["all_outputs"] else first["classes"]))
    if first["before"]["loss"] >= guessing:
        found.append("task 1 was not learned: its loss was no lower than a guess's; try more --first-steps")
    return found
