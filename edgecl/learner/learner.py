"""The public `Learner` class, and loading one from a file."""

import os
import struct
from dataclasses import replace
from math import ceil
from numbers import Real
from pathlib import Path
from typing import Any, overload

from edgecl.budget.arena import check_runs_in_c
from edgecl.budget.cost import Costs
from edgecl.budget.fit import fit
from edgecl.budget.limits import Limits
from edgecl.budget.stored import stored_costs
from edgecl.budget.usage import Usage
from edgecl.data.images import Images
from edgecl.data.labels import Label, checked_labels
from edgecl.engines import PYTORCH, C
from edgecl.engines.base import OpenEngine, TaskOptions
from edgecl.errors import InputError, checked_integer
from edgecl.learner.editing import remove_output
from edgecl.learner.engines import check_accelerator, engine_named
from edgecl.learner.health import warnings_about
from edgecl.learner.migration import UPGRADES
from edgecl.learner.rollback import undone_on_failure
from edgecl.learner.view import View
from edgecl.methods.registry import METHODS
from edgecl.models.classifier import backbone_of
from edgecl.models.networks import checked_shape
from edgecl.recipe.defaults import complete
from edgecl.recipe.fields import DEFAULT_SHAPE, Settings, Shape
from edgecl.recipe.presets import gather_settings
from edgecl.support.files import blamed_on, check_writable, write_files
from edgecl.support.interrupts import interrupts_held
from edgecl.support.state import VERSION, State, read_state

REHEARSED_PASSES = 10


class Learner:
    """A classifier that learns new classes at any time, from a stream or a task at a time.

    `preset` names a recipe to start from. `recipe` is a mapping of recipe fields, or the path of a TOML
    file, and wins over the preset; `model` wins over both. Fields left unset are lowered to fit `limits`.
    `engine` is "pytorch", or "c" for the library that goes on a device.

    >>> import numpy as np
    >>> learner = Learner(input_shape=(1, 8, 8), model="mlp", limits=Limits(ram="1MiB", buffer="10KB"))
    >>> night, day = np.zeros((8, 8), np.uint8), np.full((8, 8), 200, np.uint8)
    >>> learner.learn([night, day] * 50, ["night", "day"] * 50)
    >>> learner.predict([day, night])
    ['day', 'night']
    """

    def __init__(
        self,
        input_shape: Shape = DEFAULT_SHAPE,
        max_classes: int = 10,
        seed: int = 0,
        *,
        limits: Limits | None = None,
        model: str | None = None,
        preset: str | None = None,
        recipe: Settings | str | os.PathLike[str] | None = None,
        engine: str = PYTORCH,
    ) -> None:
        if not isinstance(limits, Limits | None):
            raise InputError(f"limits must be an edgecl.Limits, not {limits!r}")
        limits, open_engine = limits or Limits(), engine_named(engine)
        settings = gather_settings(preset, recipe, {} if model is None else {"model": model}, METHODS)
        seed, shape = checked_integer("seed", seed, 0, 2**32 - 1), checked_shape(input_shape)
        if engine == C:
            check_runs_in_c(complete(settings, shape, METHODS))
        in_c = engine == C and limits.ram_bytes is not None  # only the RAM is counted differently
        self._start(fit(settings, shape, max_classes, limits, METHODS, in_c=in_c), limits, seed, open_engine)

    def _start(self, costs: Costs, limits: Limits, seed: int, open_engine: OpenEngine) -> None:
        if backbone := backbone_of(costs.recipe):
            arrays = backbone.arrays(costs.layers[0].input_shape)
            costs = replace(costs, recipe=replace(costs.recipe, pretrained=backbone.name))
        self._open(costs, limits, seed, open_engine, None)
        if backbone:
            self._engine.load_weights(arrays)

    def _open(
        self, costs: Costs, limits: Limits, seed: int, open_engine: OpenEngine, state: State | None
    ) -> None:
        self._engine, self._open_engine = open_engine(costs, limits, seed, state), open_engine
        self._plan, self._limits, self._seed = costs.plan, limits, seed
        own = state["learner"] if state else {}
        self._names: list[Label] = list(own.get("classes", ()))
        # In the task scenario several tasks may have a name, and the latest one's output stands here.
        self._outputs = {name: output for output, name in enumerate(self._names)}
        self._device_labels: list[int] = list(own.get("device_labels", ()))

    def _restore(self, state: State, open_engine: OpenEngine | None = None) -> None:
        limits, seed = Limits(**state["limits"]), state["learner"]["seed"]
        self._open(stored_costs(state, METHODS), limits, seed, open_engine or self._open_engine, state)

    @property
    def view(self) -> View:
        """A read-only view of the learner, for the rest of the package. This is not public."""
        return View(self._engine, self._plan, self._limits, self._seed, self._names, self._device_labels)

    @property
    def input_shape(self) -> Shape:
        """The input's channels, height and width."""
        return self.view.input_shape

    @property
    def classes(self) -> list[Label]:
        """The labels so far, in the order of their arrival, which is that of the outputs."""
        return list(self._names)

    @property
    def recipe(self) -> dict[str, Any]:
        """Every recipe field, as fitted to the limits."""
        return self.view.recipe.as_dict()

    def learn(self, images: Any, labels: Any) -> None:
        """Learns each image once. They are uint8 (N, H, W) or (N, H, W, C), or a list of PIL images.

        Images wait until a step is full, so the result does not depend on how the stream is cut into calls.
        """
        checked = Images(images, self.input_shape)
        names = checked_labels(labels, len(checked), self._names)
        self.view.precheck.check_stream(names)
        with interrupts_held() as interrupted:
            for image, name in zip(checked, names, strict=True):
                if interrupted:
                    break
                self._engine.learn(image, self._output_for(name))

    def flush(self) -> None:
        """Learns from the pending images, which do not yet fill a batch."""
        self.view.precheck.check_ram()
        with interrupts_held():
            self._engine.flush()

    def rehearse(self, steps: int | None = None) -> int:
        """Trains on the buffer alone with the MACs that the stream has left, and gives the steps taken.

        It takes at most `steps`, or by default those of a few passes over the buffer.
        """
        self.view.precheck.check_ram()
        if steps is None:
            recipe, images = self.view.recipe, REHEARSED_PASSES * self.usage().buffer_examples
            steps = recipe.steps * ceil(images / ((recipe.batch + recipe.replay) * recipe.steps))
        return self._engine.rehearse(checked_integer("steps", steps, 0, 10**9))

    def learn_task(
        self,
        images: Any,
        labels: Any,
        *,
        base: bool = False,
        resume: str | os.PathLike[str] | None = None,
        accelerator: bool = False,
        progress: bool = False,
    ) -> None:
        """Learns a whole task, in an order of its own, and as many times over as the recipe says.

        With `base`, it is the training before the device ships: it comes first, runs on PyTorch, and only the
        buffer's limit holds. Each condensed class is noted in the folder `resume`, and taken from there if
        the call is made again. `accelerator` condenses on CUDA.
        """
        recipe = self.view.recipe
        if base and self._engine.name != PYTORCH:
            trained = learner_from(self.view.state(), PYTORCH)
            trained.learn_task(
                images, labels, base=True, resume=resume, accelerator=accelerator, progress=progress
            )
            self._restore(trained.view.state())
            return
        options = _task_options(accelerator, resume if recipe.condenses else None, progress)
        checked, precheck = Images(images, self.input_shape), self.view.task_precheck
        names = checked_labels(labels, len(checked), self._names)
        size = precheck.check_task(names, base)
        capacity = precheck.capacity_for(size)
        with undone_on_failure(self.view.state, self._restore):
            self._engine.begin_task(size, capacity)
            if recipe.scenario == "task":
                self._outputs = {}
            self._engine.learn_task(checked, [self._output_for(name) for name in names], size, options)
            self.view.check_finite()

    def _output_for(self, name: Label) -> int:
        if name not in self._outputs:
            self._engine.add_class(name)
            self._outputs[name] = len(self._names)
            self._names.append(name)
        return self._outputs[name]

    @overload
    def predict(self, images: Any, task: int | None = None) -> list[Label]: ...

    @overload
    def predict(
        self, images: Any, task: int | None = None, *, min_confidence: float
    ) -> list[Label | None]: ...

    def predict(self, images: Any, task: int | None = None, *, min_confidence: float = 0) -> Any:
        """The most likely label of each image, among those seen so far; None if it is less sure than asked.

        In the task scenario it is among those of one `task`, counted from 0.
        """
        if (
            isinstance(min_confidence, bool)
            or not isinstance(min_confidence, Real)
            or not 0 <= min_confidence <= 1
        ):
            raise InputError(f"min_confidence must be a number from 0 to 1, not {min_confidence!r}")
        return [label if sure >= min_confidence else None for label, sure in self.view.answers(images, task)]

    def warnings(self) -> list[str]:
        """Lists warnings: that it has diverged, or answers one class for nearly all stored examples."""
        return warnings_about(self.view)

    def rename_class(self, label: Label, new: Label) -> None:
        """Gives a class another name, which no class has yet."""
        label, new = checked_labels([self._known(label), new], 2, self._names)
        if not str(new).strip():
            raise InputError("a class needs a name")
        if new != label and new in self._names:
            raise InputError(f"there is a class {new!r} already")
        self._names = [new if name == label else name for name in self._names]
        self._outputs = {new if name == label else name: output for name, output in self._outputs.items()}

    def remove_class(self, label: Label) -> None:
        """Frees a class's output and its stored images. What it taught the other layers stays."""
        label, edited = self._known(label), self
        while label in edited._names:  # in the task scenario, several tasks may have it
            remove_output(state := edited.view.state(), edited.view, edited._names.index(label))
            edited = learner_from(state, self._open_engine)
        vars(self).update(vars(edited))

    def _known(self, label: Label) -> Label:
        (label,) = checked_labels([label], 1, [])
        if label not in self._names:
            raise InputError(
                f"{label!r} is not a class; the classes are {', '.join(map(str, self._names[:20]))}"
            )
        return label

    def usage(self) -> Usage:
        """How much of the limits it has used."""
        return self._engine.usage()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.ecl` file, pending images included. The old file stays whole until the new one is."""
        write_files({Path(path): self.view.encoded()})


def _task_options(accelerator: bool, resume: str | os.PathLike[str] | None, progress: bool) -> TaskOptions:
    if not isinstance(resume, str | os.PathLike | None):
        raise InputError(f"resume must be the path of a folder, not {resume!r}")
    if resume is not None:
        check_writable(Path(resume, "class"))
    check_accelerator(accelerator)
    return TaskOptions(accelerator, None if resume is None else Path(resume), progress)


def planned_learner(costs: Costs, limits: Limits, seed: int, engine: str = PYTORCH) -> Learner:
    """A new learner, for costs that are fitted already."""
    learner = Learner.__new__(Learner)
    learner._start(costs, limits, seed, engine_named(engine))
    return learner


def learner_from(state: State, engine: str | OpenEngine = PYTORCH) -> Learner:
    """The learner with this state, on an engine that is named or that a function opens."""
    learner = Learner.__new__(Learner)
    learner._restore(state, engine if callable(engine) else engine_named(engine))
    return learner


def load(path: str | os.PathLike[str], engine: str = PYTORCH) -> Learner:
    """Loads a `.ecl` file. On the same engine, the learner goes on exactly as if it had never been saved."""
    open_engine, (version, state) = engine_named(engine), read_state(Path(path))
    with blamed_on(os.fspath(path)):
        try:
            _check_method_is_known(state["recipe"])
            for older in range(version, VERSION):
                UPGRADES[older](state)
            return learner_from(state, open_engine)
        except InputError:
            raise
        except (
            LookupError,
            TypeError,
            ValueError,
            OverflowError,
            OSError,
            SyntaxError,
            struct.error,
        ) as error:
            raise InputError(f"the state file's parts do not belong together ({error!r})") from error


def _check_method_is_known(recipe: Settings) -> None:
    """Refuses a state whose method is missing here. The plain step would drop what that method had saved."""
    if not METHODS.has(method := recipe["method"]):
        raise InputError(
            f"its method {method!r} is not built in or registered; install the package that has it, "
            "or call edgecl.plugin.register_method before loading"
        )
    if recipe["select"] not in METHODS.fields()["select"].among:
        raise InputError(f"its selection {recipe['select']!r} is not one that this edgecl has")
