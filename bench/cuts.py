"""The shipped backbone's cuts and input sizes, on validation photos cut from the training splits."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.few_photos import SETS, photos_of
from bench.network_in_c import Kernels
from bench.table import Case, Figures, Measured, Table
from edgecl.budget.int8_placement import scratch_bytes
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.models.backbones.shipped import Choice

PHOTOS_A_CLASS, DRAWS, SHRINKAGE = (10, 50), 6, 0.4
LEAST_GAIN = 0.01  # in accuracy; less is within the noise, and the cost is better spent on the head
SIDES = {
    "1.1+": (32, 48, 64, 96),
    "2.0+": (32, 48, 64, 96, 128),
    "3.1+": (32, 48, 64, 96, 128, 160),
    "4.0+": (48, 64, 80, 96, 112, 128, 144, 160),
    "4.0++": (96, 128, 144, 160, 192, 224),
}


@cache
def host_kernels() -> Kernels:
    return Kernels(host_toolchain())


def validation_accuracy(
    vectors: NDArray[np.float64], labels: NDArray[np.intp], photos: int, draw: int
) -> float:
    """Of linear discriminant analysis. The first or the last third of each class is held out."""
    random, taught, held_out = np.random.default_rng(draw), [], []
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)[:: -1 if draw % 2 else 1]
        taught.append(random.permutation(rows[: len(rows) * 2 // 3])[:photos])
        held_out += rows[len(rows) * 2 // 3 :].tolist()
    means = np.stack([vectors[rows].mean(axis=0) for rows in taught])
    spread = np.vstack([vectors[rows] - mean for rows, mean in zip(taught, means, strict=True)])
    covariance = (1 - SHRINKAGE) * spread.T @ spread / len(spread)
    covariance += SHRINKAGE * np.mean(spread**2) * np.eye(len(covariance))
    weights = np.linalg.solve(covariance, means.T)
    scores = vectors[held_out] @ weights - (means * weights.T).sum(axis=1) / 2
    return float(np.mean(scores.argmax(axis=1) == labels[held_out]))


def measure(folder: Path, settings: dict[str, Any], seed: int) -> Figures:
    network = Choice(settings["cut"], settings["side"]).network()
    sets = [photos_of(folder, name, "train", network.input_shape) for name in SETS]
    features = host_kernels().embed(network, np.vstack([photos for photos, _ in sets])).features
    groups = np.split(features.astype(np.float64), np.cumsum(network.feature_groups)[:-1], axis=1)
    vectors = np.hstack([group / np.linalg.norm(group, axis=1, keepdims=True) for group in groups])
    parts = np.split(vectors, np.cumsum([len(labels) for _, labels in sets])[:-1])
    return {
        str(photos): [
            round(fmean(validation_accuracy(part, labels, photos, draw) for draw in range(DRAWS)), 4)
            for part, (_, labels) in zip(parts, sets, strict=True)
        ]
        for photos in PHOTOS_A_CLASS
    }


def accuracies(measured: Measured) -> dict[Choice, list[float]]:
    """Each choice that was run, the best first, with its mean accuracy for each of PHOTOS_A_CLASS."""
    scores = {
        Choice(**case.settings): [fmean(runs[-1][str(photos)]) for photos in PHOTOS_A_CLASS]
        for case, runs in measured
        if runs
    }
    return dict(sorted(scores.items(), key=lambda score: -sum(score[1])))


def ranked(measured: Measured) -> tuple[Choice, ...]:
    """What `shipped.RANKED` must be: the best first, less those that a cheaper one nearly equals."""
    scores = {choice: fmean(each) for choice, each in accuracies(measured).items()}
    costs = {choice: _costs(choice) for choice in scores}

    def has_rival(choice: Choice, others: Iterable[Choice], margin: float) -> bool:
        cheaper = (other for other in others if other != choice and (costs[other] <= costs[choice]).all())
        return any(scores[other] > scores[choice] - margin for other in cheaper)

    kept: list[Choice] = []
    for choice in reversed(scores):
        if not has_rival(choice, scores, 0) and not has_rival(choice, kept, LEAST_GAIN):
            kept.insert(0, choice)
    return tuple(kept)


def _costs(choice: Choice) -> NDArray[np.int64]:
    network = choice.network()
    return np.array([network.features, network.macs, network.weight_bytes, scratch_bytes(network)])


def lay_out(measured: Measured) -> list[list[str]]:
    rows = [["cut", "side", "features", "MACs", "weights", "activations", "10 photos a class", "up to 50"]]
    for choice in ranked(measured):
        features, macs, *sizes = _costs(choice).tolist()
        costs = [str(features), f"{macs / 1e6:.1f}M", *(f"{size / 1024:.0f} KiB" for size in sizes)]
        percents = [f"{100 * each:.1f}" for each in accuracies(measured)[choice]]
        rows.append([choice.cut, str(choice.side), *costs, *percents])
    return rows


CUTS = Table(
    "the shipped backbone's cuts; photos=PATH is a folder with grocery.zip, signs.zip and flowers.zip",
    [
        Case(f"{cut} at {side}", {"cut": cut, "side": side})
        for side in sorted({side for sides in SIDES.values() for side in sides})
        for cut, sides in SIDES.items()
        if side in sides
    ],
    measure,
    lay_out,
    data="photos",
)
