"""Balanced softmax (Jodelet et al., 2021): the loss knows each class' share of a batch."""

from torch import Tensor

from edgecl.engines.pytorch.losses import Prior, Targets, softmax_gradient
from edgecl.engines.pytorch.teacher_loss import Distilled
from edgecl.engines.pytorch.trainer import Trainer


class BalancedSoftmax(Distilled):
    def plain_gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        assert targets.imbalance.prior is not None
        return softmax_gradient(logits.add_(targets.imbalance.prior.clamp(min=Prior.FLOOR).log_()), targets)


class Bsil(Trainer):
    LOSS = BalancedSoftmax
