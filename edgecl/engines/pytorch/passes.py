"""Passes that update no weight, for methods that consult the network. Each is charged to the MAC budget."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.operations import Schedule
from edgecl.buffer.codecs import Pixels
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import softmax_gradient
from edgecl.engines.pytorch.selector import exemplars_of
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.updates import Calling
from edgecl.engines.pytorch.weights import Weights

Load = Callable[[Sequence[int]], Pixels]


def stored(trainer: Trainer, budget: MacBudget) -> Load:
    """A function that loads the images in some of the buffer's slots."""

    def load(slots: Sequence[int]) -> Pixels:
        pixels = np.empty((len(slots), *trainer.memory.example_layout), np.uint8)
        for row, slot in enumerate(slots):
            pixels[row] = trainer.memory.example(slot, budget)[0]
        return pixels

    return load


def labels_of(trainer: Trainer, slots: Sequence[int]) -> list[int]:
    return [int(exemplars_of(trainer).store.labels[slot]) for slot in slots]


def inferred(
    trainer: Trainer,
    schedule: Schedule,
    weights: Weights,
    items: Sequence[int],
    load: Load,
    budget: MacBudget,
) -> Tensor:
    """Runs a forward schedule on the items, a step's worth at a time, and returns (items, outputs)."""
    at_once = trainer.recipe.batch + trainer.recipe.replay
    outputs = torch.empty(len(items), prod(schedule.operations[-1].layer.shape))
    for start in range(0, len(items), at_once):
        some = items[start : start + at_once]
        budget.spend(len(some) * schedule.macs.total())
        given = step.features(schedule, weights, load(some), 0)
        outputs[start : start + at_once] = torch.from_numpy(given.reshape(len(some), -1))
    return outputs


def features(
    trainer: Trainer, weights: Weights, items: Sequence[int], load: Load, budget: MacBudget
) -> Tensor:
    """The features that the last layer reads, (items, features)."""
    return inferred(trainer, trainer.costs.features, weights, items, load, budget)


def directions(vectors: Tensor) -> Tensor:
    """Scales each row to a length of 1, in place. A row of zeros stays."""
    return vectors.div_(torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_(min=1e-12))


def trained_parts(trainer: Trainer, flat: Tensor) -> Weights:
    """Views of a vector of all trained weights, by name."""
    shapes = {name: shape for layer in trainer.costs.layers for name, shape in layer.updated.items()}
    pieces = torch.split(flat, [prod(shape) for shape in shapes.values()])
    return {name: piece.view(shape) for (name, shape), piece in zip(shapes.items(), pieces, strict=True)}


def new_vectors(trainer: Trainer, count: int) -> Tensor:
    layers = trainer.costs.layers
    return torch.empty(count, sum(prod(shape) for layer in layers for shape in layer.updated.values()))


def write_gradient(
    trainer: Trainer, into: Tensor, pixels: Pixels, labels: list[int], budget: MacBudget
) -> None:
    """Writes the plain cross-entropy's gradient `into` a vector, with BatchNorm as when predicting."""
    parts, schedule = trained_parts(trainer, into), trainer.costs.fixed_training
    budget.spend(len(pixels) * schedule.macs.total())
    loss = partial(softmax_gradient, targets=trainer.targets(labels))
    step.train(schedule, trainer.weights, pixels, loss, Calling(lambda name, _, own: parts[name].copy_(own)))


def candidates_for(candidates: int, new: int, batch: int) -> int:
    """The candidates that a batch of `new` images may look at. A short batch pays for fewer."""
    return candidates * min(new, batch) // batch
