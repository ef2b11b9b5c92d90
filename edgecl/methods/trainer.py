"""The training step, top to bottom, and the parts that it is made of."""

from dataclasses import replace
from math import ceil, prod
from typing import Any

import numpy as np
import torch

from edgecl import step
from edgecl.budget.cost import Costs
from edgecl.budget.limits import Ledger
from edgecl.buffer.codecs import Pixels
from edgecl.buffer.exemplars import Exemplars
from edgecl.generator import Generator
from edgecl.methods.augment import augment
from edgecl.methods.losses import CrossEntropy, Targets
from edgecl.methods.replay import DRAWS
from edgecl.methods.updates import Average, Sgd
from edgecl.models.layers import Layer
from edgecl.models.weights import Weights, add_output, as_arrays, copy_arrays, initial_weights


class Trainer:
    """Learns from batches whose labels are output numbers. `Learner` does the naming and the batching."""

    # Tensors made in a caller's inference mode could not be updated outside it.
    @torch.inference_mode(False)
    def __init__(self, costs: Costs, seed: int) -> None:
        self.costs, self.recipe = costs, costs.recipe
        self.weights = initial_weights(costs.layers, seed)
        self.average = Average(self.weights, self.recipe.average) if self.recipe.average else None
        self.memory = Exemplars(costs.sizing, seed) if costs.sizing else None
        self.loss = CrossEntropy(self.recipe, self.outputs)
        self.replay_generator, self.augment_generator = Generator(seed, "replay"), Generator(seed, "augment")
        self.ledger = Ledger()
        self.images_trained = 0

    @property
    def outputs(self) -> int:
        return self.costs.layers[-1].shape[0]

    @property
    def predicting_weights(self) -> Weights:
        return self.average.weights if self.average else self.weights

    @torch.inference_mode(False)
    def learn(self, images: Pixels, labels: list[int], classes: int) -> None:
        """One batch of new `images` (N, H, W, C), which it overwrites. Their MAC credit is already earned."""
        memory, ledger, new = self.memory, self.ledger, len(images)
        payloads = [] if memory is None else [memory.recode(image, ledger) for image in images]

        # A flushed batch is short, and its effect shrinks with it: two images must not undo what
        # thousands taught.
        fullness, replayed = new / self.recipe.batch, self._replay_count(new)
        if self._affords(new, replayed) and self._has_statistics(new + replayed):
            ledger.spend(self.costs.step_macs(new, replayed))
            for _ in range(self.recipe.steps):
                self._step(images, labels, replayed, classes, fullness)
            if self.average:
                self.average.follow(self.weights, new)
            self.images_trained += new

        for payload, image, label in zip(payloads, images, labels, strict=False):
            if memory is not None and payload is not None:
                memory.offer(payload, image, label, ledger)

    def _step(self, images: Pixels, labels: list[int], replayed: int, classes: int, fullness: float) -> None:
        recipe, new, labels = self.recipe, len(images), list(labels)
        pixels = np.empty((new + replayed, *images.shape[1:]), np.uint8)
        pixels[:new] = images
        if self.memory is not None:
            slots = DRAWS[recipe.replay_by](self.memory.store, replayed, self.replay_generator)
            for row, slot in enumerate(slots, start=new):
                pixels[row], label = self.memory.example(slot)
                labels.append(label)
        augment(pixels, recipe.crop, recipe.flip, self.augment_generator)
        targets = Targets(labels, new, classes)
        # The first batches replace BatchNorm's made-up starting statistics, or a few photos would not do.
        momentum = max(step.NORM_MOMENTUM * fullness, new / (self.images_trained + new))
        step.train(
            self.costs.training,
            self.weights,
            pixels,
            lambda logits: self.loss.gradient(logits, targets),
            Sgd(recipe.learning_rate * fullness, recipe.weight_decay),
            momentum,
        )

    def _replay_count(self, new: int) -> int:
        """In proportion to the new images: rounded up, unless that would skip a step that is due."""
        stored = 0 if self.memory is None else len(self.memory)
        exact = min(stored, self.recipe.replay * new / self.recipe.batch)
        return ceil(exact) if self.recipe.train_share < 1 or self._affords(new, ceil(exact)) else int(exact)

    def _affords(self, new: int, replayed: int) -> bool:
        """With enough left to find the new images a place in the buffer."""
        return self.ledger.credit >= self.costs.step_macs(new, replayed) + new * self.costs.selection_macs

    def _has_statistics(self, images: int) -> bool:
        """BatchNorm has no variance for one image that has shrunk to one pixel."""
        return images > 1 or all(prod(layer.shape[1:]) > 1 for layer in self.costs.layers if layer.statistics)

    def begin_class(self) -> None:
        if self.average:
            self.average.images_since_new_class = 0

    @torch.inference_mode(False)
    def grow(self, layers: tuple[Layer, ...]) -> None:
        """Moves to `layers`, whose head has one more output."""
        self.costs = replace(self.costs, layers=layers)
        add_output(self.weights)
        if self.average:
            add_output(self.average.weights)

    def _parts(self) -> dict[str, Any]:
        parts = {
            "average": self.average,
            "buffer": self.memory,
            "loss": self.loss,
            "replay": self.replay_generator,
            "augment": self.augment_generator,
            "ledger": self.ledger,
        }
        return {name: part for name, part in parts.items() if part is not None}

    def state_dict(self) -> dict[str, dict[str, Any]]:
        own = {"weights": as_arrays(self.weights), "trainer": {"images_trained": self.images_trained}}
        return own | {name: part.state_dict() for name, part in self._parts().items()}

    @torch.inference_mode(False)
    def load_state_dict(self, state: dict[str, dict[str, Any]]) -> None:
        copy_arrays(state["weights"], self.weights)
        self.images_trained = int(state["trainer"]["images_trained"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
