"""Ternary feature masks, TFM (Masana et al., 2021): a task adds units, and reads all that came before."""

from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.methods.isolation.isolated import IsolationMethod
from edgecl.methods.isolation.units import GatedCosts, GatedTrainer, between, leading


class TfmTrainer(GatedTrainer):
    def learn_task(self, task: Task) -> None:
        """Trains a task's units.

        The first task has the share `claim`, and the others split the rest evenly.
        """
        first, later = self.options["claim"], max(self.recipe.max_tasks - 1, 1)
        self.gates = leading(self.costs.layers, first + (1 - first) * self.task / later)
        self.protect()
        for name, active in between(self.costs.layers, self.gates).items():
            self.free[name] &= active
        task.train()
        self.finish()


class Tfm(IsolationMethod):
    """New units for each task, which read all earlier ones."""

    name = "tfm"
    costs = GatedCosts

    def trainer(self) -> type[Trainer]:
        return TfmTrainer
