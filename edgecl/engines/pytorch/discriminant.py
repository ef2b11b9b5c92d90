"""Streaming linear discriminant analysis: a mean for each class, and one covariance for all.

It is the same whatever the order of the images, so it forgets nothing and needs no buffer.
"""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from edgecl.budget.discriminant import DiscriminantCosts
from edgecl.budget.limits import MacBudget
from edgecl.engines.pytorch.weights import Weights, as_arrays, copy_arrays

PRIOR_IMAGES = 0.5  # for each feature: made-up images of even spread, which steady the covariance of a few
LEAST_RIDGE = 1e-3  # of the mean variance; it outweighs float32's rounding, however long the stream
LEAST_VARIANCE = 1e-4  # of the largest mean's square


class Discriminant:
    def __init__(self, costs: DiscriminantCosts) -> None:
        self.costs = costs
        self.sums = {
            "means": torch.zeros(costs.outputs, costs.features, dtype=torch.float32),
            "scatter": torch.zeros(costs.features, costs.features, dtype=torch.float32),
            "counts": torch.zeros(costs.outputs, dtype=torch.int64),
        }

    def learn(
        self, features: NDArray[np.float32], labels: list[int], weights: Weights, budget: MacBudget
    ) -> None:
        """Takes in `features` (N, ...), which it overwrites, and writes the last layer anew."""
        budget.spend(self.costs.macs(len(labels)))
        rows = features.reshape(len(labels), -1)
        means, counts = self.sums["means"].numpy(), self.sums["counts"].numpy()
        for row, label in zip(rows, labels, strict=True):  # Welford's update
            counts[label] += 1
            count = int(counts[label])
            row -= means[label]
            means[label] += row / count
            row *= sqrt((count - 1) / count)
        deviations = torch.from_numpy(rows)
        self.sums["scatter"].addmm_(deviations.T, deviations)
        self._solve(weights)

    def _solve(self, weights: Weights) -> None:
        """Each class is taken to be as likely as any, however many images it had."""
        means, scatter, counts = (tensor.numpy() for tensor in self.sums.values())
        classes, side = int(np.count_nonzero(counts)), self.costs.features
        freedom, prior = int(counts.sum()) - classes, PRIOR_IMAGES * side
        centre = means.sum(axis=0) / classes
        # One image a class, or copies of one, have no spread to go by.
        least = LEAST_VARIANCE * (float(np.abs(means).max()) or 1) ** 2
        variance = max(float(scatter.trace()) / (side * max(freedom, 1)), least)
        covariance = self.sums["scatter"] / (freedom + prior)
        covariance.diagonal().add_(variance * (prior / (freedom + prior) + LEAST_RIDGE))
        factor, _ = torch.linalg.cholesky_ex(covariance)
        del covariance
        # About the centre, the logits share no large part that int8 would spend its levels on.
        centred = torch.from_numpy(means - centre)
        weights["head.weight"].copy_(torch.cholesky_solve(centred.T, factor).T)
        midway = centred.div_(-2).sub_(torch.from_numpy(centre))
        weights["head.bias"].copy_(torch.bmm(weights["head.weight"][:, None], midway[:, :, None]).flatten())
        weights["head.weight"].div_(self.costs.gain)

    def add_output(self) -> None:
        self.costs = replace(self.costs, outputs=self.costs.outputs + 1)
        for name in ("means", "counts"):
            self.sums[name] = torch.cat([self.sums[name], torch.zeros_like(self.sums[name][:1])])

    def state_dict(self) -> dict[str, Any]:
        return as_arrays(self.sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        copy_arrays(state, self.sums)
