"""Learning without forgetting (Li and Hoiem, 2016): on the new images, the old outputs stay as they were."""

import torch
from torch import Tensor

from edgecl.engines.pytorch.losses import Targets, softmax_gradient
from edgecl.engines.pytorch.teacher_loss import TEMPERATURE, Distilled
from edgecl.engines.pytorch.trainer import Trainer


class Unchanged(Distilled):
    def gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        """The task's classes compete alone, or the old ones, with no images, would be pushed down."""
        assert targets.imbalance.prior is not None
        asked = None if targets.teacher is None else self.asked(logits, targets.teacher, targets)
        gradient = softmax_gradient(logits.masked_fill_(targets.imbalance.prior == 0, -torch.inf), targets)
        if asked is not None:
            gradient[:, : asked.shape[1]].add_(asked, alpha=self.strength / TEMPERATURE**2 / len(logits))
        return gradient


class Lwf(Trainer):
    LOSS = Unchanged
