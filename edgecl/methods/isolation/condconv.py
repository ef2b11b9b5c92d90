"""CondConv: each task adds an expert to each layer, and a router that mixes those so far for each image.

Without a task, the largest logit of any wins. models/branches.py has the layers.
"""

from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.methods.isolation.branches import matrices
from edgecl.methods.isolation.isolated import Isolated


class CondConv(Isolated):
    shares_matrices = False

    def learn_task(self, task: OfflineTask) -> None:
        for layer in matrices(self.costs.layers) if self.task else ():
            for name in layer.trained:
                self.weights[name].fill_(0)
        task.train()
