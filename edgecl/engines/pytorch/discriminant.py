"""Streaming linear discriminant analysis: a mean for each class, and one covariance for all.

It is the same whatever the order of the images, so it forgets nothing and needs no buffer.
"""

from math import prod, sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from edgecl.budget.cost import Costs
from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch.losses import Imbalance
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.weights import Weights, add_rows, as_arrays, copy_arrays
from edgecl.models.layers import Layer

PRIOR_IMAGES = 0.5  # for each feature: made-up images of even spread, which steady the covariance of a few
LEAST_RIDGE = 1e-3  # of the mean variance; it outweighs float32's rounding, however long the stream
LEAST_VARIANCE = 1e-4  # of the largest mean's square


class Discriminant:
    """The sums over all images so far, from which the last layer, `head`, is solved."""

    def __init__(self, head: Layer) -> None:
        self.features, self.gain, outputs = prod(head.input_shape), head.gain, head.shape[0]
        self.sums = {
            "means": torch.zeros(outputs, self.features, dtype=torch.float32),
            "scatter": torch.zeros(self.features, self.features, dtype=torch.float32),
            "counts": torch.zeros(outputs, dtype=torch.int64),
        }

    def learn(self, features: NDArray[np.float32], labels: list[int], weights: Weights) -> None:
        """Takes in `features` (N, ...), which it overwrites, and writes the last layer anew."""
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
        """Writes the last layer. Each class is taken to be as likely as any, however many images it had."""
        means, scatter, counts = (tensor.numpy() for tensor in self.sums.values())
        classes, side = int(np.count_nonzero(counts)), self.features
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
        weights["head.weight"].div_(self.gain)

    def state_dict(self) -> dict[str, Any]:
        return as_arrays(self.sums)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        copy_arrays(state, self.sums)


class DiscriminantTrainer(Trainer):
    """A trainer that takes no gradient steps, and solves for the last layer after each batch."""

    def __init__(self, costs: Costs, seed: int) -> None:
        super().__init__(costs, seed)
        self.discriminant = Discriminant(costs.layers[-1])

    def train(
        self,
        images: Example,
        labels: list[int],
        replayed: int,
        rate: float,
        imbalance: Imbalance,
        budget: MacBudget,
        norm_momentum: float,
    ) -> None:
        budget.spend(self.costs.method.step_macs(len(labels), 0, 0))
        self.discriminant.learn(self._features(images, budget), labels, self.weights)

    @torch.inference_mode(False)
    def add_output(self) -> None:
        super().add_output()
        add_rows(self.discriminant.sums, self.recipe.traits.per_class)

    def _parts(self) -> dict[str, Any]:
        return super()._parts() | {"discriminant": self.discriminant}
