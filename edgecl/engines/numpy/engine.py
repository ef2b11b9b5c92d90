"""The default engine of a learner with a backbone. Nothing is trained, so NumPy does without PyTorch."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.backbone import BackbonePlan
from edgecl.data.labels import Label
from edgecl.engines import PYTORCH
from edgecl.engines.head import Batch, Floats, HeadState, Inputs, batches
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.support.interrupts import interrupts_held


class NumpyEngine:
    """A `HeadEngine`, whose calls are described there."""

    name = PYTORCH

    def __init__(self, plan: BackbonePlan, state: HeadState) -> None:
        self._backbone = plan.backbone
        self._head = HeadLearner(plan.head, plan.limits.macs_per_image, state=state)

    @property
    def classes(self) -> int:
        return self._head.classes

    def embed(self, batch: Batch) -> Floats:
        return self._backbone.embed(batch)

    def learn(self, inputs: Inputs, outputs: Sequence[int], names: Sequence[Label]) -> None:
        # All are embedded first, since a user's network may fail on any of them.
        vectors = np.concatenate([self.embed(batch) for batch in batches(inputs)])
        with interrupts_held():
            self._head.learn(vectors, outputs)

    def flush(self) -> None:
        self._head.flush()

    def undo(self, images: int) -> list[int]:
        return self._head.undo(images)

    def remove_class(self, output: int) -> None:
        self._head.remove_class(output)

    def logits(self, features: Floats) -> Floats:
        return self._head.logits(features)

    def known(self, features: Floats) -> NDArray[np.bool_]:
        return self._head.known(features)

    def state(self) -> HeadState:
        return self._head.state()
