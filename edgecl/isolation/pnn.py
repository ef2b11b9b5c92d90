"""Progressive neural networks (Rusu et al., 2016): a new column for each task, which reads the frozen ones.

models/branches.py has the layers.
"""

from collections.abc import Iterable

from edgecl.isolation.isolated import HEAD, Isolated
from edgecl.methods.tasks import OfflineTask
from edgecl.models.weights import initialise


class Pnn(Isolated):
    def own_names(self) -> Iterable[str]:
        return self.weights.keys() - {*HEAD}

    def learn_task(self, task: OfflineTask) -> None:
        initialise(self.weights, self.costs.layers[:-1], self.order_generator.below(2**32))
        task.train()
