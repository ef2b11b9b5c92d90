"""Synaptic intelligence (Zenke et al., 2017): a weight matters as much as its moves have lowered the loss."""

from torch import Tensor

from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.tasks import OfflineTask
from edgecl.engines.pytorch.updates import Calling
from edgecl.engines.pytorch.weights import Weights, zeros_for_trained
from edgecl.methods.regularisation.anchors import Anchored, pull

DAMPING = 0.1


class Si(Anchored):
    fall: Weights  # of this task's loss, by each weight's moves

    def optimizer(self, rate: float) -> step.Update:
        plain = super().optimizer(rate)

        def update(name: str, weight: Tensor, gradient: Tensor) -> None:
            fall = self.fall[name].addcmul_(gradient, weight)
            plain.apply(name, weight, gradient.clone())
            for anchor, importance in self.anchors(name):
                pull(weight, anchor, importance, 2 * rate * self.recipe.strength)
            fall.addcmul_(gradient, weight, value=-1)

        return Calling(update)

    def learn_task(self, task: OfflineTask) -> None:
        importances, self.fall = self.anchor(0), zeros_for_trained(self.costs.layers)
        super().learn_task(task)
        for name, importance in importances.items():
            ((anchor, _),) = self.anchors(name)
            spread = anchor.sub_(self.weights[name]).pow_(2).add_(DAMPING)
            # A negative importance would reward drifting away.
            importance.addcdiv_(self.fall[name], spread).clamp_(min=0)
        self.anchor(0)
        del self.fall
