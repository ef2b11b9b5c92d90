"""Freezing: after the first task, only the last layer learns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from edgecl.budget.method_costs import PlainCosts
from edgecl.budget.operations import Schedule
from edgecl.budget.plans import StepPlan
from edgecl.budget.schedule import training_schedule
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.baselines.replay import Replay
from edgecl.models.layers import Layers, head_alone
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits


@lru_cache(maxsize=8)
def head_training(layers: Layers) -> Schedule:
    """The schedule of a step that updates only the last layer."""
    return training_schedule(head_alone(layers), StepPlan())


class FreezeTrainer(Trainer):
    @property
    def schedule(self) -> Schedule:
        return head_training(self.costs.layers) if len(self.task_starts) > 1 else super().schedule


class FreezeCosts(PlainCosts):
    def other_schedules(self) -> list[Schedule]:
        return [head_training(self.layers)]


class Freeze(Replay):
    """Fine-tuning of the whole network on the first task, and of its last layer on the others."""

    name = "freeze"
    costs = FreezeCosts

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), keeps_buffer=False, needs_tasks=True, runs_in_c=False)

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.frozen:
            yield "method freeze needs the whole network, so frozen must be 0"

    def trainer(self) -> type[Trainer]:
        return FreezeTrainer
