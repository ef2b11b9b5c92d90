"""The learner, as its user sees it."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from math import ceil
from numbers import Real
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.cost import Costs
from edgecl.budget.fit import fit
from edgecl.budget.limits import Limits, MacBudget
from edgecl.budget.precheck import Precheck
from edgecl.budget.stored import stored_costs
from edgecl.budget.tasks import TaskSize, plan_task
from edgecl.data.images import Images
from edgecl.data.labels import Label, checked_labels
from edgecl.data.preprocessing import make_test_image, make_test_png, preprocessing
from edgecl.engines.pytorch.tasks import OfflineTask, Session, open_session
from edgecl.engines.pytorch.trainer import trainer_for
from edgecl.errors import InputError, checked_integer
from edgecl.learner.editing import remove_output
from edgecl.learner.health import warnings_about
from edgecl.learner.migration import UPGRADES
from edgecl.learner.rollback import undone_on_failure
from edgecl.models.backbones.resnet18 import pretrained_weights
from edgecl.models.networks import checked_shape
from edgecl.recipe.fields import DEFAULT_SHAPE, Recipe, Settings, Shape
from edgecl.recipe.presets import gather_settings
from edgecl.support.files import weights_name, write_files
from edgecl.support.interrupts import interrupts_held
from edgecl.support.progress import progress_bar
from edgecl.support.state import VERSION, State, encode_state, read_state

REHEARSED_PASSES = 10
DIVERGED = (
    "the learner has diverged: its numbers are no longer finite; start again with a lower learning_rate"
)


@dataclass(frozen=True)
class Usage:
    ram_bytes: int  # the peak, as the cost model bounds it
    buffer_bits: int
    buffer_examples: int
    model_bits: int  # weights, BatchNorm's statistics, and all that the method keeps beside them
    macs_total: int
    base_macs: int = 0  # of the base phase, which `macs_total` leaves out


class Learner:
    """A classifier that learns new classes at any time, from a stream or a task at a time.

    `preset` names a recipe to start from. `recipe` is a mapping of recipe fields, or the path of a TOML
    file, and wins over the preset; `model` wins over both. Fields left unset are lowered to fit `limits`.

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
    ) -> None:
        if not isinstance(limits, Limits | None):
            raise InputError(f"limits must be an edgecl.Limits, not {limits!r}")
        limits = limits or Limits()
        settings = gather_settings(preset, recipe, {} if model is None else {"model": model})
        seed = checked_integer("seed", seed, 0, 2**32 - 1)
        self._start(fit(settings, checked_shape(input_shape), max_classes, limits), limits, seed)

    def _start(self, costs: Costs, limits: Limits, seed: int) -> None:
        source = costs.recipe.pretrained
        weights = pretrained_weights(source, costs.layers) if source else {}
        self._assemble(
            replace(costs, recipe=replace(costs.recipe, pretrained=weights_name(source))), limits, seed
        )
        self._trainer.adopt(weights)

    def _assemble(self, costs: Costs, limits: Limits, seed: int) -> None:
        self._limits, self._seed = limits, seed
        self._trainer = trainer_for(costs, seed)
        self._names: list[Label] = []
        self._outputs: dict[Label, int] = {}  # in the task scenario, of the latest task alone
        channels, height, width = self.input_shape
        room = 0 if costs.recipe.offline else costs.recipe.batch
        self._pending = np.zeros((room, height, width, channels), np.uint8)
        self._pending_outputs: list[int] = []
        self._images_received = self._base_macs = 0
        self._device_labels: list[int] = []  # of the first classes, if it has learned in C

    @property
    def input_shape(self) -> Shape:
        """Channels, height, width."""
        return self._trainer.costs.layers[0].input_shape

    @property
    def classes(self) -> list[Label]:
        """The labels so far, in the order of their arrival, which is that of the outputs."""
        return list(self._names)

    @property
    def recipe(self) -> dict[str, Any]:
        """Every recipe field, as fitted to the limits."""
        return asdict(self._trainer.recipe)

    def learn(self, images: Any, labels: Any) -> None:
        """Learns each image once. They are uint8 (N, H, W) or (N, H, W, C), or a list of PIL images.

        Images wait until a step is full, so the result does not depend on how the stream is cut into calls.
        """
        checked = Images(images, self.input_shape)
        names = checked_labels(labels, len(checked), self._names)
        self._precheck.check_stream(names)
        with interrupts_held() as interrupted:
            for image, name in zip(checked, names, strict=True):
                if interrupted:
                    break
                self._receive(image, self._output_for(name))

    def flush(self) -> None:
        """Learns from the images that still wait for a full step."""
        self._precheck.check_ram()
        with interrupts_held():
            self._learn_pending()

    def rehearse(self, steps: int | None = None) -> int:
        """Trains on the buffer alone with the MAC credit that the stream has left, and gives the steps taken.

        It takes at most `steps`, or by default those of a few passes over the buffer.
        """
        self._precheck.check_ram()
        trainer, recipe, limit = self._trainer, self._trainer.recipe, self._limits.macs_per_image
        images, budget = recipe.batch + recipe.replay, trainer.budget
        if steps is None:
            steps = rehearsed_steps(recipe, len(trainer.memory))
        batches = checked_integer("steps", steps, 0, 10**9) // recipe.steps * bool(len(trainer.memory))
        batches *= not recipe.compares_offline  # what such a method derives from a task would go stale
        each = trainer.costs.batch_macs(0, images)
        if limit is not None:
            # The stream keeps what it is saving for its next batch.
            waiting = len(self._pending_outputs) * trainer.costs.macs_per_image
            kept = budget.balance if recipe.train_share < 1 else min(budget.balance, waiting)
            batches = min(batches, (limit * self._images_received - budget.spent - kept) // each)
        idle, done = MacBudget(balance=batches * each), 0
        with interrupts_held() as interrupted:
            while done < batches and not interrupted:
                trainer.rehearse(idle)
                done += 1
            budget.spent += idle.spent
            if limit is not None:
                budget.balance = min(budget.balance, limit * self._images_received - budget.spent)
        return done * recipe.steps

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

        With `base`, it is the training before the device ships: it comes first, and only the buffer's limit
        holds. Each condensed class is noted in the folder `resume`, and taken from there if the call is made
        again. `accelerator` condenses on CUDA.
        """
        trainer, recipe = self._trainer, self._trainer.recipe
        session = open_session(accelerator, resume if recipe.condenses else None, progress)
        checked = Images(images, self.input_shape)
        names = checked_labels(labels, len(checked), self._names)
        size = self._precheck.check_task(names, base)
        capacity = self._precheck.capacity_for(size)
        with undone_on_failure(self._state, self._restore):
            self._learn_pending()
            trainer.begin_task()
            if recipe.scenario == "task":
                self._outputs = {}
            if capacity:
                trainer.resize_memory(capacity, size.classes)
            outputs = [self._output_for(name) for name in names]
            if base or recipe.offline:
                self._learn_offline(checked, outputs, size, session)
            else:
                order = trainer.order_generator.permutation(size.images)
                with progress_bar(size.images, progress, f"task {len(trainer.task_starts)}") as bar:
                    for row in order:
                        self._receive(checked[row], outputs[row])
                        bar.update()
                    self._learn_pending()
            trainer.end_task()
            self._check_finite()

    @property
    def _precheck(self) -> Precheck:
        trainer = self._trainer
        return Precheck(
            trainer.costs,
            self._limits,
            known=self._names,
            images=trainer.images_trained,
            stored=len(trainer.memory),
            balance=trainer.budget.balance,
            tasks=len(trainer.task_starts),
        )

    def _learn_offline(self, images: Images, outputs: list[int], size: TaskSize, session: Session) -> None:
        trainer, limit = self._trainer, self._limits.macs_per_image
        budget = MacBudget() if size.base else trainer.budget
        if size.base or limit is None:
            plan = plan_task(trainer.costs, size)
            budget.earn(plan.macs)
        else:
            budget.earn(limit * size.images)
            plan = plan_task(trainer.costs, size, budget.balance)
        OfflineTask(
            trainer,
            images,
            outputs,
            size.earlier_classes,
            size.earlier_images,
            plan,
            size.base,
            budget,
            session,
        ).learn()
        if size.base:
            self._base_macs = budget.spent
        else:
            self._images_received += size.images

    def _output_for(self, name: Label) -> int:
        if name not in self._outputs:
            self._outputs[name] = len(self._names)
            self._names.append(name)
            self._trainer.begin_class()
        return self._outputs[name]

    def _receive(self, image: NDArray[np.uint8], output: int) -> None:
        # A head that has grown costs a little more than was planned, and the limit still holds.
        planned = self._trainer.costs.macs_per_image
        self._trainer.budget.earn(min(planned, self._limits.macs_per_image or planned))
        self._images_received += 1
        self._pending[len(self._pending_outputs)] = image
        self._pending_outputs.append(output)
        if len(self._pending_outputs) == len(self._pending):
            self._learn_pending()

    def _learn_pending(self) -> None:
        outputs, self._pending_outputs = self._pending_outputs, []
        if outputs:
            self._trainer.learn(self._pending[: len(outputs)], outputs)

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
        return [label if sure >= min_confidence else None for label, sure in self._answers(images, task)]

    def _answers(self, images: Any, task: int | None) -> Iterator[tuple[Label, float]]:
        """With the softmax's confidence."""
        classes = self._classes_of(task := self._chosen_task(task))
        for logits in self._logits(images, task):
            for row in logits:
                yield classes[row.argmax()], float(1 / np.exp(row - row.max()).sum())

    def warnings(self) -> list[str]:
        """Whether it has diverged, or answers one class for nearly all that its buffer holds."""
        return warnings_about(self)

    def rename_class(self, label: Label, new: Label) -> None:
        label, new = checked_labels([self._known(label), new], 2, self._names)
        if not str(new).strip():
            raise InputError("a class needs a name")
        if new != label and new in self._names:
            raise InputError(f"there is a class {new!r} already")
        self._names = [new if name == label else name for name in self._names]
        self._outputs = {new if name == label else name: output for name, output in self._outputs.items()}

    def remove_class(self, label: Label) -> None:
        """Frees its output and its stored images. What it taught the other layers stays."""
        label, edited = self._known(label), self
        while label in edited._names:  # in the task scenario, several tasks may have it
            remove_output(state := edited._state(), edited._trainer, edited._names.index(label))
            edited = learner_from(state)
        vars(self).update(vars(edited))

    def _known(self, label: Label) -> Label:
        (label,) = checked_labels([label], 1, [])
        if label not in self._names:
            raise InputError(
                f"{label!r} is not a class; the classes are {', '.join(map(str, self._names[:20]))}"
            )
        return label

    def _classes_of(self, task: int | None) -> list[Label]:
        return self.classes if task is None else self._names[self._trainer.outputs_of(task)]

    def _chosen_task(self, task: int | None) -> int | None:
        """None outside the task scenario, unless one is asked for and has a network of its own."""
        starts, recipe = self._trainer.task_starts, self._trainer.recipe
        if not starts or not (recipe.scenario == "task" or (recipe.isolates and task is not None)):
            if task is not None and self._names:
                raise InputError(
                    "task is for the task scenario; this learner answers among all of its classes"
                )
            return None
        if task is None and len(starts) > 1:
            raise InputError(f"in the task scenario, say which task: 0 to {len(starts) - 1}")
        return checked_integer("task", 0 if task is None else task, 0, len(starts) - 1)

    def _logits(self, images: Any, task: int | None = None) -> Iterator[NDArray[np.float32]]:
        """(a few images, the classes of one task or of all) at a time."""
        checked, costs = Images(images, self.input_shape), self._trainer.costs
        if not self._names:
            raise InputError("the learner has seen no images yet, so it knows no labels")
        for done in range(0, len(checked), costs.prediction_batch):
            rows = range(len(checked))[done : done + costs.prediction_batch]
            logits = self._trainer.logits(checked.take(rows), task)
            if not np.isfinite(logits).all():
                raise InputError(DIVERGED)
            yield logits

    def usage(self) -> Usage:
        costs, memory = self._trainer.costs, self._trainer.memory
        return Usage(
            ram_bytes=costs.ram_bytes,
            buffer_bits=8 * memory.used_bytes,
            buffer_examples=len(memory),
            model_bits=8 * costs.model_bytes_after(len(self._trainer.task_starts)),
            macs_total=self._trainer.budget.spent,
            base_macs=self._base_macs,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.ecl` file, waiting images included. The old file stays whole until the new one is."""
        write_files({Path(path): self._encoded()})

    def _encoded(self) -> bytes:
        self._check_finite()  # a diverged learner must not replace the last good file
        photo = np.frombuffer(make_test_png(self.input_shape), np.uint8)
        photos = preprocessing(self.input_shape) | {"test_photo": photo, "test_logits": self._test_logits()}
        return encode_state(self._state() | {"photos": photos})

    def _test_logits(self, task: int | None = None) -> NDArray[np.float32]:
        if not self._names:
            return np.empty(0, np.float32)
        return np.array(next(self._logits(make_test_image(self.input_shape)[None], task))[0])

    def _check_finite(self) -> None:
        trainer = self._trainer
        arrays = (
            tensor.numpy() for part in (trainer.weights, trainer.trained_weights) for tensor in part.values()
        )
        if not all(np.isfinite([array.min(), array.max()]).all() for array in arrays):  # with no copy
            raise InputError(DIVERGED)

    def _state(self) -> State:
        state = self._trainer.state_dict()
        state["recipe"] = self.recipe
        state["plan"] = asdict(self._trainer.costs.plan)
        state["limits"] = self._limits.arguments()
        state["learner"] = {
            "input_shape": self.input_shape,
            "outputs": self._trainer.outputs,
            "seed": self._seed,
            "classes": self.classes,
            "images_received": self._images_received,
            "base_macs": self._base_macs,
            "waiting_images": self._pending[: len(self._pending_outputs)],
            "waiting_outputs": self._pending_outputs,
        }
        if self._device_labels:
            state["learner"]["device_labels"] = self._device_labels
        return state

    def _restore(self, state: State) -> None:
        own = state["learner"]
        self._assemble(stored_costs(state), Limits(**state["limits"]), own["seed"])
        self._trainer.load_state_dict(state)
        self._names = list(own["classes"])
        self._outputs = {name: output for output, name in enumerate(self._names)}
        self._images_received, self._base_macs = int(own["images_received"]), int(own["base_macs"])
        self._pending_outputs = list(own["waiting_outputs"])
        self._device_labels = list(own.get("device_labels", ()))
        self._pending[: len(self._pending_outputs)] = own["waiting_images"]


def rehearsed_steps(recipe: Recipe, stored: int) -> int:
    return recipe.steps * ceil(REHEARSED_PASSES * stored / ((recipe.batch + recipe.replay) * recipe.steps))


def planned_learner(costs: Costs, limits: Limits, seed: int) -> Learner:
    """A new one, for costs that are fitted already."""
    learner = Learner.__new__(Learner)
    learner._start(costs, limits, seed)
    return learner


def learner_from(state: State) -> Learner:
    learner = Learner.__new__(Learner)
    learner._restore(state)
    return learner


def load(path: str | os.PathLike[str]) -> Learner:
    """The learner in a `.ecl` file. It goes on exactly as if it had never been saved."""
    version, state = read_state(Path(path))
    try:
        for older in range(version, VERSION):
            UPGRADES[older](state)
        return learner_from(state)
    except (LookupError, TypeError, ValueError, OverflowError, OSError, SyntaxError) as error:
        raise InputError(f"{path}: the state file's parts do not belong together ({error!r})") from error
