"""Hard attention to the task, HAT (Serra et al., 2018): a task learns a gate for each unit, and opens few."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import StepCosts
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.updates import Sgd
from edgecl.methods.isolation.isolated import IsolationMethod
from edgecl.methods.isolation.units import GatedCosts, GatedTrainer, Units
from edgecl.methods.regularisation.sync import SyncCosts, SyncTrainer, sync_refusals
from edgecl.models.layers import Layers
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits

STEEPEST, LARGEST_EMBEDDING, LARGEST_EXPONENT = 400, 6, 50
LEARNING_SHARE = 0.75  # the rest of the task is learned under the rounded gates


class HatTrainer(SyncTrainer, GatedTrainer):
    """Learns the gates with the weights. With the option `sync`, it has the Sync loss too."""

    embeddings: Units
    of_gates: Units  # this step's gradient
    unused: Units
    steepness: float
    task_budget: MacBudget

    def learn_task(self, task: Task) -> None:
        self.unused = {name: ~used for name, used in self.used_units().items()}
        self.task_budget = task.budget
        random = self.new_random()
        self.embeddings = {
            name: torch.empty(len(own)).normal_(generator=random) for name, own in self.unused.items()
        }
        self.protect()
        task.train(LEARNING_SHARE, before_step=self.anneal)
        # A layer with no open gate would cut the network in two.
        self.gates = {name: (own > 0) | (own == own.max()) for name, own in self.embeddings.items()}
        self.embeddings = {}
        task.train(1 - LEARNING_SHARE)
        self.finish()

    def anneal(self, epochs: float) -> None:
        self.steepness = 1 / STEEPEST + (STEEPEST - 1 / STEEPEST) * (epochs % 1)
        self.gates = {name: (own * self.steepness).sigmoid_() for name, own in self.embeddings.items()}
        share = self.options["strength"] / max(sum(int(own.sum()) for own in self.unused.values()), 1)
        self.of_gates = {name: own * share for name, own in self.unused.items()}

    def update_tensor(self, name: str, gradient: Tensor, sgd: Sgd) -> None:
        if self.embeddings and (matrix := self.gated_names.get(name)):
            weight = self.weights[name]
            if weight.ndim > 1:
                self.task_budget.spend(weight.numel())
                self.of_gates[matrix] += torch.bmm(gradient[:, None], weight[:, :, None]).flatten()
            else:
                self.of_gates[matrix].addcmul_(gradient, weight)
        super().update_tensor(name, gradient, sgd)

    def train_step(
        self, inputs: Example, targets: Targets, update: step.Update, momentum: float, budget: MacBudget
    ) -> None:
        super().train_step(inputs, targets, update, momentum, budget)
        for name, own in self.embeddings.items():
            # The paper's compensation leaves the slope of a gentle sigmoid, at the scale of the steepest.
            slope = own.sigmoid() * own.neg().sigmoid_() * STEEPEST
            slope.masked_fill_((own * self.steepness).abs_() > LARGEST_EXPONENT, 0)
            own.addcmul_(self.of_gates[name], slope, value=-self.recipe.learning_rate)
            own.clamp_(-LARGEST_EMBEDDING, LARGEST_EMBEDDING)


class HatCosts(GatedCosts):
    """The costs of gates on units, and of the Sync loss if it is switched on."""

    phases = 2

    def __init__(self, step: StepCosts) -> None:
        super().__init__(step)
        self.sync = SyncCosts(step)

    def trained_layers(self, task: int) -> Layers:
        return self.sync.trained_layers(task)

    def persistent_bytes(self) -> int:
        return super().persistent_bytes() + self.sync.persistent_bytes() * bool(self.options["sync"])

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        of_gates = sum(layer.forward_macs for layer in self.layers[:-1] if layer.kind == "dense")
        return of_gates + self.sync.step_macs(new, replayed, task)


class Hat(IsolationMethod):
    """A learned gate on each unit for each task."""

    name = "hat"
    costs = HatCosts
    has_sync_loss = True

    def defaults(self, settings: Settings) -> Settings:
        return {**super().defaults(settings), "strength": 0.75}

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), exact_plan=bool(settings["sync"]))

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        yield from sync_refusals(recipe)

    def trainer(self) -> type[Trainer]:
        return HatTrainer
