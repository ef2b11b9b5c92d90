"""A read-only view of a learner, for reports, exports and commands: what both kinds of learner share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.limits import Limits
from edgecl.data.depth import Levels
from edgecl.data.labels import Label
from edgecl.data.preprocessing import make_test_image, make_test_png, preprocessing
from edgecl.errors import InputError
from edgecl.support.state import State, encode_state

NO_CLASSES = "the learner has seen no images yet, so it knows no labels"
NO_TASKS = "task is for the task scenario; this learner answers among all of its classes"


@dataclass(frozen=True)
class View(ABC):
    """A learner as it is now. After the learner has changed, ask it for a new view."""

    limits: Limits
    seed: int
    classes: list[Label]
    used_labels: list[int]  # the numbers by which firmware knows the first classes, if it has learned in C
    levels: Levels | None = field(default=None, kw_only=True)  # without them, 16 bits lose their low byte

    @property
    @abstractmethod
    def input_shape(self) -> Any:
        """(channels, height, width), or (features,) for a learner that is given vectors."""

    @property
    @abstractmethod
    def task_starts(self) -> list[int]:
        """The number of classes before each task."""

    @abstractmethod
    def chosen_task(self, task: int | None) -> int | None:
        """Checks a caller's task."""

    @abstractmethod
    def batches(self, images: Any) -> Iterator[NDArray[Any]]:
        """Checks a caller's images, and yields a few at a time."""

    @abstractmethod
    def batch_logits(self, batch: NDArray[Any], task: int | None) -> NDArray[np.float32]: ...

    @abstractmethod
    def check_finite(self) -> None:
        """Raises InputError if the learner has diverged."""

    @abstractmethod
    def state(self) -> State:
        """The learner's whole state. Its arrays may be the engine's own, and must not be written."""

    @property
    def takes_images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def preprocessing(self) -> dict[str, Any]:
        """How a photo becomes its input."""
        return preprocessing(self.input_shape, self.levels)

    def classes_of(self, task: int | None) -> list[Label]:
        """The classes of one task, or all."""
        if task is None:
            return list(self.classes)
        return self.classes[slice(*[*self.task_starts, len(self.classes)][task : task + 2])]

    def logits(self, images: Any, task: int | None = None) -> Iterator[NDArray[np.float32]]:
        """Yields the logits of a few images at a time, as (images, the classes of one task or of all)."""
        if not self.classes:
            next(self.batches(images), None)  # a fault of the images is named first
            raise InputError(NO_CLASSES)
        for batch in self.batches(images):
            yield self.batch_logits(batch, task)

    def answers(self, images: Any, task: int | None) -> Iterator[tuple[Label, float]]:
        """Yields each image's predicted label and its softmax probability."""
        classes = self.classes_of(task := self.chosen_task(task))
        for logits in self.logits(images, task):
            for row in logits:
                yield best_of(row, classes)

    def judged_answers(
        self, images: Any, task: int | None, reject_unknown: bool
    ) -> Iterator[tuple[Label, float, bool]]:
        """Yields `answers`, each with whether the image is like those taught, if that is asked."""
        if reject_unknown:
            raise InputError("rejecting unknown images needs a backbone; without one, set a least confidence")
        return ((label, confidence, True) for label, confidence in self.answers(images, task))

    def test_logits(self, task: int | None = None) -> NDArray[np.float32]:
        """The logits of the test image, with which a device can prove that it computes the same."""
        if not self.classes or not self.takes_images:
            return np.empty(0, np.float32)
        return np.array(next(self.logits(make_test_image(self.input_shape)[None], task))[0])

    def encoded(self) -> bytes:
        """The bytes of the `.ecl` file."""
        self.check_finite()  # a diverged learner must not replace the last good file
        if not self.takes_images:
            return encode_state(self.state())
        photo = np.frombuffer(make_test_png(self.input_shape), np.uint8)
        photos = self.preprocessing | {"test_photo": photo, "test_logits": self.test_logits()}
        return encode_state(self.state() | {"photos": photos})


def best_of(logits: NDArray[np.float32], classes: list[Label]) -> tuple[Label, float]:
    """The class with the highest of one image's logits, and its softmax probability."""
    return classes[logits.argmax()], float(1 / np.exp(logits - logits.max()).sum())
