"""The training step, top to bottom, and the parts that it is made of."""

from dataclasses import replace
from functools import partial
from math import ceil, prod
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.budget.cost import Costs
from edgecl.budget.limits import MacBudget
from edgecl.budget.operations import Schedule
from edgecl.buffer.capacity import BufferCapacity
from edgecl.buffer.codecs import Example, Pixels
from edgecl.buffer.memory import Memory
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.augment import augment, jitter
from edgecl.engines.pytorch.discriminant import Discriminant
from edgecl.engines.pytorch.losses import CrossEntropy, Imbalance, Targets
from edgecl.engines.pytorch.replay import SAMPLERS
from edgecl.engines.pytorch.selector import Selector
from edgecl.engines.pytorch.teacher_loss import LOSSES
from edgecl.engines.pytorch.updates import Average, Momentum, Sgd
from edgecl.engines.pytorch.weights import (
    Weights,
    add_output,
    as_arrays,
    copied,
    copy_arrays,
    initial_weights,
    initialise,
)
from edgecl.engines.pytorch.whitening import Whitening
from edgecl.methods.registry import CHOOSERS
from edgecl.support.generator import Generator

if TYPE_CHECKING:
    from edgecl.engines.pytorch.tasks import OfflineTask


class Trainer:
    """Learns from batches whose labels are output numbers. `Learner` does the naming and the batching.

    A comparison method is a subclass. It overrides some of `LOSS`, `draw`, `update`, `descend`, `learn_task`
    and the weights that train or predict, and has its lasting tensors in `kept`.
    """

    LOSS: type[CrossEntropy] = CrossEntropy

    # Tensors made in a caller's inference mode could not be updated outside it.
    @torch.inference_mode(False)
    def __init__(self, costs: Costs, seed: int) -> None:
        self.costs, self.recipe, self.seed = costs, costs.recipe, seed
        self.weights = initial_weights(costs.layers, seed)
        self.whitening = Whitening(costs.whitened, self.weights) if costs.whitened else None
        learning = [
            name for layer in costs.layers if not layer.frozen for name in layer.trained | layer.statistics
        ]
        window = self.recipe.average
        self.average = Average({name: self.weights[name] for name in learning}, window) if window else None
        self.discriminant = Discriminant(costs.discriminant) if costs.discriminant else None
        self.momentum = Momentum(costs.layers, self.recipe.momentum) if self.recipe.momentum else None
        self.teacher: Weights | None = None  # lasts for one offline task
        self.memory = Memory(costs.capacity, costs.composition, seed)
        self.loss = LOSSES.get(self.recipe.method, self.LOSS)(self.recipe, self.outputs)
        self.replay_generator, self.augment_generator = Generator(seed, "replay"), Generator(seed, "augment")
        self.order_generator = Generator(seed, "order")
        self.method_state: Weights = {}
        selector = CHOOSERS.get(self.recipe.select)
        self.selector: Selector = selector.trainer()() if selector and costs.capacity else Selector()
        self.budget = MacBudget()
        self.classes = 0  # seen so far
        self.task_starts: list[int] = []  # the classes seen before each task
        self.images_trained = 0

    @property
    def outputs(self) -> int:
        return self.costs.outputs

    def outputs_of(self, task: int) -> slice:
        return slice(*[*self.task_starts, self.classes][task : task + 2])

    @property
    def training_weights(self) -> Weights:
        return self.weights

    @property
    def trained_weights(self) -> Weights:
        return self.weights | self.average.weights if self.average else self.weights

    @property
    def predicting_weights(self) -> Weights:
        return self.trained_weights

    def logits(self, pixels: Pixels, task: int | None) -> NDArray[np.float32]:
        """(N, the classes of one task, or all)."""
        logits = step.infer(self.costs.prediction, self.predicting_weights, pixels)
        return logits[:, slice(self.classes) if task is None else self.outputs_of(task)]

    @property
    def schedule(self) -> Schedule:
        task = len(self.task_starts) - 1
        if task > 0 and self.recipe.method == "freeze":
            return self.costs.head_training
        return self.costs.training_of(task) if self.recipe.isolates else self.costs.training

    @torch.inference_mode(False)
    def learn(self, images: Pixels, labels: list[int]) -> None:
        """One batch of a stream, (N, H, W, C), which it overwrites. Their MAC credit is already earned."""
        exemplars, budget, new = self.memory.exemplars, self.budget, len(images)
        images = self.as_stored(images, budget)
        payloads = [] if exemplars is None else exemplars.recode(images, budget)

        # A flushed batch is short, and its effect shrinks with it: two images must not undo what
        # thousands taught.
        fullness, replayed = new / self.recipe.batch, self._replay_count(new)
        if self._affords(new, replayed) and self._has_statistics(new + replayed):
            imbalance = self._stream_imbalance(labels, replayed) if self.recipe.distils else Imbalance()
            # The first batches replace BatchNorm's made-up starting statistics, or a few photos would not do.
            norm_momentum = max(step.NORM_MOMENTUM * fullness, new / (self.images_trained + new))
            self.train(
                images,
                labels,
                replayed,
                self.recipe.learning_rate * fullness,
                imbalance,
                budget,
                norm_momentum,
            )
            self.images_trained += new

        self.selector.offer(self, payloads, images, labels, budget, self.recipe.keep_per_class)

    def learn_task(self, task: "OfflineTask") -> None:
        task.train()
        task.store()

    @torch.inference_mode(False)
    def rehearse(self, budget: MacBudget) -> None:
        """One batch of stored examples alone."""
        recipe = self.recipe
        none = np.empty((0, *self.memory.example_layout), np.float32 if recipe.stores_latents else np.uint8)
        self.train(
            none,
            [],
            recipe.batch + recipe.replay,
            recipe.learning_rate,
            Imbalance(),
            budget,
            step.NORM_MOMENTUM,
        )

    def as_stored(self, images: Pixels, budget: MacBudget) -> Example:
        """What the buffer's codec takes."""
        return self._features(images, budget) if self.recipe.stores_latents else images

    def _features(self, pixels: Pixels, budget: MacBudget) -> Example:
        if not self.costs.prefix:
            return pixels
        budget.spend(len(pixels) * self.costs.prefix_macs)
        return step.features(self.costs.prefix, self.weights, pixels, self.costs.plan.images_at_once)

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
        """The recipe's steps on one batch of new `images` (N, H, W, C), each with a fresh replay."""
        recipe, new = self.recipe, len(images)
        if self.discriminant:
            self.discriminant.learn(self._features(images, budget), labels, self.weights, budget)
            return
        pixels = np.empty((new + replayed, *images.shape[1:]), images.dtype)
        for _ in range(recipe.steps):
            pixels[:new], labels = images, labels[:new]
            for row, slot in enumerate(self.sample_replay(images, labels, replayed, budget), start=new):
                pixels[row], label = self.memory.example(slot, budget)
                labels.append(label)
            inputs = self._features(self._varied(pixels), budget) if recipe.learns_pixels else pixels
            teacher = self._taught(pixels, imbalance, budget)
            targets = replace(self.targets(labels), new=new, imbalance=imbalance, teacher=teacher)
            self.train_step(inputs, targets, self.optimizer(rate), norm_momentum, budget)
            del teacher
            del targets, inputs
        if self.average:
            self.average.follow(self.weights, new or replayed)

    def sample_replay(self, images: Example, labels: list[int], count: int, budget: MacBudget) -> list[int]:
        """The slots to replay beside these new images."""
        return SAMPLERS[self.recipe.replay_by](self.memory, count, self.replay_generator)

    def targets(self, labels: list[int]) -> Targets:
        return Targets(labels, len(labels), self.classes, self.task_starts * (self.recipe.scenario == "task"))

    def loss_gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        return self.loss.gradient(logits, targets)

    def optimizer(self, rate: float) -> step.Update:
        return Sgd(rate, self.recipe.weight_decay, self.momentum, self.whitening)

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        """One step. `momentum` is that of BatchNorm's statistics."""
        schedule = self.schedule
        whitening = self.costs.whitening_macs if schedule is self.costs.training else 0
        budget.spend(len(inputs) * schedule.macs.total() + whitening)
        loss = partial(self.loss_gradient, targets=targets)
        step.train(schedule, self.training_weights, inputs, loss, update, momentum)

    def _varied(self, pixels: Pixels) -> Pixels:
        augment(pixels, self.recipe.crop, self.recipe.flip, self.augment_generator)
        if self.recipe.jitter:
            jitter(pixels, self.recipe.jitter, self.augment_generator)
        return pixels

    def _stream_imbalance(self, labels: list[int], replayed: int) -> Imbalance:
        """With no task to go by, a class is old if none of the new images has it."""
        old = [label for label in range(self.classes) if label not in labels]
        return Imbalance(old, len(old) / self.classes, self.precision(replayed / (len(labels) + replayed)))

    def _taught(self, pixels: Pixels, imbalance: Imbalance, budget: MacBudget) -> torch.Tensor | None:
        """The teacher's logits (N, outputs). Like the student, it normalises by the batch."""
        if not self.recipe.distils or not imbalance.old:
            return None
        budget.spend(len(pixels) * self.costs.teacher_macs)
        teacher = self.teacher or self.predicting_weights
        return torch.from_numpy(step.infer(self.costs.prediction, teacher, pixels, batch_statistics=True))

    def precision(self, replay_share: float) -> float:
        """DPNCL's scale for an old class's concentration: its examples, weighted as in a batch."""
        classes = max(len(self.memory.classes()), 1)
        return min(self.recipe.precision_cap, replay_share * len(self.memory) / classes)

    def _replay_count(self, new: int) -> int:
        """In proportion to the new images: rounded up, unless that would skip a step that is due."""
        exact = min(len(self.memory), self.recipe.replay * new / self.recipe.batch)
        return ceil(exact) if self.recipe.train_share < 1 or self._affords(new, ceil(exact)) else int(exact)

    def _affords(self, new: int, replayed: int) -> bool:
        """With enough left to find the new images a place in the buffer."""
        macs = self.costs.batch_macs(new, replayed, schedule=self.schedule)
        return self.budget.balance >= macs + new * self.costs.selection_macs

    def _has_statistics(self, images: int) -> bool:
        """BatchNorm has no variance for one image that has shrunk to one pixel."""
        norms = (layer for layer in self.costs.layers if layer.statistics and not layer.frozen)
        return images > 1 or all(prod(layer.shape[1:]) > 1 for layer in norms)

    def begin_class(self) -> None:
        if self.classes == self.outputs:
            self.add_output()
        self.classes += 1
        if self.average:
            self.average.images_since_new_class = 0

    @torch.inference_mode(False)
    def begin_task(self) -> None:
        """With a fresh optimiser: the last task's momentum would move that task's outputs."""
        self.task_starts.append(self.classes)
        if (
            self.recipe.grows_with_tasks and len(self.task_starts) > self.recipe.max_tasks
        ):  # with no RAM limit
            self.recipe = replace(self.recipe, max_tasks=len(self.task_starts))
            self.costs = replace(self.costs, recipe=self.recipe)
        if self.momentum:
            self.momentum.rest()

    def end_task(self) -> None:
        self.teacher = None

    def appoint_teacher(self) -> None:
        if self.recipe.distils:
            self.teacher = copied(self.predicting_weights)

    def start_afresh(self) -> None:
        initialise(self.weights, self.costs.layers, self.order_generator.below(2**32))
        if self.costs.whitened:
            self.whitening = Whitening(self.costs.whitened, self.weights)
        if self.average:
            self.average.images_since_new_class = 0

    @torch.inference_mode(False)
    def adopt(self, weights: Weights) -> None:
        """Starts from these, for the tensors that they name."""
        for own in (self.weights, self.average.weights if self.average else {}):
            for name in own.keys() & weights.keys():
                own[name].copy_(weights[name])

    def resize_memory(self, capacity: BufferCapacity, condensed_classes: int) -> None:
        self.costs = replace(self.costs, capacity=capacity)
        self.memory.resize(capacity, condensed_classes)

    @torch.inference_mode(False)
    def add_output(self) -> None:
        self.costs = self.costs.with_outputs(self.outputs + 1)
        add_output(self.weights)
        if self.average:
            add_output(self.average.weights)
        if self.momentum:
            add_output(self.momentum.velocity)
        if self.discriminant:
            self.discriminant.add_output()

    def _parts(self) -> dict[str, Any]:
        parts = {
            "average": self.average,
            "momentum": self.momentum,
            "discriminant": self.discriminant,
            "buffer": self.memory.exemplars,
            "composites": self.memory.composites,
            "loss": self.loss,
            "replay": self.replay_generator,
            "augment": self.augment_generator,
            "order": self.order_generator,
            "ledger": self.budget,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, dict[str, Any]]:
        own = {"images_trained": self.images_trained, "task_starts": list(self.task_starts)}
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        if self.recipe.comparison:
            parts["method"] = as_arrays(self.method_state)
        return parts | {"weights": as_arrays(self.weights), "trainer": own}

    @torch.inference_mode(False)
    def load_state_dict(self, state: dict[str, dict[str, Any]]) -> None:
        copy_arrays(state["weights"], self.weights)
        self.images_trained = int(state["trainer"]["images_trained"])
        self.task_starts = list(map(int, state["trainer"]["task_starts"]))
        self.classes = len(state["learner"]["classes"])
        self.method_state = {name: torch.tensor(array) for name, array in state.get("method", {}).items()}
        for name, part in self._parts().items():
            part.load_state_dict(state[name])


def trainer_for(costs: Costs, seed: int) -> Trainer:
    kind: type[Trainer] = costs.recipe.comparison.trainer() if costs.recipe.comparison else Trainer
    return kind(costs, seed)
