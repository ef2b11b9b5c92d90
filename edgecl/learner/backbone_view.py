"""A read-only view of a learner with a backbone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.usage import Usage
from edgecl.buffer.embeddings import record_type
from edgecl.data.images import Images
from edgecl.data.labels import Label
from edgecl.data.vectors import checked_vectors
from edgecl.engines.base import Counters
from edgecl.engines.head import Batch, Floats, HeadEngine, HeadState, Inputs, batches
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.errors import InputError
from edgecl.learner.view import NO_CLASSES, NO_TASKS, View, best_of
from edgecl.recipe.backbone import BackboneRecipe
from edgecl.support.state import State


@dataclass(frozen=True)
class BasePhase:
    """What was learned before the limit on MACs began to count."""

    images: int = 0
    macs: int = 0


@dataclass(frozen=True)
class BackboneView(View):
    engine: HeadEngine
    plan: BackbonePlan
    base: BasePhase

    threads = 1
    needs_tasks = ""

    @property
    def recipe(self) -> BackboneRecipe:
        return self.plan.recipe

    @property
    def input_shape(self) -> Any:
        return self.plan.backbone.input_shape

    @property
    def max_classes(self) -> int:
        return self.plan.head.max_classes

    @property
    def task_starts(self) -> list[int]:
        return []

    @cached_property
    def head_state(self) -> HeadState:
        return self.engine.state()

    @property
    def counters(self) -> Counters:
        now = self.head_state
        return Counters(
            now["images"] - self.base.images, now["images"], 0, len(now["records"]), now["balance"]
        )

    @property
    def class_sizes(self) -> list[int]:
        """The stored photos of each class."""
        outputs = self.head_state["records"].view(record_type(self.plan.head.features))["output"]
        return [*map(int, np.bincount(outputs.ravel()))]

    @property
    def repeated_photos(self) -> int:
        """The stored photos whose features equal an earlier one's, under any class."""
        records = self.head_state["records"].view(record_type(self.plan.head.features)).ravel()
        return len(records) - len(np.unique(records["codes"], axis=0))

    @property
    def buffer_peak(self) -> tuple[int, int]:
        """The most bytes, and the most photos, that the buffer has held."""
        photos = self.head_state["peak_examples"]
        return photos * self.plan.head.record_bytes, photos

    @property
    def macs_per_image(self) -> int:
        return self.plan.head.least_macs

    @property
    def pass_macs(self) -> int:
        """The MACs of one forward and backward pass over one image, if the whole model were trained."""
        return 3 * (self.plan.backbone.macs + self.plan.head.features * self.max_classes)

    def usage(self) -> Usage:
        records = self.head_state["records"]
        return Usage(
            ram_bytes=self.plan.ram_bytes,
            buffer_bits=8 * records.nbytes,
            buffer_examples=len(records),
            model_bits=8 * self.plan.model_bytes,
            macs_total=self.head_state["spent"] - self.base.macs,
            base_macs=self.base.macs,
        )

    def head(self) -> HeadLearner:
        """A copy of the head in NumPy, whichever engine holds it."""
        return HeadLearner(self.plan.head, self.limits.macs_per_image, state=self.head_state)

    def chosen_task(self, task: int | None) -> None:
        if task is not None:
            raise InputError(NO_TASKS)

    def inputs(self, images: Any) -> Inputs:
        """Checks a caller's images, or vectors."""
        shape = self.input_shape
        return Images(images, shape, self.levels) if self.takes_images else checked_vectors(images, shape[0])

    def batches(self, images: Any) -> Iterator[Batch]:
        return batches(self.inputs(images))

    def batch_logits(self, batch: Batch, task: int | None) -> Floats:
        return self.engine.logits(self.engine.embed(batch))

    def judged_answers(
        self, images: Any, task: int | None, reject_unknown: bool
    ) -> Iterator[tuple[Label, float, bool]]:
        self.chosen_task(task)
        if not self.classes:
            raise InputError(NO_CLASSES)
        for features in map(self.engine.embed, self.batches(images)):
            known = self.engine.known(features) if reject_unknown else np.ones(len(features), bool)
            for logits, is_known in zip(self.engine.logits(features), known.tolist(), strict=True):
                yield *best_of(logits, self.classes), is_known

    def check_finite(self) -> None:
        """A head that is solved cannot diverge."""

    def state(self) -> State:
        own = {
            "input_shape": self.input_shape,
            "seed": self.seed,
            "classes": list(self.classes),
            "device_labels": list(self.used_labels),
            "base_images": self.base.images,
            "base_macs": self.base.macs,
        }
        if self.levels:
            own["levels"] = list(self.levels)
        return self.plan.state() | {"learner": own, "head": dict(self.head_state)}
