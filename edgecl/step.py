"""Runs a schedule on PyTorch's kernels.

There is no autograd here: it would decide for itself what to keep and for how long.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.budget.schedule import Operation, Schedule, Value
from edgecl.models.kernels import KERNELS
from edgecl.models.weights import Weights

NORM_MOMENTUM = 0.1


class Update(Protocol):
    def apply(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        """Moves one weight in place. It may overwrite the gradient, and must not keep it."""


def train(
    schedule: Schedule,
    weights: Weights,
    pixels: NDArray[np.uint8],
    loss_gradient: Callable[[Tensor], Tensor],
    update: Update,
    momentum: float = NORM_MOMENTUM,
) -> None:
    """One step on `pixels` (N, H, W, C). `loss_gradient` maps logits (N, outputs) to their gradient."""

    def run(operation: Operation, reads: list[Tensor]) -> tuple[Tensor, ...]:
        layer, in_place = operation.layer, operation.in_place
        kernel = KERNELS[layer.kind](layer, weights)
        match operation.action:
            case "forward":
                return kernel.forward(*reads, in_place=in_place, momentum=momentum)
            case "recompute":
                return kernel.recompute(*reads, in_place=in_place)
            case "loss":
                return (loss_gradient(reads[0].flatten(1))[:, :, None, None],)
            case "backward":
                return kernel.backward(*reads, in_place=in_place)
            case "accumulate":
                return (KERNELS["add"](layer, weights).infer(*reads, in_place=in_place),)
        for name, gradient in zip(layer.trained, reads, strict=True):
            update.apply(name, weights[name], gradient)
        return ()

    _execute(schedule, pixels, run)


def infer(schedule: Schedule, weights: Weights, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """`pixels` (N, H, W, C) -> logits (N, outputs)."""

    def run(operation: Operation, reads: list[Tensor]) -> tuple[Tensor, ...]:
        kernel = KERNELS[operation.layer.kind](operation.layer, weights)
        return (kernel.infer(*reads, in_place=operation.in_place),)

    (logits,) = _execute(schedule, pixels, run).values()
    return logits.flatten(1).numpy()


def _execute(
    schedule: Schedule,
    pixels: NDArray[np.uint8],
    run: Callable[[Operation, list[Tensor]], tuple[Tensor, ...]],
) -> dict[Value, Tensor]:
    """`live` holds the only reference to each tensor, so deleting an entry frees the memory."""
    load, *operations = schedule.operations
    live = {load.writes[0]: torch.from_numpy(pixels).to(torch.float32).div_(255).permute(0, 3, 1, 2)}
    for operation in operations:
        reads = [live[value] for value in operation.reads]
        live.update(zip(operation.writes, run(operation, reads), strict=True))
        for value in operation.frees:
            del live[value]
    return live
