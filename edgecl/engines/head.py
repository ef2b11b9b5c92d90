"""What a learner with a backbone asks of its engine. A class is known by its output's number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.backbone import BackbonePlan
from edgecl.data.images import Images
from edgecl.data.labels import Label

Floats = NDArray[np.float32]
Inputs = Images | Floats  # a caller's checked images, or vectors (N, features)
Batch = NDArray[Any]  # images (N, H, W, C), or vectors (N, features)
HeadState = dict[str, Any]  # as `HeadLearner.state` gives it

INPUTS_AT_ONCE = 16


class HeadEngine(Protocol):
    """Runs the backbone, and holds the log and the head. Its caller has checked the input and the limits.

    Every engine gives the same features, log, MAC counts and logits.
    """

    @property
    def name(self) -> str: ...

    @property
    def classes(self) -> int: ...

    def embed(self, batch: Batch) -> Floats:
        """The backbone's features, (N, features)."""

    def learn(self, inputs: Inputs, outputs: Sequence[int], names: Sequence[Label]) -> None:
        """Takes photos in order. `names` has every class, the new ones too. Ctrl-C keeps the first photos."""

    def flush(self) -> None:
        """Solves the exact head, if the MAC budget can pay."""

    def undo(self, images: int) -> list[int]:
        """Forgets the last photos, and gives the classes that go with them."""

    def remove_class(self, output: int) -> None:
        """Forgets a class. Those after it move down by one."""

    def logits(self, features: Floats) -> Floats:
        """The head's logits, (N, classes), for features from `embed`."""

    def known(self, features: Floats) -> NDArray[np.bool_]:
        """Whether each of the features is like the photos that were taught."""

    def state(self) -> HeadState: ...


OpenHeadEngine = Callable[[BackbonePlan, HeadState], HeadEngine]


def batches(inputs: Inputs) -> Iterator[Batch]:
    """Yields a few inputs at a time, so that memory does not grow with a call."""
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        rows = range(len(inputs))[start : start + INPUTS_AT_ONCE]
        yield inputs.take(rows) if isinstance(inputs, Images) else inputs[rows]
