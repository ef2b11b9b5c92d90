"""Piggyback (Mallya et al., 2018): the weights stay, and each task learns which of them to switch off.

Without pretrained weights, the first task trains them.
"""

import torch
from torch import Tensor

from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.updates import Sgd
from edgecl.engines.pytorch.weights import Weights
from edgecl.methods.isolation.branches import of_task
from edgecl.methods.isolation.isolated import IsolatedCosts, IsolatedTrainer, IsolationMethod
from edgecl.methods.isolation.masks import PACE, START, THRESHOLD, nudge, packed, unpacked


class PiggybackTrainer(IsolatedTrainer):
    scores: Weights  # while a task is learned

    def learn_task(self, task: Task) -> None:
        masked = self.shared if self.task or self.recipe.pretrained else []
        self.scores = {name: torch.full_like(self.weights[name], START) for name in masked}
        task.train()
        self.method_state |= {
            of_task(self.task, f"{name}.mask"): packed(self.scores[name] > THRESHOLD) for name in masked
        }
        del self.scores

    @property
    def training_weights(self) -> Weights:
        return self.weights | {
            name: self.weights[name] * (own > THRESHOLD) for name, own in self.scores.items()
        }

    def update_tensor(self, name: str, gradient: Tensor, sgd: Sgd) -> None:
        """Updates a mask's scores, with the straight-through estimator for the threshold."""
        if name in self.scores:
            nudge(
                self.scores[name],
                gradient.mul_(self.weights[name]),
                PACE * sgd.learning_rate / self.recipe.learning_rate,
            )
        else:
            super().update_tensor(name, gradient, sgd)

    def weights_of(self, task: int) -> Weights:
        weights = super().weights_of(task)
        for name in self.shared:
            if (bits := self.method_state.get(of_task(task, f"{name}.mask"))) is not None:
                weights[name] = weights[name] * unpacked(bits, weights[name].shape)
        return weights


class PiggybackCosts(IsolatedCosts):
    FLOATS, TEMPORARIES = 2, 2

    def mask_bytes(self, tasks: int) -> int:
        return self.bit_a_weight() * max(tasks - (not self.recipe.pretrained), 0)


class Piggyback(IsolationMethod):
    """A binary mask over fixed weights for each task."""

    name = "piggyback"
    costs = PiggybackCosts

    def trainer(self) -> type[Trainer]:
        return PiggybackTrainer
