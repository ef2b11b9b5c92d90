"""The path integral of a loss's gradient over one step, kept apart by parameter (eq. 4.6 of the thesis)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

import torch

from edgecl.engines.pytorch.weights import Weights

MOST_INTERVALS = 32  # of one step, when they are doubled; each costs two gradients


@dataclass(frozen=True)
class Point:
    """A loss and its gradients, at one set of weights."""

    weights: Weights  # with BatchNorm's statistics
    loss: float
    gradients: Weights  # of the trained tensors


@dataclass(frozen=True)
class Integral:
    shares: Weights  # each parameter's share of the change in loss, in float64
    intervals: int

    @property
    def total(self) -> float:
        return sum(float(share.sum()) for share in self.shares.values())


def integrate(
    loss_at: Callable[[Weights], Point], start: Point, end: Point, intervals: int = 1, allowed: float = inf
) -> Integral:
    """Simpson's rule on the straight line from `start` to `end`, with the statistics of `start`.

    The intervals are doubled until the shares add up to the change between the two points, give or take
    `allowed`. Doubling uses every gradient again, and only their sums are kept.
    """
    moves = {name: end.weights[name].double() - start.weights[name].double() for name in start.gradients}

    def gradient_sum(places: Iterable[float]) -> Weights:
        total = {name: torch.zeros_like(move) for name, move in moves.items()}
        for place in places:
            between = {name: start.weights[name].lerp(end.weights[name], place) for name in moves}
            for name, gradient in loss_at(start.weights | between).gradients.items():
                total[name] += gradient
        return total

    # The ends of all intervals, so those inside the step count twice.
    ends = gradient_sum(index / intervals for index in range(1, intervals))
    ends = {name: 2 * ends[name] + start.gradients[name] + end.gradients[name] for name in moves}
    while True:
        middles = gradient_sum((index + 0.5) / intervals for index in range(intervals))
        shares = {name: moves[name] * (ends[name] + 4 * middles[name]) / (6 * intervals) for name in moves}
        integral = Integral(shares, intervals)
        if abs(end.loss - start.loss - integral.total) <= allowed or intervals >= MOST_INTERVALS:
            return integral
        ends = {name: ends[name] + 2 * middles[name] for name in moves}
        intervals *= 2
