"""Averaged gradient episodic memory, A-GEM (Chaudhry et al., 2019).

Stored examples are not trained on. The new images' gradient is projected so that it does not raise their
loss.
"""

from dataclasses import replace

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import MethodCosts
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes, step
from edgecl.engines.pytorch.losses import Targets, softmax_gradient
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.updates import Calling
from edgecl.methods.method import Method
from edgecl.models.layers import FLOAT_BYTES, has_batch_norm
from edgecl.recipe.fields import Settings

GEM_SWEEPS = 20  # over the constraints, when there are several


def project(gradient: Tensor, constraints: Tensor, margin: float, budget: MacBudget) -> None:
    """Projects `gradient`, in place, to the nearest vector with no negative product with `constraints`.

    If it changes at all, it takes at least `margin` of each row. The dual problem is solved a row at a time.
    """
    count = len(constraints)
    budget.spend(constraints.numel())
    products = constraints @ gradient
    if not (products < 0).any():
        return
    budget.spend((count + 1) * constraints.numel())
    overlaps, shares = constraints @ constraints.T, products.new_full((count,), margin)
    for row in [row for row in range(count) if overlaps[row, row] > 0] * (GEM_SWEEPS if count > 1 else 1):
        budget.spend(count)
        slack = (torch.dot(overlaps[row], shares) + products[row]) / overlaps[row, row]
        shares[row] = (shares[row] - slack).clamp(min=margin)
    gradient.addmv_(constraints.T, shares)


class AveragedGemTrainer(Trainer):
    def groups(self, targets: Targets) -> list[list[int]]:
        """The rows of the replayed images, for each constraint."""
        return [[*range(targets.new, len(targets.labels))]]

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        if not 0 < targets.new < len(inputs):
            super().train_step(inputs, targets, update, momentum, budget)
            return
        groups = [[*range(targets.new)], *self.groups(targets)]
        gradients = passes.new_vectors(self, len(groups))
        for place, rows in enumerate(groups):
            self._write_gradient(gradients[place], inputs, targets, rows, 0 if place else momentum, budget)
        project(gradients[0], gradients[1:], self.options["strength"], budget)
        for name, gradient in passes.trained_parts(self, gradients[0]).items():
            update.apply(name, self.weights[name], gradient)

    def _write_gradient(
        self,
        into: Tensor,
        inputs: Example,
        targets: Targets,
        rows: list[int],
        momentum: float,
        budget: MacBudget,
    ) -> None:
        """Writes the gradient of these rows' loss `into` a vector.

        Under BatchNorm the whole batch goes through, as one task's statistics would fit no test image.
        """
        if not has_batch_norm(self.costs.layers):
            targets = replace(targets, labels=[targets.labels[row] for row in rows])
            inputs, rows = inputs[rows], [*range(len(rows))]
        counted, parts = torch.zeros(len(inputs), 1), passes.trained_parts(self, into)
        counted[rows] = len(inputs) / len(rows)
        budget.spend(len(inputs) * self.schedule.macs.total())
        step.train(
            self.schedule,
            self.weights,
            inputs,
            lambda logits: softmax_gradient(logits, targets).mul_(counted),
            Calling(lambda name, _, gradient: parts[name].copy_(gradient)),
            momentum,
        )


class AveragedGemCosts(MethodCosts):
    def constraints(self, task: int) -> int:
        return 1

    def persistent_bytes(self) -> int:
        vectors = 1 + self.constraints(self.recipe.max_tasks - 1)
        return FLOAT_BYTES * (vectors * self.parameters + self.images * self.outputs)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        count = min(self.constraints(task), replayed)
        passes = count * (new + replayed) * self.step.training.macs.total() * has_batch_norm(self.layers)
        return passes + count * ((count + 2) * self.parameters + GEM_SWEEPS * count)


class AveragedGem(Method):
    """Gradient projection with one constraint, from a sample of the whole buffer."""

    name = "agem"
    costs = AveragedGemCosts
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "balanced", "whiten": False}

    def trainer(self) -> type[Trainer]:
        return AveragedGemTrainer
