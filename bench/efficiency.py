"""Accuracy beside what it cost, from `edgecl run` itself on a whole data set.

Sample Storage Size (SSS), Computational Efficiency (CE) and Model Size (MS) saturate, so the absolute bytes
and MACs stand beside them.
"""

import contextlib
import io
import json
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from bench.accuracy import dataset
from bench.table import Case, Figures, Measured, Table, accuracy_cell
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli.main import main
from edgecl.export.runtime import run_onnx

ROWS = {
    "default recipe": "--ram 32MiB --buffer 300KB --macs 330M",
    "thesis' recipe": "--ram 32MiB --buffer 300KB --macs 330M --preset ess-cifar10",
    "compact": "--ram 4MiB --buffer 300KB --model compact",
    "compact, ace": "--ram 4MiB --buffer 300KB --model compact --method ace",
    "compact, replay": "--ram 4MiB --buffer 300KB --model compact --method replay",
    "compact, finetune": "--ram 4MiB --model compact --method finetune",
    "compact, ESS + DPNCL": "--ram 4MiB --buffer 300KB --model compact --method dpncl",
    "compact, offline DPNCL": "--ram 4MiB --buffer 300KB --model compact --method dpncl --epochs 2",
    "compact, composite+jpeg": "--ram 4MiB --buffer 300KB --model compact --store composite+jpeg "
    "--base-classes 2 --tasks 4 --set base_epochs=1",
    "`ccmcl-quick`": "--buffer 300KB --preset ccmcl-quick",
    "`ccmcl-quick`, DCGM": "--buffer 300KB --preset ccmcl-quick --method dcgm",
}


def played(command: str, path: Path, options: str, seed: int) -> tuple[dict[str, Any], bytes]:
    """Runs an edgecl command, and returns its report and its ONNX file."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        if status := main([command, str(path), *options.split(), "--seed", str(seed), "--out", folder]):
            raise SystemExit(status)
        return json.loads(Path(folder, "report.json").read_text()), Path(folder, "model.onnx").read_bytes()


def run_command(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    return figures_of(path, *played("run", path, settings["options"], seed))


def figures_of(path: Path, report: dict[str, Any], model: bytes) -> Figures:
    data, metrics, used = dataset(path), report["metrics"], report["used"]
    config = report["config"]
    assert data.test is not None
    answers = np.array(report["classes"])[run_onnx(model, data.test.images, batch=100).argmax(axis=1)]
    return {
        "accuracy": round(metrics["final_accuracy"], 4),
        "onnx_accuracy": round(float(np.mean(answers == np.array(data.names(data.test.labels)))), 4),
        **{name: round(metrics[name], 4) for name in ("SSS", "CE", "MS")},
        **{
            name: round(used[name])
            for name in ("ram_bytes", "buffer_bits", "buffer_examples", "macs_per_image")
        },
        "network": f"{config['model']} {config['width']}",
        "step": f"{config['batch']} + {config['replay']}"
        + (f", {config['steps']} times" if config["steps"] > 1 else ""),
        "model_bits": report["tasks"][-1]["model_bits"],
        "learn_seconds": round(report["timing"]["learn_seconds"]),
    }


def lay_out(measured: Measured) -> list[list[str]]:
    rows = [
        ["", "accuracy", "in ONNX", "RAM", "buffer", "examples", "model", "MACs an image", "SSS", "CE", "MS"]
    ]
    for case, runs in measured:
        if not runs:
            rows.append([case.row, "not run", *[""] * 9])
            continue
        mean = {
            name: fmean(run[name] for run in runs)
            for name in runs[0]
            if name not in ("settings", "network", "step")
        }
        rows.append(
            [
                case.row,
                accuracy_cell(runs),
                f"{100 * mean['onnx_accuracy']:.1f}",
                show(mean["ram_bytes"], BINARY),
                show(mean["buffer_bits"] / 8, DECIMAL),
                f"{mean['buffer_examples']:,.0f}",
                show(mean["model_bits"] / 8, BINARY),
                show(mean["macs_per_image"], COUNTS),
                *(f"{mean[name]:.3f}" for name in ("SSS", "CE", "MS")),
            ]
        )
    return rows


EFFICIENCY = Table(
    "CIFAR-10: accuracy, bytes, MACs, SSS, CE and MS on all 50,000 images; up to an hour a row",
    [Case(row, {"options": options}) for row, options in ROWS.items()],
    run_command,
    lay_out,
)
