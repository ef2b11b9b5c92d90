"""Losses, as the gradient that they send back from the logits."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from edgecl.recipe.fields import Recipe


@dataclass(frozen=True)
class Imbalance:
    """The class imbalance of a batch, between old and new classes, for the losses that have a teacher."""

    old: Sequence[int] = ()
    old_share: float = 0  # the old classes over those and the new images' classes
    prior: Tensor | None = None  # (outputs,), where a whole task is known


@dataclass(frozen=True)
class Targets:
    """What a step's loss compares the logits with."""

    labels: list[int]  # of the new images, then of the replayed ones
    new: int
    classes: int  # seen so far; the outputs after these are masked
    task_starts: Sequence[int] = ()  # if given, an image competes only among its own task's outputs
    imbalance: Imbalance = Imbalance()
    teacher: Tensor | None = None  # its logits (N, outputs)


class Correction(Protocol):
    """A change to the logits (N, outputs), made in place before the softmax and only in training."""

    def apply(self, logits: Tensor, targets: Targets) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Prior:
    """Logit adjustment: adds the log of each class's share of recent batches.

    The loss then explains the flood of new classes by the prior, and not by a bias in the network.
    """

    MEMORY = 0.95
    FLOOR = 1e-8

    def __init__(self, outputs: int) -> None:
        self.shares = torch.zeros(outputs, dtype=torch.float32)

    def apply(self, logits: Tensor, targets: Targets) -> None:
        logits.add_(self.follow(targets.labels, logits.shape[1]).clamp(min=self.FLOOR).log_())

    def follow(self, labels: list[int], outputs: int) -> Tensor:
        """Takes one more batch into the running shares (outputs,), and returns them."""
        if missing := outputs - len(self.shares):
            self.shares = torch.cat([self.shares, self.shares.new_zeros(missing)])
        each = self.shares.new_full((len(labels),), (1 - self.MEMORY) / len(labels))
        return self.shares.mul_(self.MEMORY).index_add_(0, torch.tensor(labels), each)

    def state_dict(self) -> dict[str, Any]:
        return {"shares": self.shares.numpy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.shares = torch.tensor(state["shares"])


class Ace:
    """Asymmetric cross-entropy (Caccia et al. 2022): new images compete only among their own classes."""

    def apply(self, logits: Tensor, targets: Targets) -> None:
        mask = torch.full_like(logits[0], -torch.inf)
        mask[targets.labels[: targets.new]] = 0
        logits[: targets.new].add_(mask)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def competing(logits: Tensor, targets: Targets) -> Tensor:
    """Sets the logits of the outputs that an image does not compete with to minus infinity, in place."""
    logits[:, targets.classes :].fill_(-torch.inf)
    edges = (*targets.task_starts, targets.classes)
    for row, label in enumerate(targets.labels if targets.task_starts else ()):
        task = bisect_right(edges, label)
        logits[row, : edges[task - 1]].fill_(-torch.inf)
        logits[row, edges[task] :].fill_(-torch.inf)
    return logits


def softmax_gradient(logits: Tensor, targets: Targets) -> Tensor:
    """The gradient of the mean cross-entropy, (N, outputs) -> (N, outputs). It overwrites `logits`."""
    gradient = competing(logits, targets).softmax(dim=1)
    gradient[torch.arange(len(logits)), torch.tensor(targets.labels)] -= 1
    return gradient.div_(len(logits))


class CrossEntropy:
    """The mean cross-entropy of a step's images, new and replayed, over the classes seen so far."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        self.corrections: list[Correction] = []
        if recipe.prior and not recipe.is_steady:  # a steady trainer has a prior of its own
            self.corrections.append(Prior(outputs))
        if recipe.traits.asymmetric_loss:
            self.corrections.append(Ace())

    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        """The loss's gradient at the logits, (N, outputs) -> (N, outputs). It overwrites `logits`."""
        for correction in self.corrections:
            correction.apply(logits, targets)
        return softmax_gradient(logits, targets)

    def state_dict(self) -> dict[str, Any]:
        return {key: value for part in self.corrections for key, value in part.state_dict().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for correction in self.corrections:
            correction.load_state_dict(state)
