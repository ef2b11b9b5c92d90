"""Ternary feature masks (Masana et al., 2021): a task adds units, and reads all that came before."""

from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.methods.isolation.units import Gated, between, leading


class Tfm(Gated):
    def learn_task(self, task: OfflineTask) -> None:
        """The first task has the share `claim` of the units, and the others share the rest evenly."""
        first, later = self.recipe.claim, max(self.recipe.max_tasks - 1, 1)
        self.gates = leading(self.costs.layers, first + (1 - first) * self.task / later)
        self.protect()
        for name, active in between(self.costs.layers, self.gates).items():
            self.free[name] &= active
        task.train()
        self.finish()
