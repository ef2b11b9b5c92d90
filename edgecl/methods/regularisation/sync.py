"""The Sync loss, which pulls features that are near one another nearer still.

It is a proposal with no published constants or results, so every choice here is edgecl's.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import MethodCosts
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.method import Method
from edgecl.models.layers import FLOAT_BYTES, Layers
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits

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


def sync_refusals(recipe: Recipe) -> Iterator[str]:
    if recipe.options["sync"] and recipe.model == "convnet":
        yield "the Sync loss compares pooled features, and convnet has none"


class SyncTrainer(Trainer):
    """A trainer with the Sync loss. Its schedule ends at the features, and it computes the head itself."""

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        if not self.options["sync"]:
            super().train_step(inputs, targets, update, momentum, budget)
            return
        weights, gain = self.training_weights, self.costs.layers[-1].gain
        matrix, bias, by_image = (
            weights["head.weight"],
            weights["head.bias"],
            self.options["sync_over"] == "images",
        )

        def gradient(features: Tensor) -> Tensor:
            vectors = features if by_image else features.T
            budget.spend(features.numel() * (3 * len(matrix) + 2 * len(vectors)))
            of_logits = self.loss_gradient(torch.addmm(bias, features, matrix.T, alpha=gain), targets)
            of_features, drawing = (of_logits @ matrix).mul_(gain), sync_loss(vectors)[1]
            update.apply("head.weight", matrix, (of_logits.T @ features).mul_(gain))
            update.apply("head.bias", bias, of_logits.sum(dim=0))
            return of_features.add_(drawing if by_image else drawing.T, alpha=self.options["sync"])

        budget.spend(len(inputs) * self.schedule.macs.total())
        step.train(self.schedule, weights, inputs, gradient, update, momentum)


class SyncCosts(MethodCosts):
    """The costs of the Sync loss, and of the head, since the plain step ends at the features."""

    def trained_layers(self, task: int) -> Layers:
        return self.layers[:-1] if self.options["sync"] else self.layers

    def _vectors(self, images: int) -> int:
        return images if self.options["sync_over"] == "images" else self.features

    def persistent_bytes(self) -> int:
        pairs, values = self._vectors(self.images) ** 2, self.images * (self.features + self.outputs)
        return 2 * self.layers[-1].stored_bytes + FLOAT_BYTES * (4 * pairs + 5 * values)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        images = new + replayed
        return (
            images
            * self.features
            * (3 * self.outputs + 2 * self._vectors(images))
            * bool(self.options["sync"])
        )


class Sync(Method):
    """Fine-tuning with the Sync loss, which reads features that may not be recomputed or rounded."""

    name = "sync"
    costs = SyncCosts
    own_loss = own_update = has_sync_loss = True

    def defaults(self, settings: Settings) -> Settings:
        return {"epochs": 2, "sync": 0.1}

    def traits(self, settings: Settings) -> Traits:
        return Traits(keeps_buffer=False, work_per_task=True, exact_plan=bool(settings["sync"]))

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        yield from sync_refusals(recipe)

    def trainer(self) -> type[Trainer]:
        return SyncTrainer
