"""Progressive neural networks (Rusu et al., 2016): a new column for each task, which reads the frozen ones.

models/branches.py has the layers.
"""

from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.engines.pytorch.weights import initialise
from edgecl.methods.isolation.isolated import Isolated


class Pnn(Isolated):
    shares_matrices = False

    def learn_task(self, task: OfflineTask) -> None:
        initialise(self.weights, self.costs.layers[:-1], self.new_seed())
        task.train()
