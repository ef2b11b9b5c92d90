"""The learner with a backbone: a frozen network, a log of its features, and a head that is solved from it."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.usage import Usage
from edgecl.data.depth import Levels, checked_levels
from edgecl.data.labels import Label, checked_labels
from edgecl.engines.head import Floats, HeadState, OpenHeadEngine
from edgecl.engines.numpy.engine import NumpyEngine
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.errors import InputError, checked_integer
from edgecl.learner.backbone_view import BackboneView, BasePhase
from edgecl.support.state import State


class BackboneLearner:
    """What `Learner` does with a backbone. Its calls are described there."""

    def __init__(
        self, plan: BackbonePlan, seed: int, open_engine: OpenHeadEngine, head: HeadState | None = None
    ) -> None:
        self._plan, self._seed, self._open_engine = plan, seed, open_engine
        self._engine = open_engine(plan, head or HeadLearner(plan.head, seed=seed).state())
        self._names: list[Label] = []
        self._device_labels: list[int] = []
        self._base = BasePhase()
        self.levels: Levels | None = None

    @classmethod
    def from_state(cls, state: State, open_engine: OpenHeadEngine) -> "BackboneLearner":
        own = state["learner"]
        learner = cls(BackbonePlan.from_state(state), own["seed"], open_engine, state["head"])
        names = checked_labels(own["classes"], len(own["classes"]), [])
        labels = [
            checked_integer("a label", n, 0, learner.view.max_classes - 1) for n in own["device_labels"]
        ]
        if not len(set(labels)) == len(labels) <= len(names) == len(set(names)) == learner._engine.classes:
            raise ValueError("its classes are not those of its photos")
        learner._names, learner._device_labels = names, labels
        learner._base = BasePhase(int(own["base_images"]), int(own["base_macs"]))
        learner.levels = checked_levels(own.get("levels"))
        return learner

    @property
    def view(self) -> BackboneView:
        plan = self._plan
        return BackboneView(
            plan.limits,
            self._seed,
            self._names,
            self._device_labels,
            self._engine,
            plan,
            self._base,
            levels=self.levels,
        )

    def learn(self, images: Any, labels: Any) -> None:
        inputs = self.view.inputs(images)
        given = checked_labels(labels, len(inputs), self._names)
        if not given:
            return
        names = [*dict.fromkeys([*self._names, *given])]
        plan = self._plan.with_room_for(len(names)).calibrated(inputs)
        engine = self._engine if plan is self._plan else self._open_engine(plan, self._engine.state())
        outputs = {name: output for output, name in enumerate(names)}
        try:
            engine.learn(inputs, [outputs[name] for name in given], names)
        finally:
            if engine.classes:  # after Ctrl-C it has the first photos, and only their classes
                self._plan, self._engine, self._names = plan, engine, names[: engine.classes]

    def flush(self) -> None:
        self._engine.flush()

    def rehearse(self, steps: int | None) -> int:
        return 0

    def learn_task(
        self,
        images: Any,
        labels: Any,
        base: bool,
        resume: str | os.PathLike[str] | None,
        accelerator: bool,
        progress: bool,
    ) -> None:
        """The order does not matter and there is nothing to condense, so a task is a stream and a flush."""
        if not len(self.view.inputs(images)):
            raise InputError("a task needs at least one image")
        if base and self._names:
            raise InputError("the base phase comes first, and this learner has learned already")
        if not base:
            self.learn(images, labels)
            self.flush()
            return
        # It runs on the workstation with no limit on MACs, and the stream starts with none in hand.
        limits = self._plan.limits.changed(macs=None)
        trained = BackboneLearner(
            replace(self._plan, limits=limits), self._seed, NumpyEngine, self._engine.state()
        )
        trained.levels = self.levels
        trained.learn_task(images, labels, False, resume, accelerator, progress)
        plan, head = (
            replace(trained._plan, limits=self._plan.limits),
            trained._engine.state() | {"balance": 0},
        )
        self._engine = self._open_engine(plan, head)
        self._plan, self._names, self._base = plan, trained._names, BasePhase(head["images"], head["spent"])

    def embed(self, images: Any) -> Floats:
        none = np.empty((0, self._plan.head.features), np.float32)
        return np.concatenate([none, *map(self._engine.embed, self.view.batches(images))])

    def undo(self, images: int) -> None:
        count, now = checked_integer("the number of images to undo", images, 0, 10**9), self._engine.state()
        if count > (most := now["undoable"]):
            why = "an eviction or a removal is in the way" if most < len(now["records"]) else "it has no more"
            undoable = f"only the last {most:,} images" if most else "no images"
            raise InputError(f"{undoable} can be undone, not {count:,}: {why}")
        self._forget(self._engine.undo(count))

    def warnings(self) -> list[str]:
        """A head that is solved neither diverges nor collapses."""
        return []

    def rename_class(self, label: Label, new: Label) -> None:
        self._names = [new if name == label else name for name in self._names]

    def remove_class(self, label: Label) -> None:
        self._engine.remove_class(output := self._names.index(label))
        self._forget([output])

    def _forget(self, outputs: list[int]) -> None:
        self._names = [name for at, name in enumerate(self._names) if at not in outputs]
        self._device_labels = [label for at, label in enumerate(self._device_labels) if at not in outputs]

    def usage(self) -> Usage:
        return self.view.usage()
