"""The thesis' step beside a plain PyTorch loop and Avalanche, taking turns in one run on one thread."""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import edgecl
from bench.accuracy import dataset
from bench.reference import plain_network
from bench.table import Case, Figures, Measured, Table
from edgecl.data.dataset import Split
from edgecl.engines import PYTORCH, C
from edgecl.learner.engines import use_threads

BATCH = 10
OWN_LOOPS = ("edgecl", "two_threads")

Loop = Callable[[Split], None]
Seconds = dict[str, list[float]]  # by loop, for each round


def as_tensors(split: Split) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(split.images).permute(0, 3, 1, 2).contiguous() / 255, torch.tensor(split.labels)


def plain_loop(network: torch.nn.Module, first: Split, steps: int, layout: torch.memory_format) -> Loop:
    """Replay from a tensor, with random replacement: no selection to speak of, and no accounting."""
    network.to(memory_format=layout)
    optimiser = torch.optim.SGD(network.parameters(), lr=0.1)
    stored_images, stored_labels = as_tensors(first)

    def learn(split: Split) -> None:
        images, labels = as_tensors(split)
        for new_images, new_labels in zip(
            torch.split(images, BATCH), torch.split(labels, BATCH), strict=True
        ):
            for _ in range(steps):
                slots = torch.randint(len(first), (BATCH,))
                batch = torch.cat([new_images, stored_images[slots]]).contiguous(memory_format=layout)
                optimiser.zero_grad()
                torch.autograd.backward(
                    cross_entropy(network(batch), torch.cat([new_labels, stored_labels[slots]]))
                )
                optimiser.step()
            slots = torch.randint(len(first), (BATCH,))
            stored_images[slots], stored_labels[slots] = new_images, new_labels

    return learn


def avalanche_loop(network: torch.nn.Module, first: Split, steps: int) -> Loop:
    """Its replay plugin, with the buffer updated once a round and not once a batch, which favours it."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import _make_taskaware_tensor_classification_dataset as tensor_dataset
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin, ReplayPlugin

    with warnings.catch_warnings(action="ignore"):  # about the lack of loggers
        strategy = Naive(
            model=network,
            optimizer=torch.optim.SGD(network.parameters(), lr=0.1),
            train_mb_size=BATCH,
            train_epochs=steps,
            plugins=[ReplayPlugin(mem_size=len(first), batch_size=BATCH, batch_size_mem=BATCH)],
            evaluator=EvaluationPlugin(loggers=[]),
        )

    def learn(split: Split) -> None:
        before = strategy.clock.train_iterations
        with warnings.catch_warnings(record=True):  # it calls a function that it has deprecated
            strategy.train(
                benchmark_from_datasets(train=[tensor_dataset(*as_tensors(split))]).train_stream[0]
            )
        assert strategy.clock.train_iterations - before == steps * len(split) // BATCH

    learn(first)
    return learn


def time_loops(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Times the loops in turn, with full buffers. ESS costs more the fewer classes share its buffer."""
    data, examples, per_round = dataset(path), settings["examples"], settings["images_a_round"]
    torch.manual_seed(seed)
    rows = np.flatnonzero(data.train.labels < settings["classes"])
    first, rest = data.train.take(rows[:examples]), rows[examples:]
    engine, limits = settings.get("engine", PYTORCH), edgecl.Limits(buffer_examples=examples)

    def filled(threads: int) -> edgecl.Learner:
        use_threads(threads, engine)
        learner = edgecl.Learner(data.shape, preset=settings["preset"], limits=limits, engine=engine)
        learner.learn(first.images, first.labels)
        return learner

    def own_loop(learner: edgecl.Learner) -> Loop:
        return lambda split: learner.learn(split.images, split.labels)

    recipe = (learner := filled(threads=1)).recipe

    def network() -> torch.nn.Module:
        return plain_network(recipe["model"], recipe["width"], data.shape, len(data.classes))

    loops: dict[str, Loop] = {
        "edgecl": own_loop(learner),
        "plain": plain_loop(network(), first, recipe["steps"], torch.contiguous_format),
        "channels_last": plain_loop(network(), first, recipe["steps"], torch.channels_last),
    }
    if engine == C:
        loops["two_threads"] = own_loop(filled(threads=2))
    elif find_spec("avalanche"):
        loops["avalanche"] = avalanche_loop(network(), first, recipe["steps"])
    splits = (data.train.take(rest[turn * per_round :][:per_round]) for turn in range(settings["rounds"]))
    cpu, elapsed = _taking_turns(loops, splits)
    figures: Figures = {"milliseconds": round(1000 * median(cpu["edgecl"]) * BATCH / per_round, 1)}
    figures |= {name: _ratio(cpu[name], cpu["edgecl"]) for name in loops if name not in OWN_LOOPS}
    if engine == C:  # elapsed time says nothing where other processes take the cores
        quiet = sum(elapsed["plain"]) < 1.05 * sum(cpu["plain"])
        figures["two_threads"] = _ratio(elapsed["edgecl"], elapsed["two_threads"]) if quiet else "cores busy"
    return figures


def _taking_turns(loops: dict[str, Loop], splits: Iterable[Split]) -> tuple[Seconds, Seconds]:
    """Gives each loop each split. Returns this thread's CPU time and the elapsed time."""
    cpu: Seconds = {name: [] for name in loops}
    elapsed: Seconds = {name: [] for name in loops}
    for split in splits:
        for name, loop in loops.items():
            cpu_before, before = time.thread_time(), time.perf_counter()
            loop(split)
            cpu[name].append(time.thread_time() - cpu_before)
            elapsed[name].append(time.perf_counter() - before)
    return cpu, elapsed


def _ratio(these: list[float], those: list[float]) -> float:
    return round(float(np.median(np.divide(these, those))), 2)


def lay_out_speed(measured: Measured) -> list[list[str]]:
    rows = [["", "edgecl, ms a batch", "times a plain loop", "times one in channels-last", "times Avalanche"]]
    for case, runs in measured:
        names = ("milliseconds", "plain", "channels_last", "avalanche")
        rows.append(
            [case.row, *(str(runs[-1].get(name, "not run")) if runs else "not run" for name in names)]
        )
    return rows


def speed_case(row: str, preset: str, examples: int, classes: int, per_round: int) -> Case:
    settings = {"preset": preset, "examples": examples, "classes": classes}
    return Case(row, settings | {"images_a_round": per_round, "rounds": 15})


SPEED = Table(
    "CIFAR-10: the thesis' step beside a plain PyTorch loop and, if installed, Avalanche",
    [
        speed_case("reduced ResNet18, 100 examples of 10 classes", "ess-cifar10", 100, 10, 50),
        speed_case("reduced ResNet18, 1,000 examples of 10 classes", "ess-cifar10", 1000, 10, 50),
        speed_case("reduced ResNet18, 1,000 examples of 2 classes", "ess-cifar10", 1000, 2, 50),
        speed_case("MLP, 4 steps, 300 examples of 10 classes", "ess-mnist", 300, 10, 500),
    ],
    time_loops,
    lay_out_speed,
)


def time_command(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """In a new process each time. A command that prints a number has timed a part of itself."""
    data, learner, seconds = dataset(path), edgecl.Learner(dataset(path).shape, seed=seed), []
    learner.learn(data.train.images[:100], data.train.labels[:100])
    with tempfile.TemporaryDirectory() as folder:
        learner.save(Path(folder, "learner.ecl"))
        for _ in range(5):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, *settings["python"]], cwd=folder, check=True, capture_output=True
            )
            seconds.append(
                float(done.stdout) if settings.get("times_itself") else time.perf_counter() - started
            )
    return {"seconds": round(median(seconds), 2)}


EXPORT_ALONE = (
    "import time, edgecl; learner = edgecl.load('learner.ecl'); start = time.perf_counter(); "
    "edgecl.export_onnx(learner, 'model.onnx'); print(time.perf_counter() - start)"
)
STARTUP = Table(
    "CIFAR-10: how long the short commands take",
    [
        Case("`edgecl --help`", {"python": ["-m", "edgecl", "--help"]}),
        Case("`edgecl profile`", {"python": ["-m", "edgecl", "profile", "--ram", "8MiB"]}),
        Case(
            "`export_onnx`, its imports and check included",
            {"python": ["-c", EXPORT_ALONE], "times_itself": True},
        ),
        Case("`edgecl export`", {"python": ["-m", "edgecl", "export", "learner.ecl", "--out", "model.onnx"]}),
        Case("`import torch` alone", {"python": ["-c", "import torch"]}),
    ],
    time_command,
    lambda measured: [
        ["", "seconds"],
        *([case.row, str(runs[-1]["seconds"]) if runs else "not run"] for case, runs in measured),
    ],
)
