"""The training step, top to bottom, and the parts that it is made of."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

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

    def __init__(self, costs: Costs, seed: int) -> None:
        self.costs, self.recipe = costs, costs.recipe
        self.weights = initial_weights(costs.layers, seed)
        self.average = Average(self.weights, self.recipe.average) if self.recipe.average else None
        self.memory = Exemplars(costs.sizing, self.recipe.select, seed) if costs.sizing else None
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

    def learn(self, images: Pixels, labels: list[int], classes: int) -> None:
        """One batch of new `images` (N, H, W, C), which it overwrites. Their MAC credit is already earned."""
        memory, ledger, new = self.memory, self.ledger, len(images)
        payloads = [] if memory is None else [memory.recode(image, ledger) for image in images]

        # A flushed batch is short: its replay and its effect shrink with it, so that it costs no more
        # for each image, and two images cannot undo what thousands taught.
        fullness = new / self.recipe.batch
        replayed = 0 if memory is None else min(len(memory), max(1, int(self.recipe.replay * fullness)))
        macs = self.costs.step_macs(new, replayed)
        if ledger.credit >= macs + new * self.costs.selection_macs and self._has_statistics(new + replayed):
            ledger.spend(macs)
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
        step.train(
            self.costs.training,
            self.weights,
            pixels,
            lambda logits: self.loss.gradient(logits, targets),
            Sgd(recipe.learning_rate * fullness, recipe.weight_decay),
            step.NORM_MOMENTUM * fullness,
        )

    def _has_statistics(self, images: int) -> bool:
        """BatchNorm has no variance for one image that has shrunk to one pixel."""
        return images > 1 or all(prod(layer.shape[1:]) > 1 for layer in self.costs.layers if layer.statistics)

    def begin_class(self) -> None:
        if self.average:
            self.average.images_since_new_class = 0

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

    def load_state_dict(self, state: dict[str, dict[str, Any]]) -> None:
        copy_arrays(state["weights"], self.weights)
        self.images_trained = int(state["trainer"]["images_trained"])
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
