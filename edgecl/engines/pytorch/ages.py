"""The steady step: how the loss and the averaged weights treat a class that is new, or has few examples."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.buffer.memory import Memory
from edgecl.engines.pytorch.losses import Targets
from edgecl.engines.pytorch.updates import Average

Values = NDArray[np.float32]  # one for each class

YOUNG_IMAGES = 400  # a new class is favoured less and less, until it has this age
MATURE_IMAGES = 1000  # it is favoured in full if the learner had trained on this many before it came
SETTLED_IMAGES = 3000  # once every class has this age, a near-copy has nothing left to teach
FEW_EXAMPLES = 10  # with fewer, a class may be a slip of the user's
BOOST = 4  # of the gradient that tells a new class from the others
FAVOUR = 1  # a new class is taken to be this much more likely than an old one
KEPT_IMAGES = 500  # a new class shrinks the average's window to what it was at this age


class Ages:
    """Each class's age: the images trained on, of any class, since its first one came."""

    def __init__(self, outputs: int) -> None:
        self.ages = np.zeros(outputs, np.float32)

    def add_output(self) -> None:
        self.ages = np.append(self.ages, np.float32(0))

    def grow(self, classes: int, images: int) -> None:
        self.ages[:classes] += images

    def settled(self, classes: int) -> bool:
        return bool(self.ages[:classes].min() >= SETTLED_IMAGES)

    def gradient(
        self, logits: Tensor, targets: Targets, memory: Memory, loss: Callable[[Tensor, Targets], Tensor]
    ) -> Tensor:
        """The gradient of `loss` after logit adjustment, (N, outputs) -> (N, outputs).

        The prior is this batch's own. A running one lags behind a class that has just come, and the network
        then makes up the difference by answering that class for everything.
        """
        classes, youth = targets.classes, self._youth(targets.classes)
        if targets.imbalance.prior is not None:
            prior = targets.imbalance.prior.numpy()[:classes].clip(min=1e-8)
        elif len(memory):
            prior = np.bincount(targets.labels[: targets.new], minlength=classes).astype(np.float32)
            prior += max(len(logits) - targets.new, 1) / classes
        else:
            prior = np.ones(classes, np.float32)
        wanted = evidence(memory, classes) * (1 + FAVOUR * youth)
        logits[:, :classes].add_(torch.from_numpy(np.log(prior / wanted)))
        gradient = loss(logits, targets)
        if youth.any():
            # Only the part that differs between the images. The mean would overshoot, as features are positive.
            boosts, own = BOOST * youth / max(youth.sum(), 1), gradient.numpy()[:, :classes]
            means = own.mean(axis=0)
            own *= 1 + boosts
            own -= boosts * means
        return gradient

    def _youth(self, classes: int) -> Values:
        """From 1, for a class that has just joined a trained learner, to 0."""
        ages = self.ages[:classes]
        youth: Values = np.maximum(1 - ages / YOUNG_IMAGES, 0) * np.minimum((ages.max() - ages) / MATURE_IMAGES, 1)
        return youth

    def windows(self, memory: Memory, classes: int) -> tuple[float, Values]:
        """The longest windows to average over, in images: for the network, and for each class's own output.

        A new class has no past to average, so its output follows at once. The rest keeps a window that is
        long enough to hide the noise of single steps, and all of it until the class has a few examples.
        """
        ages = self.ages[:classes]
        kept = np.minimum(ages.max() - ages, KEPT_IMAGES / evidence(memory, classes) ** 2)
        return Average.GROWTH * float((ages + kept).min()), Average.GROWTH * ages

    def state_dict(self) -> dict[str, Any]:
        return {"ages": self.ages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ages = np.array(state["ages"], np.float32).reshape(self.ages.shape)


def evidence(memory: Memory, classes: int) -> Values:
    """From near 0 for a class without examples, to 1 for one with a few, or with as many as any class."""
    sizes = np.array([min(memory.class_size(label), FEW_EXAMPLES) + 1 for label in range(classes)], np.float32)
    shares: Values = sizes / sizes.max()
    return shares
