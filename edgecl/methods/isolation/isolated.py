"""The base of the isolation methods: a network for each task, of shared matrices and the task's own tensors.

Each task has its own outputs, biases and BatchNorm. The latest task's are the learner's weights, and they go
into `method_state` when the next begins.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import ceil, prod
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.budget.method_costs import MethodCosts
from edgecl.budget.operations import Schedule
from edgecl.budget.schedule import prediction_schedule
from edgecl.buffer.codecs import Pixels
from edgecl.engines.base import Network
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.updates import Calling, Sgd
from edgecl.engines.pytorch.weights import Weights, as_arrays, initial_weights
from edgecl.methods.isolation.branches import matrices, of_task
from edgecl.methods.isolation.masks import by_row
from edgecl.methods.method import Method
from edgecl.models.layers import FLOAT_BYTES, Layer, Layers
from edgecl.models.weights import HEAD
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits


class IsolatedTrainer(Trainer):
    """A trainer under which a finished task's network never changes."""

    shares_matrices = True  # or each task keeps its own

    @property
    def task(self) -> int:
        return len(self.task_starts) - 1

    @property
    def shared(self) -> list[str]:
        return [f"{layer.name}.weight" for layer in matrices(self.costs.layers)]

    @property
    def schedule(self) -> Schedule:
        return self.costs.training_of(self.task)

    def own_names(self) -> Iterable[str]:
        return self.weights.keys() - {*HEAD, *(self.shared if self.shares_matrices else ())}

    def new_seed(self) -> int:
        return self.order_generator.below(2**32)

    def new_random(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.new_seed())

    def initialise_free(self, layer: Layer, free: Tensor) -> None:
        """Gives the `free` weights of its matrix initial values."""
        name = f"{layer.name}.weight"
        fresh = initial_weights((layer,), self.new_seed())[name]
        torch.where(free, fresh, self.weights[name], out=self.weights[name])

    @torch.inference_mode(False)
    def begin_task(self) -> None:
        for name in self.own_names() if self.task_starts else ():
            self.method_state[of_task(self.task, name)] = self.weights[name].clone()
        super().begin_task()
        layers = self.costs.method.network(self.task)
        added = tuple(layer for layer in layers if layer.updated.keys() - self.weights.keys())
        self.method_state |= initial_weights(added, self.new_seed())

    def weights_of(self, task: int) -> Weights:
        """The weights of a finished task. A method lays its masks over these."""
        own = (
            {name: self.method_state[of_task(task, name)] for name in self.own_names()}
            if task < self.task
            else {}
        )
        return self.method_state | self.weights | own

    @property
    def training_weights(self) -> Weights:
        return self.method_state | self.weights

    def update_tensor(self, name: str, gradient: Tensor, sgd: Sgd) -> None:
        """Updates one tensor, given the gradient of its counterpart in `training_weights`."""
        sgd.apply(name, self.weights[name] if name in self.weights else self.method_state[name], gradient)

    def optimizer(self, rate: float) -> step.Update:
        sgd = Sgd(rate, self.recipe.weight_decay, self.momentum)
        own_outputs = torch.arange(self.outputs) >= self.task_starts[-1]

        def update(name: str, weight: Tensor, gradient: Tensor) -> None:
            if name in HEAD:
                sgd.apply(name, weight, gradient, by_row(own_outputs, weight))
            else:
                self.update_tensor(name, gradient, sgd)

        return Calling(update)

    def targets(self, labels: list[int]) -> Targets:
        return replace(super().targets(labels), task_starts=self.task_starts)

    def task_logit_head(self, task: int) -> Weights:
        """Extra head outputs that give one logit for each task.

        Their sums over the networks choose the task.
        """
        return {}

    def network(self, task: int) -> tuple[Layers, Weights]:
        """A task's layers and weights. The head has that task's outputs alone, and then any task logits."""
        *body, head = self.costs.method.network(task)
        weights, task_logits = self.weights_of(task), self.task_logit_head(task)
        for name in HEAD:
            weights[name] = torch.cat(
                [weights[name][self.outputs_of(task)], *([task_logits[name]] if task_logits else [])]
            )
        return (*body, replace(head, shape=(len(weights["head.bias"]), 1, 1))), weights

    def networks(self, task: int | None) -> list[Network]:
        tasks = range(self.task + 1) if task is None else [task]
        classes = (range(len(range(self.classes)[self.outputs_of(each)])) for each in tasks)
        return [
            Network(layers, as_arrays(weights), own)
            for (layers, weights), own in zip(map(self.network, tasks), classes, strict=True)
        ]

    def logits(self, pixels: Pixels, task: int | None) -> NDArray[np.float32]:
        """One task's logits, or with no task those of all side by side, as export/joined.py writes them."""
        parts = []
        for each in range(self.task + 1) if task is None else [task]:
            layers, weights = self.network(each)
            parts.append(step.infer(prediction_schedule(layers), weights, pixels))
            del weights
        if task is not None:
            return parts[0][:, : len(range(self.classes)[self.outputs_of(task)])]
        if self.task_logit_head(0):
            task_logits = np.sum([part[:, -len(parts) :] for part in parts], axis=0)
            parts = [part[:, : -len(parts)] for part in parts]
            parts = [
                part - part.max(axis=1, keepdims=True) + task_logits[:, [place]]
                for place, part in enumerate(parts)
            ]
        return np.concatenate(parts, axis=1)


class IsolatedCosts(MethodCosts):
    """The costs that all isolation methods have. Each sets how many copies its training needs."""

    FLOATS = MASKS = 0  # for each shared weight while a task is learned
    TEMPORARIES = 3  # of the largest tensor

    def own_bytes(self) -> int:
        """The bytes of the tensors that each task has for itself, without its outputs."""
        return sum(layer.stored_bytes for layer in self.layers[:-1]) - FLOAT_BYTES * sum(self.matrix_sizes())

    def matrix_sizes(self) -> list[int]:
        return [prod(layer.trained[f"{layer.name}.weight"]) for layer in matrices(self.layers)]

    def bit_a_weight(self) -> int:
        return sum(ceil(size / 8) for size in self.matrix_sizes())

    def units(self) -> list[int]:
        return [layer.shape[0] for layer in matrices(self.layers)]

    def mask_bytes(self, tasks: int) -> int:
        return 0

    def model_bytes(self, tasks: int) -> dict[str, int]:
        known = {layer.name for layer in self.layers}
        added = (
            layer.stored_bytes
            for task in range(tasks)
            for layer in self.network(task)
            if layer.name not in known and not layer.frozen
        )
        own = self.own_bytes() * max(tasks - 1, 0) + sum(added)
        return {"the tasks' own weights": own, "masks": self.mask_bytes(tasks)}

    def persistent_bytes(self) -> int:
        each = FLOAT_BYTES * self.FLOATS + self.MASKS
        small = 2 * self.layers[-1].stored_bytes + 12 * FLOAT_BYTES * sum(self.units())
        return each * sum(self.matrix_sizes()) + self.TEMPORARIES * self.largest_bytes + small


class IsolationMethod(Method):
    """A parameter-isolation method. Unless it overrides `scenarios`, it must be told the task."""

    scenarios: ClassVar[tuple[str, ...]] = ("task",)
    why_these_scenarios = "it must be told which task an image is from"
    own_loss = own_update = True
    builds_networks: ClassVar[bool] = False  # it cannot start from pretrained weights, or enlarge its input

    def defaults(self, settings: Settings) -> Settings:
        return {"epochs": 4, "average": 0}

    def traits(self, settings: Settings) -> Traits:
        return Traits(keeps_buffer=False, work_per_task=True, grows_with_tasks=True, task_networks=True)

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.average:
            yield f"method {self.name} keeps each task's network as it was trained, so average must be 0"
        if self.builds_networks and (recipe.pretrained or recipe.enlarge > 1):
            yield f"method {self.name} builds its own networks, so it has no pretrained weights or enlarging"
