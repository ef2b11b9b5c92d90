"""Bias correction, BiC (Wu et al., 2019): a scale and a shift for the new classes' logits.

They are fitted after distilling, on images that the task did not train on.
"""

from collections import Counter

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import TaskSize
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.losses import Targets, softmax_gradient
from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.weights import Weights
from edgecl.methods.distillation.distill import Distilled, TeacherCosts
from edgecl.methods.method import COMPARES_CLASSES, Method
from edgecl.models.layers import FLOAT_BYTES
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits

HELD_SHARE = 0.1
RATE, MOMENTUM, SHIFT_PENALTY = 0.02, 0.9, 0.05
BIC_STEPS = 200  # of fitting the scale and the shift
BIC_MOST_HELD = 10  # held-out images of a class


def fitted_pair(logits: Tensor, targets: Targets, new: slice, budget: MacBudget) -> Tensor:
    """Fits the scale and the shift of the outputs `new`."""
    pair, velocity, own = torch.tensor([1.0, 0.0]), torch.zeros(2), logits[:, new].flatten()
    for _ in range(BIC_STEPS):
        corrected = logits.clone()
        corrected[:, new].mul_(pair[0]).add_(pair[1])
        gradient = softmax_gradient(corrected, targets)[:, new].flatten()
        budget.spend(len(own))
        slopes = torch.stack([torch.dot(gradient, own), gradient.sum() + 2 * SHIFT_PENALTY * pair[1]])
        pair.sub_(velocity.mul_(MOMENTUM).add_(slopes.clamp_(-1, 1)), alpha=RATE)
    return pair


class BicTrainer(Trainer):
    LOSS = Distilled
    held = 0  # of each class, during a task

    def corrections(self) -> tuple[Tensor, Tensor]:
        """The scale and the shift of each output."""
        scale, shift = torch.ones(self.outputs), torch.zeros(self.outputs)
        for task in range(len(self.task_starts)):
            if (pair := self.method_state.get(f"task{task}")) is not None:
                scale[self.outputs_of(task)], shift[self.outputs_of(task)] = pair[0], pair[1]
        return scale, shift

    @property
    def predicting_weights(self) -> Weights:
        weights, (scale, shift) = self.trained_weights, self.corrections()
        head = {
            "head.weight": weights["head.weight"] * scale[:, None],
            "head.bias": weights["head.bias"] * scale + shift,
        }
        return weights | head

    def loss_gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        scale, shift = self.corrections()
        return super().loss_gradient(logits.mul_(scale).add_(shift), targets).mul_(scale)

    def _held_of(self, images: int) -> int:
        return max(min(self.held, images - 1), 0)

    def sample_replay(self, images: Example, labels: list[int], count: int, budget: MacBudget) -> list[int]:
        """Samples by class, and leaves out each class's first examples, which are held out."""
        classes, slots, below = self.memory.classes(), [], self.replay_generator.below
        for _ in range(count):
            size = self.memory.class_size(label := classes[below(len(classes))])
            slots.append(self.memory.member(label, size - 1 - below(size - self._held_of(size))))
        return slots

    def learn_task(self, task: Task) -> None:
        memory, number, old = self.memory, len(self.task_starts) - 1, self.memory.classes()
        self.held = min(max(int(HELD_SHARE * len(memory) / len(old)), 1), BIC_MOST_HELD) if old else 0
        slots = [
            memory.member(label, place)
            for label in old
            for place in range(self._held_of(memory.class_size(label)))
        ]
        left, rows = Counter({label: self._held_of(size) for label, size in Counter(task.labels).items()}), []
        for row in self.order_generator.permutation(len(task.labels)):
            if left[task.labels[row]] and task.labels[row] >= task.earlier_classes:
                left[task.labels[row]] -= 1
                rows.append(row)
        task.train(held_out=rows)

        pair = torch.tensor([1.0, 0.0])
        if slots and rows:
            weights, budget = self.predicting_weights, task.budget
            loads = ((slots, passes.stored(self, budget)), (rows, task.images.take))
            logits = torch.cat(
                [passes.inferred(self, self.costs.prediction, weights, *load, budget) for load in loads]
            )
            targets = self.targets(passes.labels_of(self, slots) + [task.labels[row] for row in rows])
            pair = fitted_pair(logits, targets, self.outputs_of(number), budget)
        self.method_state[f"task{number}"] = pair
        task.store()


class BicCosts(TeacherCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"bias corrections": 2 * FLOAT_BYTES * tasks}

    def persistent_bytes(self) -> int:
        return 2 * self.layers[-1].stored_bytes  # the corrected head

    def temporary_bytes(self) -> int:
        return self.inference_bytes(4 * BIC_MOST_HELD * self.outputs * (self.outputs + 4))

    def task_macs(self, size: TaskSize) -> int:
        held = BIC_MOST_HELD * (size.earlier_classes + size.classes) * bool(size.earlier_classes)
        return held * (self.forward_macs + self.decoding_macs + BIC_STEPS * size.classes)


class Bic(Method):
    """Distillation and replay, with each task's logits corrected afterwards."""

    name = "bic"
    costs = BicCosts
    scenarios = ("class",)
    why_these_scenarios = COMPARES_CLASSES
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "balanced", "epochs": 2}

    def traits(self, settings: Settings) -> Traits:
        return Traits(work_per_task=True, teacher=True, grows_with_tasks=True)

    def trainer(self) -> type[Trainer]:
        return BicTrainer
