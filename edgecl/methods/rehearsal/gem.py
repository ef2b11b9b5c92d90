"""Gradient episodic memory, GEM (Lopez-Paz and Ranzato, 2017): as A-GEM, for each earlier task."""

from bisect import bisect_right

from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.method import OWN_OUTPUTS, Method
from edgecl.methods.rehearsal.agem import AveragedGemCosts, AveragedGemTrainer
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class GemTrainer(AveragedGemTrainer):
    def groups(self, targets: Targets) -> list[list[int]]:
        """The replayed rows, grouped by earlier task. A class that returns stays with its first task."""
        tasks: dict[int, list[int]] = {}
        for row in range(targets.new, len(targets.labels)):
            tasks.setdefault(bisect_right(self.task_starts, targets.labels[row]), []).append(row)
        return [*tasks.values()]


class GemCosts(AveragedGemCosts):
    def constraints(self, task: int) -> int:
        return min(task, self.images)


class Gem(Method):
    """Gradient projection with a constraint for each earlier task."""

    name = "gem"
    costs = GemCosts
    scenarios = ("class", "task")
    why_these_scenarios = OWN_OUTPUTS
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "balanced", "epochs": 1, "strength": 0.5}

    def traits(self, settings: Settings) -> Traits:
        return Traits(work_per_task=True, grows_with_tasks=True)

    def trainer(self) -> type[Trainer]:
        return GemTrainer
