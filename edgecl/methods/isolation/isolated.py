"""What all of them share: a network for each task, made of shared matrices and of what the task keeps alone.

Each task has its own outputs, biases and BatchNorm. The latest task's are the learner's weights, and they go
into `kept` when the next begins.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.budget.schedule import prediction_schedule
from edgecl.buffer.codecs import Pixels
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.engines.pytorch.updates import Calling, Sgd
from edgecl.engines.pytorch.weights import Weights, initial_weights
from edgecl.methods.isolation.branches import Layers, matrices, of_task
from edgecl.methods.isolation.masks import by_row
from edgecl.models.layers import Layer

HEAD = ("head.weight", "head.bias")


class Isolated(Trainer):
    shares_matrices = True  # or each task keeps its own

    @property
    def task(self) -> int:
        return len(self.task_starts) - 1

    @property
    def shared(self) -> list[str]:
        return [f"{layer.name}.weight" for layer in matrices(self.costs.layers)]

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
        layers = self.costs.network(self.task)
        added = tuple(layer for layer in layers if layer.updated.keys() - self.weights.keys())
        self.method_state |= initial_weights(added, self.new_seed())

    def weights_of(self, task: int) -> Weights:
        """Of a finished task. A method lays its masks over these."""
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
        """`gradient` is for the tensor in `training_weights`."""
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
        """More outputs for its head, one for each task. Their sums over the networks choose the task."""
        return {}

    def network(self, task: int) -> tuple[Layers, Weights]:
        """Its head has the task's outputs alone, and then any votes."""
        *body, head = self.costs.network(task)
        weights, votes = self.weights_of(task), self.task_logit_head(task)
        for name in HEAD:
            weights[name] = torch.cat(
                [weights[name][self.outputs_of(task)], *([votes[name]] if votes else [])]
            )
        return (*body, replace(head, shape=(len(weights["head.bias"]), 1, 1))), weights

    def logits(self, pixels: Pixels, task: int | None) -> NDArray[np.float32]:
        """With no task, those of all side by side. export/joined.py writes the same as a graph."""
        parts = []
        for each in range(self.task + 1) if task is None else [task]:
            layers, weights = self.network(each)
            parts.append(step.infer(prediction_schedule(layers), weights, pixels))
            del weights
        if task is not None:
            return parts[0][:, : len(range(self.classes)[self.outputs_of(task)])]
        if self.task_logit_head(0):
            votes = np.sum([part[:, -len(parts) :] for part in parts], axis=0)
            parts = [part[:, : -len(parts)] for part in parts]
            parts = [
                part - part.max(axis=1, keepdims=True) + votes[:, [place]] for place, part in enumerate(parts)
            ]
        return np.concatenate(parts, axis=1)
