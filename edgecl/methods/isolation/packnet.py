"""PackNet (Mallya and Lazebnik, 2018): a task trains the free weights, and keeps the largest."""

from torch import Tensor

from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.engines.pytorch.updates import Sgd
from edgecl.engines.pytorch.weights import Weights
from edgecl.errors import DoesNotFit
from edgecl.methods.isolation.isolated import Isolated
from edgecl.methods.isolation.masks import give, largest, owners

LEARNING_SHARE = 2 / 3  # the rest of the task makes up for the pruning


class PackNet(Isolated):
    free: Weights  # while a task is learned: the weights that it may move

    def owners(self, name: str) -> Tensor:
        return owners(self.method_state, name, self.weights[name].shape)

    def learn_task(self, task: OfflineTask) -> None:
        self.free = {name: self.owners(name) == 0 for name in self.shared}
        if not any(free.any() for free in self.free.values()):
            raise DoesNotFit(
                "earlier tasks own every weight; start again with a lower claim, or a wider network"
            )
        task.train(LEARNING_SHARE)
        self.prune(self.recipe.claim)
        task.train(1 - LEARNING_SHARE)
        self.take()

    def prune(self, share: float) -> None:
        for name, free in self.free.items():
            self.free[name] = largest(self.weights[name], free, share)
            self.weights[name].masked_fill_(free & ~self.free[name], 0)

    def take(self) -> None:
        for name, own in self.free.items():
            give(self.method_state, name, own, self.task + 1)
        del self.free

    def update_tensor(self, name: str, gradient: Tensor, sgd: Sgd) -> None:
        sgd.apply(name, self.weights[name], gradient, self.free.get(name))

    def seen_by(self, task: int, name: str) -> Tensor:
        numbers = self.owners(name)
        return (numbers > 0) & (numbers <= task + 1)

    def weights_of(self, task: int) -> Weights:
        return super().weights_of(task) | {
            name: self.weights[name] * self.seen_by(task, name) for name in self.shared
        }
