"""Gradient matching: how synthetic images should change, for a network to learn from them as from real ones.

The distance D (equation 3.19) depends on the images x through their weight gradient g. With v = dD/dg,
dD/dx is how dL/dx changes as the weights move along v. So two ordinary steps give it, one at the weights
and one nudged along v. That takes five forward passes' MACs, and the schedules say how much RAM. The nudged
step keeps every ReLU as it was, or each one that flipped would add a jump.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from edgecl.budget.condensation import Condensation
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.weights import Weights
from edgecl.models.layers import IMAGES

NUDGE = 0.002  # its length: float32 rounds a shorter one away, and a longer one meets the curvature
TINY = 1e-12
PROXY_RATE = 0.01


def loss_gradient(labels: list[int], logits: Tensor) -> Tensor:
    """The gradient of the mean cross-entropy over all outputs, (N, outputs) -> (N, outputs)."""
    gradient = logits.softmax(dim=1)
    own = (torch.arange(len(labels), device=logits.device), torch.tensor(labels, device=logits.device))
    # Minus the others' sum is p - 1 without its rounding, which the nudge would drown in.
    gradient[own] = 0
    gradient[own] = -gradient.sum(dim=1)
    return gradient.div_(len(labels))


def _row_products(first: Tensor, second: Tensor) -> Tensor:
    """The dot product of each pair of rows: (rows, n) and (rows, n) -> (rows, 1)."""
    return torch.bmm(first[:, None, :], second[:, :, None])[:, 0]


@dataclass(frozen=True)
class Keep:
    """An update that changes no weight, and copies the gradients."""

    gradients: Weights

    def apply(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        self.gradients[name].copy_(gradient)


@dataclass(frozen=True)
class Aim:
    """An update that changes no weight, and records v = dD/dg for each output unit's cosine distance."""

    real: Weights
    directions: Weights
    squares: list[Tensor]  # of each kernel's part of v

    def apply(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        if weight.ndim == 1:  # biases and norms are not matched
            self.directions[name].fill_(0)
            return
        ours, real, direction = (
            each.flatten(1) for each in (gradient, self.real[name], self.directions[name])
        )
        our_square, real_square = (_row_products(rows, rows).add_(TINY) for rows in (ours, real))
        torch.mul(ours, _row_products(ours, real).div_(our_square), out=direction)
        direction.sub_(real).div_(our_square.sqrt_().mul_(real_square.sqrt_()))
        self.squares.append(_row_products(direction, direction).sum())


@dataclass(frozen=True)
class Blend:
    """SGD on the real batch, whose gradient is known already, and as many stored examples."""

    real: Weights

    def apply(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        weight.sub_(gradient.add_(self.real[name]), alpha=PROXY_RATE / 2)


class Proxy:
    """A network that trains from scratch on the class `label`, only to have its gradients compared."""

    def __init__(self, passes: Condensation, weights: Weights, label: int) -> None:
        self.passes, self.weights, self.label = passes, weights, label
        self.real = {name: torch.empty_like(tensor) for name, tensor in weights.items()}
        self.nudged = {name: torch.empty_like(tensor) for name, tensor in weights.items()}

    def look_at(self, images: Tensor) -> None:
        """Records the gradient of real `images` (N, H, W, C)."""
        loss = partial(loss_gradient, [self.label] * len(images))
        step.train(self.passes.real_pass, self.weights, images, loss, Keep(self.real))

    def distance_gradient(self, images: Tensor) -> Tensor:
        """The matching distance's gradient dD/dx at synthetic `images`, both (N, H, W, C)."""
        loss, aim = partial(loss_gradient, [self.label] * len(images)), Aim(self.real, self.nudged, [])
        results = step.train(self.passes.synthetic_pass, self.weights, images, loss, aim)
        reach = NUDGE / torch.stack(aim.squares).sum().add_(TINY).sqrt_()
        for name, tensor in self.nudged.items():
            tensor.mul_(reach).add_(self.weights[name])
        before = results.pop(IMAGES)
        gates = {f"{name}.gate": output for name, output in results.items()}
        after = step.train(self.passes.nudged_pass, self.nudged | gates, images, loss, aim)[IMAGES]
        return after.sub_(before).div_(reach).permute(0, 2, 3, 1)

    def learn(self, images: Tensor, labels: list[int]) -> None:
        """Trains the proxy for one step, on the last real batch and on these stored examples."""
        step.train(
            self.passes.real_pass, self.weights, images, partial(loss_gradient, labels), Blend(self.real)
        )

    def learn_alone(self) -> None:
        """Trains the proxy for one step, on the last real batch."""
        for name, tensor in self.weights.items():
            tensor.sub_(self.real[name], alpha=PROXY_RATE)
