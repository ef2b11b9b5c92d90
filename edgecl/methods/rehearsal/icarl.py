"""Incremental classifier and representation learning, iCaRL (Rebuffi et al., 2017).

It trains a sigmoid for each class, with the last network as a teacher, and predicts by the nearest mean of
the stored examples.
"""

import torch
from torch import Tensor

from edgecl.budget.method_costs import TaskSize
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.losses import CrossEntropy, Targets
from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.weights import Weights, copied
from edgecl.methods.distillation.distill import TeacherCosts
from edgecl.methods.method import COMPARES_CLASSES, Method
from edgecl.models.layers import FLOAT_BYTES
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class Sigmoids(CrossEntropy):
    """Binary cross-entropy with distillation, summed over the classes so that the usual step sizes work."""

    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        wanted, old = torch.zeros_like(logits), len(targets.imbalance.old)
        wanted[torch.arange(len(logits)), torch.tensor(targets.labels)] = 1
        if targets.teacher is not None:
            wanted[:, :old] = targets.teacher[:, :old].sigmoid()
        gradient = logits.sigmoid_().sub_(wanted).div_(len(logits))
        gradient[:, targets.classes :] = 0
        return gradient


class IcarlTrainer(Trainer):
    LOSS = Sigmoids

    @property
    def predicting_weights(self) -> Weights:
        """The weights with the class means as the head: the nearest unit mean has the largest dot product."""
        if "means" not in self.method_state:
            return self.trained_weights
        means = self.method_state["means"]
        return self.trained_weights | {"head.weight": means, "head.bias": means.new_zeros(len(means))}

    def copy_teacher(self) -> None:
        self.teacher = copied(self.trained_weights) if self.recipe.distils else None

    def learn_task(self, task: Task) -> None:
        self.method_state.pop("means", None)
        super().learn_task(task)
        sums, load = torch.zeros_like(self.weights["head.weight"]), passes.stored(self, task.budget)
        at_once = self.recipe.batch + self.recipe.replay
        for start in range(0, len(self.memory), at_once):
            slots = range(len(self.memory))[start : start + at_once]
            features = passes.features(self, self.trained_weights, slots, load, task.budget)
            sums.index_add_(0, torch.tensor(passes.labels_of(self, slots)), passes.directions(features))
        self.method_state["means"] = passes.directions(sums)


class IcarlCosts(TeacherCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"class means": FLOAT_BYTES * self.outputs * self.features * bool(tasks)}

    def temporary_bytes(self) -> int:
        return self.inference_bytes((2 * self.images + self.outputs) * self.features)

    def task_macs(self, size: TaskSize) -> int:
        stored = min(size.stored + size.images, self.capacity.slots if self.capacity else 0)
        return stored * (self.forward_macs + self.decoding_macs)


class Icarl(Method):
    """Distillation and replay, with a nearest-class-mean classifier."""

    name = "icarl"
    costs = IcarlCosts
    scenarios = ("class",)
    why_these_scenarios = COMPARES_CLASSES
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "herding", "epochs": 2, "distill": 1.0}

    def traits(self, settings: Settings) -> Traits:
        return Traits(work_per_task=True, teacher=True, per_class=("means",))

    def trainer(self) -> type[Trainer]:
        return IcarlTrainer
