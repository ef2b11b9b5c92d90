"""Conditional channel gating: a task's gates choose units for each image.

The units that it used are then frozen. Without a task, a classifier over all tasks' features finds it.
"""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache, partial

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import TaskSize
from edgecl.budget.schedule import prediction_schedule
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes, step
from edgecl.engines.pytorch.losses import Targets, softmax_gradient
from edgecl.engines.pytorch.replay import by_class
from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.weights import Weights
from edgecl.methods.isolation.branches import Branches, matrices, of_task, unit_layers
from edgecl.methods.isolation.isolated import IsolationMethod
from edgecl.methods.isolation.masks import by_row, largest
from edgecl.methods.isolation.units import GatedCosts, GatedTrainer, Units, leading
from edgecl.methods.method import OWN_OUTPUTS
from edgecl.models.layers import FLOAT_BYTES, Layers
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits

OPEN_AT_FIRST, LEAST_FIRING = 2.0, 1e-3
LEARNING_SHARE = 0.7  # the rest of the task is learned with only the units that it keeps, and no noise
ROUTER_RATE, ROUTER_MOMENTUM = 4.0, 0.9
ROUTER_STEPS = 100
GATE_UNITS = 16  # hidden, in the small network that drives a layer's gates


@lru_cache(maxsize=64)
def gated_network(layers: Layers, task: int) -> Layers:
    """A task's network, in which a small gate network switches each unit on or off for each image."""
    net, units = Branches(layers), unit_layers(layers)
    matrix_of = {units[matrix.name].name: matrix for matrix in matrices(layers)}
    for layer in layers:
        net.copy(layer)
        if matrix := matrix_of.get(layer.name):
            name = of_task(task, matrix.name)
            net.add(f"{name}.gate_hidden", "dense", GATE_UNITS, source=net.summary(name, matrix))
            net.add(f"{name}.gate_relu", "relu")
            net.add(f"{name}.gate", "dense", layer.shape[0])
            net.join(f"{name}.switch", "switch", layer.name, net.last)
            net.stand_ins[layer.name] = net.last
    return net.finished()


class GatingTrainer(GatedTrainer):
    firing: Units  # how often each gate has been open of late; empty once the units are chosen

    def learn_task(self, task: Task) -> None:
        used, self.gates = self.used_units(), leading(self.costs.layers, 1)
        self.free = {
            f"{name}.weight": by_row(~own, self.weights[f"{name}.weight"]) for name, own in used.items()
        }
        for layer in matrices(self.costs.layers):
            self.initialise_free(layer, self.free[f"{layer.name}.weight"])
            self.method_state[of_task(self.task, f"{layer.name}.gate.bias")].fill_(OPEN_AT_FIRST)
        self.firing = {name: torch.ones(len(own)) for name, own in used.items()}
        task.train(LEARNING_SHARE)
        for name, firing in self.firing.items():
            fired = firing >= min(LEAST_FIRING, float(firing.max()))
            ranks = firing + torch.arange(len(firing)) * 1e-6  # so that none are equal
            self.gates[name] = fired & used[name] | largest(ranks, fired & ~used[name], self.options["claim"])
            self.gates[name][ranks.argmax()] = True
        self.firing = {}
        task.train(1 - LEARNING_SHARE)
        self.finish()
        if self.recipe.rehearses:
            task.store()
            self._learn_to_route(task.budget)

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        weights, random = self.training_weights, self.new_random()
        for name, gates in self.gates.items():
            noise = torch.full((len(inputs), len(gates), 1, 1), 0.5)
            switch = of_task(self.task, f"{name}.switch")
            weights[f"{switch}.noise"] = (noise.uniform_(generator=random) if self.firing else noise).logit_(
                1e-6
            )
            weights[f"{switch}.pressure"] = torch.tensor(
                self.options["strength"] / noise.numel() / len(self.gates)
            )
            weights[f"{switch}.firing"] = self.firing.get(name, noise.new_zeros(len(gates)))
        budget.spend(len(inputs) * self.schedule.macs.total())
        step.train(
            self.schedule, weights, inputs, partial(self.loss_gradient, targets=targets), update, momentum
        )

    def task_logit_head(self, task: int) -> Weights:
        if "router.bias" not in self.method_state or not self.task:
            return {}
        bias = self.method_state["router.bias"]
        matrix = self.method_state["router.weight"].chunk(len(bias), dim=1)[task] / self.costs.layers[-1].gain
        return {"head.weight": matrix, "head.bias": bias / len(bias)}

    def _learn_to_route(self, budget: MacBudget) -> None:
        """Trains the task classifier, a logistic regression on stored examples' features from all tasks."""
        tasks, load, width = self.task + 1, passes.stored(self, budget), self.weights["head.weight"].shape[1]
        slots = by_class(
            self.memory, self.options["candidates"] * bool(len(self.memory)), self.replay_generator
        )
        features, matrix = torch.empty(len(slots), tasks * width), torch.zeros(tasks, tasks * width)
        self.method_state |= {"router.weight": matrix, "router.bias": (bias := torch.zeros(tasks))}
        if tasks == 1 or not slots:
            return
        for task, columns in enumerate(features.chunk(tasks, dim=1)):
            schedule = prediction_schedule(self.costs.method.network(task)[:-1])
            columns.copy_(passes.inferred(self, schedule, self.weights_of(task), slots, load, budget))
        mean = features.mean(dim=0)
        scale = float(torch.linalg.vector_norm(features.sub_(mean))) / len(slots) ** 0.5 + 1e-9
        owners = [bisect_right(self.task_starts, label) - 1 for label in passes.labels_of(self, slots)]
        _regress(features.div_(scale), Targets(owners, len(slots), tasks), matrix, bias, budget)
        budget.spend(matrix.numel())
        bias.addmv_(matrix.div_(scale), mean, alpha=-1)


def _regress(features: Tensor, targets: Targets, matrix: Tensor, bias: Tensor, budget: MacBudget) -> None:
    velocity = torch.zeros_like(matrix)
    for _ in range(ROUTER_STEPS):
        budget.spend(2 * len(features) * matrix.numel())
        gradient = softmax_gradient(torch.addmm(bias, features, matrix.T), targets)
        matrix.sub_(velocity.addmm_(gradient.T, features, beta=ROUTER_MOMENTUM), alpha=ROUTER_RATE)
        bias.sub_(gradient.sum(dim=0))


class GatingCosts(GatedCosts):
    phases = 2

    def network(self, task: int) -> Layers:
        return gated_network(self.layers, task)

    def model_bytes(self, tasks: int) -> dict[str, int]:
        routing = FLOAT_BYTES * tasks * (tasks * self.features + 1) * self.recipe.rehearses
        return super().model_bytes(tasks) | {"task classifier": routing}

    def persistent_bytes(self) -> int:
        return super().persistent_bytes() + 4 * FLOAT_BYTES * self.images * sum(self.units())

    def temporary_bytes(self) -> int:
        tasks, examples = self.recipe.max_tasks, self.options["candidates"]
        values = (examples + 3 * tasks + 3) * (tasks + 1) * self.features + 4 * examples * (tasks + 4)
        return self.inference_bytes(values) * self.recipe.rehearses

    def task_macs(self, size: TaskSize) -> int:
        tasks, forward = size.earlier_tasks + 1, sum(layer.forward_macs for layer in self.network(0))
        each = forward + self.decoding_macs + (2 * ROUTER_STEPS + 1) * tasks * self.features
        return int(self.options["candidates"]) * tasks * each * self.recipe.rehearses


class Gating(IsolationMethod):
    """Gates that choose units for each image. Without a task, it keeps a buffer to learn to find one."""

    name = "gating"
    costs = GatingCosts
    scenarios = ("class", "task")
    why_these_scenarios = OWN_OUTPUTS

    def defaults(self, settings: Settings) -> Settings:
        return {**super().defaults(settings), "strength": 0.1, "select": "balanced", "candidates": 200}

    def traits(self, settings: Settings) -> Traits:
        return replace(
            super().traits(settings), exact_plan=True, keeps_buffer=settings["scenario"] == "class"
        )

    def trainer(self) -> type[Trainer]:
        return GatingTrainer
