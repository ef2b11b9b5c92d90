"""Balanced softmax incremental learning, BSIL (Jodelet et al., 2021): the loss corrects for class shares."""

from torch import Tensor

from edgecl.engines.pytorch.losses import Prior, Targets, softmax_gradient
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.distillation.distill import Distilled, TeacherCosts
from edgecl.methods.method import COMPARES_CLASSES, Method
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class BalancedSoftmax(Distilled):
    def plain_gradient(self, logits: Tensor, targets: Targets) -> Tensor:
        assert targets.imbalance.prior is not None
        return softmax_gradient(logits.add_(targets.imbalance.prior.clamp(min=Prior.FLOOR).log_()), targets)


class BsilTrainer(Trainer):
    LOSS = BalancedSoftmax


class Bsil(Method):
    """Balanced softmax for incremental learning, with distillation and replay."""

    name = "bsil"
    costs = TeacherCosts
    scenarios = ("class",)
    why_these_scenarios = COMPARES_CLASSES
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "balanced", "epochs": 2}

    def traits(self, settings: Settings) -> Traits:
        return Traits(work_per_task=True, teacher=True)

    def trainer(self) -> type[Trainer]:
        return BsilTrainer
