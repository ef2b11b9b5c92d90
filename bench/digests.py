"""Prints a digest of what each method, preset and export gives, to show that a change moves no bit.

Run `python bench/digests.py` before and after the change, on one machine, and compare the two outputs. It
uses only public names, so it runs against any release.
"""

import contextlib
import hashlib
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import edgecl
from edgecl.cli.main import main as command_line

SHAPE = (3, 12, 10)
SHORT = {"batch": 4, "max_tasks": 3, "candidates": 12}
CONDENSING = {"restarts": 1, "proxy_steps": 2, "matches": 2, "real_batch": 6, "proxy_width": 4}
ANY_SCENARIO = "replay ace finetune freeze joint distill dpncl slda mir aser agem gem icarl bic bsil"
TASK_SCENARIO = "ewc si lwf sync pnn piggyback packnet cpg hat tfm gating condconv rmn"
RECIPES: list[dict[str, Any]] = [
    {},
    *({"method": name} for name in [*ANY_SCENARIO.split(), "gating", "condconv", "rmn"]),
    *({"method": name, "scenario": "task"} for name in TASK_SCENARIO.split()),
    *({"method": name, "task_steps": 3, **CONDENSING} for name in ("ccmcl", "dcgm")),
    *({"select": name} for name in ("reservoir", "random", "balanced", "gss", "aser", "herding")),
    *({"preset": name} for name in ("ess-mnist", "ess-cifar10")),
    *({"preset": name, "task_steps": 3, **CONDENSING} for name in ("ccmcl", "ccmcl-quick")),
    *({"preset": name, "epochs": 2, "replay": 4} for name in ("dpncl", "dpncl-reference")),
    {"preset": "ess-cifar10", "method": "icarl"},
    {"preset": "dpncl", "method": "joint", "epochs": 1},
    {"method": "dpncl", "distill": 1, "select": "gss"},
    {"method": "ewc", "merge": False, "momentum": 0.5},
    {"method": "hat", "scenario": "task", "sync": 0.1},
    {"store": "composite+jpeg", "base_epochs": 1, **CONDENSING},
    {"store": "latent", "frozen": 1, "base_epochs": 1},
]
IN_C: list[dict[str, Any]] = [{}, {"method": "ace"}, {"preset": "ess-cifar10"}]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def output_of(*arguments: object) -> str:
    with contextlib.redirect_stdout(said := io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command_line([str(argument) for argument in arguments])
    return said.getvalue()


def taught(recipe: dict[str, Any]) -> edgecl.Learner:
    """A learner after three small tasks, whose head has had to grow."""
    labels = np.arange(6).repeat(7)
    noise = np.random.default_rng(0).integers(0, 40, (len(labels), *SHAPE[1:], SHAPE[0]))
    images = (noise + 35 * labels[:, None, None, None]).astype(np.uint8)
    composite = "ccmcl" in str(recipe) or "composite" in str(recipe) or "dcgm" in str(recipe)
    learner = edgecl.Learner(SHAPE, 6 if composite else 3, recipe=recipe, limits=edgecl.Limits(buffer="4KB"))
    needs_base = bool(learner.recipe["frozen"]) or "+" in learner.recipe["store"]
    for task, rows in enumerate(np.split(np.arange(len(labels)), 3)):
        learner.learn_task(images[rows], labels[rows], base=needs_base and not task)
    learner.rehearse(2)
    return learner


def digests(recipe: dict[str, Any], folder: Path) -> Iterator[str]:
    """Yields the digests of the profile, the state file with its test logits, the ONNX file and the C."""
    for network in ({"model": "compact", "width": 6}, {"model": "mlp", "width": 16}):
        whole = SHORT | recipe | network
        options = [
            f"--{name}={value}" if name == "preset" else f"--set={name}={value}"
            for name, value in whole.items()
        ]
        for limits in ([], ["--ram=300KB", "--macs=3M", "--buffer=20KB"]):
            profile = json.loads(output_of("profile", "--json", "--input=3x12x10", *options, *limits))
            yield digest(json.dumps(profile, sort_keys=True).encode())
        (learner := taught(whole)).save(state := folder / "learner.ecl")
        edgecl.export_onnx(learner, folder / "model.onnx")
        yield from (digest(path.read_bytes()) for path in (state, folder / "model.onnx"))
        if recipe in IN_C:
            output_of("export", state, "--to=c", "--out", folder / "c")
            yield from (
                digest((folder / "c" / name).read_bytes())
                for name in ("src/model.c", "include/edgecl_model.h")
            )


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for recipe in RECIPES:
            print(*digests(recipe, Path(folder)), json.dumps(recipe))


if __name__ == "__main__":
    main()
