"""A read-only view of a learner, for reports, exports and commands."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.cost import Costs
from edgecl.budget.limits import Limits
from edgecl.budget.plans import StepPlan
from edgecl.budget.precheck import Precheck
from edgecl.buffer.memory import Memory
from edgecl.data.images import Images
from edgecl.data.labels import Label
from edgecl.data.preprocessing import make_test_image, make_test_png, preprocessing
from edgecl.engines import C
from edgecl.engines.base import Counters, Engine
from edgecl.errors import DIVERGED, InputError, checked_integer
from edgecl.recipe.fields import Recipe, Shape
from edgecl.support.state import State, encode_state


@dataclass(frozen=True)
class View:
    """A learner as it is now. After the learner has changed, ask it for a new view."""

    engine: Engine
    stored_plan: StepPlan  # the state file's; the C engine may run another, and leaves this one as it was
    limits: Limits
    seed: int
    classes: list[Label]
    used_labels: list[int]  # the numbers by which firmware knows the first classes, if it has learned in C

    @property
    def costs(self) -> Costs:
        return self.engine.costs

    @property
    def recipe(self) -> Recipe:
        return self.costs.recipe

    @property
    def input_shape(self) -> Shape:
        return self.costs.layers[0].input_shape

    @property
    def memory(self) -> Memory:
        return self.engine.memory

    @property
    def counters(self) -> Counters:
        return self.engine.counters()

    @property
    def task_starts(self) -> list[int]:
        return self.engine.task_starts

    @property
    def precheck(self) -> Precheck:
        """The checks on a stream. Those on a task need the counters too: see `task_precheck`."""
        return Precheck(self.costs, self.limits, self.classes, in_c=self.engine.name == C)

    @property
    def task_precheck(self) -> Precheck:
        now, tasks = self.counters, len(self.task_starts)
        return replace(
            self.precheck, images=now.images_trained, stored=now.examples, balance=now.balance, tasks=tasks
        )

    def classes_of(self, task: int | None) -> list[Label]:
        """The classes of one task, or all."""
        if task is None:
            return list(self.classes)
        return self.classes[slice(*[*self.task_starts, len(self.classes)][task : task + 2])]

    def chosen_task(self, task: int | None) -> int | None:
        """Checks a caller's task. It is for the task scenario, and for tasks with networks of their own."""
        starts, recipe = self.task_starts, self.recipe
        if not starts or not (
            recipe.scenario == "task" or (recipe.traits.task_networks and task is not None)
        ):
            if task is not None and self.classes:
                raise InputError(
                    "task is for the task scenario; this learner answers among all of its classes"
                )
            return None
        if task is None and len(starts) > 1:
            raise InputError(f"in the task scenario, say which task: 0 to {len(starts) - 1}")
        return checked_integer("task", 0 if task is None else task, 0, len(starts) - 1)

    def logits(self, images: Any, task: int | None = None) -> Iterator[NDArray[np.float32]]:
        """Yields the logits of a few images at a time, as (images, the classes of one task or of all)."""
        checked, at_once = Images(images, self.input_shape), self.costs.prediction_batch
        if not self.classes:
            raise InputError("the learner has seen no images yet, so it knows no labels")
        for done in range(0, len(checked), at_once):
            logits = self.engine.logits(checked.take(range(len(checked))[done : done + at_once]), task)
            if not np.isfinite(logits).all():
                raise InputError(DIVERGED)
            yield logits

    def answers(self, images: Any, task: int | None) -> Iterator[tuple[Label, float]]:
        """Yields each image's predicted label and its softmax probability."""
        classes = self.classes_of(task := self.chosen_task(task))
        for logits in self.logits(images, task):
            for row in logits:
                yield classes[row.argmax()], float(1 / np.exp(row - row.max()).sum())

    def test_logits(self, task: int | None = None) -> NDArray[np.float32]:
        """The logits of the test image, with which a device can prove that it computes the same."""
        if not self.classes:
            return np.empty(0, np.float32)
        return np.array(next(self.logits(make_test_image(self.input_shape)[None], task))[0])

    def check_finite(self) -> None:
        if not self.engine.is_finite():
            raise InputError(DIVERGED)

    def state(self) -> State:
        """The learner's whole state. Its arrays may be the engine's own, and must not be written."""
        state = self.engine.state()
        state |= {
            "recipe": self.recipe.as_dict(),
            "plan": asdict(self.stored_plan),
            "limits": self.limits.arguments(),
        }
        state["learner"] |= {
            "input_shape": self.input_shape,
            "outputs": self.costs.outputs,
            "seed": self.seed,
            "classes": list(self.classes),
        }
        if self.used_labels:
            state["learner"]["device_labels"] = self.used_labels
        return state

    def encoded(self) -> bytes:
        """The bytes of the `.ecl` file."""
        self.check_finite()  # a diverged learner must not replace the last good file
        photo = np.frombuffer(make_test_png(self.input_shape), np.uint8)
        photos = preprocessing(self.input_shape) | {"test_photo": photo, "test_logits": self.test_logits()}
        return encode_state(self.state() | {"photos": photos})
