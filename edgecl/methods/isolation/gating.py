"""Conditional channel gating: a task's gates choose units for each image, and the units
that it used are frozen. Without a task, a classifier over all tasks' features finds it."""

from bisect import bisect_right
from functools import partial

import torch
from torch import Tensor

from edgecl.budget.extras.isolation import ROUTER_STEPS
from edgecl.budget.limits import MacBudget
from edgecl.budget.schedule import prediction_schedule
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes, step
from edgecl.engines.pytorch.losses import Targets, softmax_gradient
from edgecl.engines.pytorch.replay import by_class
from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.engines.pytorch.weights import Weights
from edgecl.methods.isolation.branches import matrices, of_task
from edgecl.methods.isolation.masks import by_row, largest
from edgecl.methods.isolation.units import Gated, Units, leading

OPEN_AT_FIRST, LEAST_FIRING = 2.0, 1e-3
LEARNING_SHARE = 0.7  # the rest of the task is learned with only the units that it keeps, and no noise
ROUTER_RATE, ROUTER_MOMENTUM = 4.0, 0.9


class Gating(Gated):
    firing: Units  # how often each gate has been open of late; empty once the units are chosen

    def learn_task(self, task: OfflineTask) -> None:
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
            self.gates[name] = fired & used[name] | largest(ranks, fired & ~used[name], self.recipe.claim)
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
                self.recipe.strength / noise.numel() / len(self.gates)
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
        """Logistic regression from all tasks' features of some stored examples to their tasks."""
        tasks, load, width = self.task + 1, passes.stored(self, budget), self.weights["head.weight"].shape[1]
        slots = by_class(self.memory, self.recipe.candidates * bool(len(self.memory)), self.replay_generator)
        features, matrix = torch.empty(len(slots), tasks * width), torch.zeros(tasks, tasks * width)
        self.method_state |= {"router.weight": matrix, "router.bias": (bias := torch.zeros(tasks))}
        if tasks == 1 or not slots:
            return
        for task, columns in enumerate(features.chunk(tasks, dim=1)):
            schedule = prediction_schedule(self.costs.network(task)[:-1])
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
