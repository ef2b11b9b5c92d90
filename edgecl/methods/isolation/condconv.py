"""Conditionally parameterised convolutions (CondConv): each task adds an expert to each layer.

A router mixes the experts so far for each image. Without a task, the largest logit of any wins.
"""

from dataclasses import replace
from functools import lru_cache

from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.methods.isolation.branches import Branches, matrices, of_task
from edgecl.methods.isolation.isolated import IsolatedTrainer, IsolationMethod
from edgecl.methods.isolation.pnn import PnnCosts
from edgecl.methods.method import OWN_OUTPUTS
from edgecl.models.layers import Layers
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


@lru_cache(maxsize=64)
def with_experts(layers: Layers, task: int) -> Layers:
    """A task's network, in which each matrix is a sum of the experts so far, weighted by routers."""
    net = Branches(layers)
    for layer in layers:
        if layer not in matrices(layers):
            net.copy(layer)
            continue
        name, terms = of_task(task, layer.name), []
        summary = net.summary(name, layer)
        for expert in range(task + 1):
            net.copy(layer, "" if expert == task else of_task(expert, layer.name), frozen=expert < task)
            output = net.last
            net.add(f"{name}.router{expert}", "dense", 1, source=summary)
            net.join(f"{name}.routed{expert}", "scale", output, net.last)
            terms.append(net.last)
        net.stand_ins[layer.name] = net.add_up(name, terms)
    return net.finished()


class CondConvTrainer(IsolatedTrainer):
    shares_matrices = False

    def learn_task(self, task: Task) -> None:
        for layer in matrices(self.costs.layers) if self.task else ():
            for name in layer.trained:
                self.weights[name].fill_(0)
        task.train()


class CondConvCosts(PnnCosts):
    def network(self, task: int) -> Layers:
        return with_experts(self.layers, task)


class CondConv(IsolationMethod):
    """A new expert in each layer for each task."""

    name = "condconv"
    costs = CondConvCosts
    scenarios = ("class", "task")
    why_these_scenarios = OWN_OUTPUTS
    builds_networks = True

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), exact_plan=True)

    def trainer(self) -> type[Trainer]:
        return CondConvTrainer
