"""Losses with a teacher: DPNCL (the thesis' Algorithm 4), and the baseline that it is compared with.

Both are (1 - w) * cross-entropy + distill * w * (what the teacher asks), with w the old classes' share. That
weighting is the one behind the thesis' Table 7.1, and not its equation 7.20.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from edgecl.engines.pytorch.losses import CrossEntropy, Prior, Targets, softmax_gradient
from edgecl.recipe.fields import Recipe

TEMPERATURE = 2


class Distilled(CrossEntropy):
    """The teacher asks for its softened softmax over the old classes: T^2 * KD."""

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        super().__init__(recipe, outputs)
        self.strength = recipe.distill

    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        if targets.teacher is None:
            return self.plain_gradient(logits, targets)
        asked = self.asked(logits, targets.teacher, targets)
        return _weighed(self.plain_gradient(logits, targets), asked, targets, self.strength)

    def plain_gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        return super().gradient(logits, targets)

    def asked(self, logits: Tensor, teacher: Tensor, targets: Targets) -> Tensor:
        """The gradient for each image, (N, old classes)."""
        ours, theirs = (_of_old(each, targets).div_(TEMPERATURE) for each in (logits, teacher))
        return ours.softmax(dim=1).sub_(theirs.softmax(dim=1)).mul_(TEMPERATURE)


class Dirichlet:
    """A class's concentration is its prior times the sigmoid of its logit (equation 7.16).

    The teacher asks for T^2 * KD, and for the mean of (precision * the difference of the sigmoids)^2. With
    no task to give the prior, it is the classes' shares of recent batches.
    """

    def __init__(self, recipe: Recipe, outputs: int) -> None:
        self.recent, self.strength = Prior(outputs), recipe.distill

    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        """(N, outputs) -> (N, outputs). It overwrites `logits`."""
        shares = targets.imbalance.prior
        shares = self.recent.follow(targets.labels, logits.shape[1]) if shares is None else shares
        log_prior = shares.clamp(min=Prior.FLOOR).log_()
        asked = None if targets.teacher is None else self._asked(logits, targets.teacher, log_prior, targets)
        gradient = softmax_gradient(logsigmoid(logits).add_(log_prior), targets).mul_(
            logits.neg_().sigmoid_()
        )
        return gradient if asked is None else _weighed(gradient, asked, targets, self.strength)

    def _asked(self, logits: Tensor, teacher: Tensor, log_prior: Tensor, targets: Targets) -> Tensor:
        """The gradient for each image, (N, old classes)."""
        ours, theirs, log_prior = (_of_old(each, targets) for each in (logits, teacher, log_prior))

        def softened(values: Tensor) -> Tensor:
            return logsigmoid(values / TEMPERATURE).add_(log_prior).softmax(dim=1)

        asked = softened(ours).sub_(softened(theirs))
        asked.mul_((ours / -TEMPERATURE).sigmoid_()).mul_(TEMPERATURE)
        ours, precision = ours.sigmoid_(), targets.imbalance.precision
        squared = theirs.sigmoid_().neg_().add_(ours).mul_(precision * precision * 2 / ours.shape[1])
        return asked.add_(squared.mul_(ours).mul_(ours.neg_().add_(1)))

    def state_dict(self) -> dict[str, Any]:
        return self.recent.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent.load_state_dict(state)


def _of_old(values: Tensor, targets: Targets) -> Tensor:
    """A copy of the old classes' columns."""
    return values.index_select(-1, torch.tensor(targets.imbalance.old))


def _weighed(own: Tensor, asked: Tensor, targets: Targets, strength: float) -> Tensor:
    share, old = targets.imbalance.old_share, torch.tensor(targets.imbalance.old)
    return own.mul_(1 - share).index_add_(1, old, asked, alpha=strength * share / len(own))


LOSSES: dict[str, type[Distilled] | type[Dirichlet]] = {"distill": Distilled, "dpncl": Dirichlet}
