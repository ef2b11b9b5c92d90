"""PackNet (Mallya and Lazebnik, 2018): a task trains the free weights, and keeps the largest."""

from torch import Tensor

from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.updates import Sgd
from edgecl.engines.pytorch.weights import Weights
from edgecl.errors import DoesNotFit
from edgecl.methods.isolation.isolated import IsolatedCosts, IsolatedTrainer, IsolationMethod
from edgecl.methods.isolation.masks import give, largest, owners

LEARNING_SHARE = 2 / 3  # the rest of the task makes up for the pruning


class PackNetTrainer(IsolatedTrainer):
    free: Weights  # while a task is learned: the weights that it may update

    def owners(self, name: str) -> Tensor:
        return owners(self.method_state, name, self.weights[name].shape)

    def learn_task(self, task: Task) -> None:
        self.free = {name: self.owners(name) == 0 for name in self.shared}
        if not any(free.any() for free in self.free.values()):
            raise DoesNotFit(
                "earlier tasks own every weight; start again with a lower claim, or a wider network"
            )
        task.train(LEARNING_SHARE)
        self.prune(self.options["claim"])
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


class PackNetCosts(IsolatedCosts):
    phases, FLOATS, MASKS, TEMPORARIES = 2, 1, 1, 1

    def mask_bytes(self, tasks: int) -> int:
        return self.bit_a_weight() * tasks.bit_length()


class PackNet(IsolationMethod):
    """Training and pruning, so that each task owns some of the weights."""

    name = "packnet"
    costs = PackNetCosts

    def trainer(self) -> type[Trainer]:
        return PackNetTrainer
