"""Elastic weight consolidation (Kirkpatrick et al., 2017), with one anchor for each task or one for all."""

from functools import partial
from itertools import islice

import torch
from torch import Tensor

from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import competing
from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.engines.pytorch.updates import Calling
from edgecl.methods.regularisation.anchors import Anchored, pull


class Ewc(Anchored):
    def optimizer(self, rate: float) -> step.Update:
        plain = super().optimizer(rate)

        def update(name: str, weight: Tensor, gradient: Tensor) -> None:
            plain.apply(name, weight, gradient)
            for anchor, fisher in self.anchors(name):
                pull(weight, anchor, fisher, rate * self.recipe.strength)

        return Calling(update)

    def learn_task(self, task: OfflineTask) -> None:
        super().learn_task(task)
        fisher, schedule = (
            self.anchor(0 if self.recipe.merge else len(self.task_starts) - 1),
            self.costs.fixed_training,
        )
        # A generator of its own, so that with a strength of 0 the later tasks are those of finetune.
        rows = list(islice(self.replay_generator.permutation(len(task.labels)), self.recipe.candidates))
        squares = Calling(
            lambda name, _, gradient: fisher[name].addcmul_(gradient, gradient, value=1 / len(rows))
        )
        for row in rows:
            task.budget.spend(schedule.macs.total())
            probe = partial(self.probe, label=task.labels[row])
            step.train(schedule, self.weights, task.images.take([row]), probe, squares)

    def probe(self, logits: Tensor, label: int) -> Tensor:
        """A random gradient (1, outputs) whose covariance is the softmax's own Fisher matrix.

        The gradient of a drawn label has that too, and is nearly always zero once the network is sure.
        """
        chances = competing(logits, self.targets([label])).softmax(dim=1)
        signs = torch.tensor([2.0 * self.replay_generator.below(2) - 1 for _ in range(self.outputs)])
        noise = chances.sqrt().mul_(signs)
        return noise.sub_(chances.mul_(noise.sum()))
