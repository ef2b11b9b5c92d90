"""Synaptic intelligence, SI (Zenke et al., 2017): a weight matters as far as its updates lowered the loss."""

from torch import Tensor

from edgecl.budget.method_costs import MethodCosts
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.trainer import Task, Trainer
from edgecl.engines.pytorch.updates import Calling
from edgecl.engines.pytorch.weights import Weights, zeros_for_trained
from edgecl.methods.method import Method
from edgecl.methods.regularisation.anchors import Anchored, pull
from edgecl.models.layers import FLOAT_BYTES
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits

DAMPING = 0.1


class SiTrainer(Anchored):
    fall: Weights  # how much each weight's updates have lowered this task's loss

    def optimizer(self, rate: float) -> step.Update:
        plain = super().optimizer(rate)

        def update(name: str, weight: Tensor, gradient: Tensor) -> None:
            fall = self.fall[name].addcmul_(gradient, weight)
            plain.apply(name, weight, gradient.clone())
            for anchor, importance in self.anchors(name):
                pull(weight, anchor, importance, 2 * rate * self.options["strength"])
            fall.addcmul_(gradient, weight, value=-1)

        return Calling(update)

    def learn_task(self, task: Task) -> None:
        importances, self.fall = self.anchor(0), zeros_for_trained(self.costs.layers)
        super().learn_task(task)
        for name, importance in importances.items():
            ((anchor, _),) = self.anchors(name)
            spread = anchor.sub_(self.weights[name]).pow_(2).add_(DAMPING)
            # A negative importance would reward drifting away.
            importance.addcdiv_(self.fall[name], spread).clamp_(min=0)
        self.anchor(0)
        del self.fall


class SiCosts(MethodCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"importances and anchors": 2 * FLOAT_BYTES * self.parameters * bool(tasks)}

    def persistent_bytes(self) -> int:
        return FLOAT_BYTES * self.parameters + 2 * self.largest_bytes


class Si(Method):
    """A penalty on moving the weights that lowered earlier tasks' loss."""

    name = "si"
    costs = SiCosts
    own_loss = own_update = True

    def defaults(self, settings: Settings) -> Settings:
        return {"epochs": 2, "strength": 10.0}

    def traits(self, settings: Settings) -> Traits:
        return Traits(keeps_buffer=False, work_per_task=True)

    def trainer(self) -> type[Trainer]:
        return SiTrainer
