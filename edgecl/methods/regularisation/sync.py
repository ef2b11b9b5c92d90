"""The Sync loss: features that are near one another draw nearer still.

It is a proposal with no published constants or results, so every choice here is edgecl's.
"""

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Trainer

NEAR_SHARE = 0.1  # of all pairs


def sync_loss(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """The mean squared distance from each row to its near ones, all scaled to length 1; and its gradient."""
    count, lengths = len(vectors), torch.linalg.vector_norm(vectors, dim=1, keepdim=True).clamp_(min=1e-3)
    units = vectors / lengths
    squared = (units @ units.T).mul_(-2).add_(2).clamp_(min=0)
    squared.diagonal().fill_(5)  # further than any other
    reach = squared.flatten().kthvalue(max(int(NEAR_SHARE * count * (count - 1)), 1)).values.clamp(max=4)
    shares = (squared <= reach + 1e-6).float()
    shares.div_(shares.sum(dim=1, keepdim=True).clamp_(min=1) * count)
    gradient = ((shares + shares.T) @ units).mul_(-2)
    gradient.sub_(units.mul_((gradient * units).sum(dim=1, keepdim=True))).div_(lengths)
    return squared.mul_(shares).sum(), gradient


class Sync(Trainer):
    """Its schedule ends at the features, and the head is worked out here."""

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        if not self.recipe.sync:
            super().train_step(inputs, targets, update, momentum, budget)
            return
        weights, gain = self.training_weights, self.costs.layers[-1].gain
        matrix, bias, by_image = (
            weights["head.weight"],
            weights["head.bias"],
            self.recipe.sync_over == "images",
        )

        def gradient(features: Tensor) -> Tensor:
            vectors = features if by_image else features.T
            budget.spend(features.numel() * (3 * len(matrix) + 2 * len(vectors)))
            of_logits = self.loss_gradient(torch.addmm(bias, features, matrix.T, alpha=gain), targets)
            of_features, drawing = (of_logits @ matrix).mul_(gain), sync_loss(vectors)[1]
            update.apply("head.weight", matrix, (of_logits.T @ features).mul_(gain))
            update.apply("head.bias", bias, of_logits.sum(dim=0))
            return of_features.add_(drawing if by_image else drawing.T, alpha=self.recipe.sync)

        budget.spend(len(inputs) * self.schedule.macs.total())
        step.train(self.schedule, weights, inputs, gradient, update, momentum)
