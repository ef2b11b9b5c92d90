"""Losses, as the gradient that they send back from the logits."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from edgecl.recipe import Recipe


@dataclass(frozen=True)
class Targets:
    labels: list[int]  # of the new images, then of the replayed ones
    new: int
    classes: int  # seen so far; the outputs after these are masked


class Correction(Protocol):
    """A change to the logits (N, outputs), made in place before the softmax and only in training."""

    def apply(self, logits: Tensor, targets: Targets) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Prior:
    """Adds the log of each class's share of recent batches.

    The loss then explains the flood of new classes by the prior, and not by a bias in the network.
    """

    MEMORY = 0.95
    FLOOR = 1e-8

    def __init__(self, outputs: int) -> None:
        self.shares = torch.zeros(outputs, dtype=torch.float32)

    def apply(self, logits: Tensor, targets: Targets) -> None:
        if missing := logits.shape[1] - len(self.shares):
            self.shares = torch.cat([self.shares, self.shares.new_zeros(missing)])
        labels = torch.tensor(targets.labels)
        each = self.shares.new_full(labels.shape, (1 - self.MEMORY) / len(labels))
        self.shares.mul_(self.MEMORY).index_add_(0, labels, each)
        logits.add_(self.shares.clamp(min=self.FLOOR).log_())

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


class CrossEntropy:
    """The mean over all images of a step, new and replayed, on the classes seen so far."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        self.corrections: list[Correction] = []
        if recipe.prior:
            self.corrections.append(Prior(outputs))
        if recipe.method == "ace":
            self.corrections.append(Ace())

    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        """(N, outputs) -> (N, outputs). It overwrites `logits`."""
        logits[:, targets.classes :].fill_(-torch.inf)
        for correction in self.corrections:
            correction.apply(logits, targets)
        gradient = logits.softmax(dim=1)
        gradient[torch.arange(len(logits)), torch.tensor(targets.labels)] -= 1
        return gradient.div_(len(logits))

    def state_dict(self) -> dict[str, Any]:
        return {key: value for part in self.corrections for key, value in part.state_dict().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for correction in self.corrections:
            correction.load_state_dict(state)
