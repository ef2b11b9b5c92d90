"""The streaming learner, as its user sees it."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl import step
from edgecl.budget.cost import Costs
from edgecl.budget.fit import fit
from edgecl.budget.limits import Limits
from edgecl.budget.schedule import StepPlan
from edgecl.buffer.codecs import make_codec
from edgecl.buffer.sizing import Sizing
from edgecl.data.images import Images
from edgecl.data.labels import Label, checked_labels
from edgecl.errors import DoesNotFit, InputError, whole_number
from edgecl.files import write_files
from edgecl.interrupts import interrupts_held
from edgecl.methods.trainer import Trainer
from edgecl.models.networks import MOST_CLASSES, checked_shape, describe
from edgecl.presets import gather_settings
from edgecl.recipe import DEFAULT_SHAPE, Recipe, Settings, Shape
from edgecl.state import State, encode_state, read_state

DIVERGED = (
    "the learner has diverged: its numbers are no longer finite; start again with a lower learning_rate"
)


@dataclass(frozen=True)
class Usage:
    ram_bytes: int  # the peak, as the cost model bounds it
    buffer_bits: int
    buffer_examples: int
    model_bits: int  # weights, BatchNorm's statistics, and the average of both
    macs_total: int


class Learner:
    """A classifier that learns from a stream, one pass, with new classes at any time.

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
        seed = whole_number("seed", seed, 0, 2**32 - 1)
        self._assemble(fit(settings, checked_shape(input_shape), max_classes, limits), limits, seed)

    def _assemble(self, costs: Costs, limits: Limits, seed: int) -> None:
        self._limits, self._seed = limits, seed
        self._trainer = Trainer(costs, seed)
        self._outputs: dict[Label, int] = {}
        channels, height, width = self.input_shape
        self._waiting = np.zeros((costs.recipe.batch, height, width, channels), np.uint8)
        self._waiting_outputs: list[int] = []
        self._images_received = 0

    @property
    def input_shape(self) -> Shape:
        """Channels, height, width."""
        return self._trainer.costs.layers[0].input_shape

    @property
    def classes(self) -> list[Label]:
        """The labels so far, in the order of their arrival, which is that of the outputs."""
        return list(self._outputs)

    @property
    def recipe(self) -> dict[str, Any]:
        """Every recipe field, as fitted to the limits."""
        return asdict(self._trainer.recipe)

    def learn(self, images: Any, labels: Any) -> None:
        """Learns each image once. They are uint8 (N, H, W) or (N, H, W, C), or a list of PIL images.

        Images wait until a step is full, so the result does not depend on how the stream is cut into calls.
        """
        checked = Images(images, self.input_shape)
        names = checked_labels(labels, len(checked), self.classes)
        self._check_room_for(names)
        with interrupts_held() as interrupted:
            for image, name in zip(checked, names, strict=True):
                if interrupted:
                    break
                self._receive(image, name)

    def flush(self) -> None:
        """Learns from the images that still wait for a full step."""
        with interrupts_held():
            self._learn_waiting()

    def _check_room_for(self, names: list[Label]) -> None:
        needed = len(self._outputs.keys() | names)
        room = MOST_CLASSES if self._limits.ram_bytes is None else self._trainer.outputs
        if needed > room:
            raise DoesNotFit(
                f"these labels need max_classes of at least {needed}, and the limits were planned for {room}",
                {"max_classes": needed},
            )

    def _receive(self, image: NDArray[np.uint8], name: Label) -> None:
        trainer = self._trainer
        if name not in self._outputs:
            if len(self._outputs) == trainer.outputs:
                recipe = trainer.recipe
                trainer.grow(describe(recipe.model, recipe.width, self.input_shape, trainer.outputs + 1))
            self._outputs[name] = len(self._outputs)
            trainer.begin_class()
        # A head that has grown costs a little more than was planned, and the limit still holds.
        planned = trainer.costs.macs_per_image
        trainer.ledger.earn(min(planned, self._limits.macs_per_image or planned))
        self._images_received += 1
        self._waiting[len(self._waiting_outputs)] = image
        self._waiting_outputs.append(self._outputs[name])
        if len(self._waiting_outputs) == len(self._waiting):
            self._learn_waiting()

    def _learn_waiting(self) -> None:
        outputs, self._waiting_outputs = self._waiting_outputs, []
        if outputs:
            self._trainer.learn(self._waiting[: len(outputs)], outputs, len(self._outputs))

    def predict(self, images: Any) -> list[Label]:
        """The most likely label of each image, among those seen so far."""
        classes = self.classes
        return [classes[output] for logits in self._logits(images) for output in logits.argmax(axis=1)]

    def _logits(self, images: Any) -> Iterator[NDArray[np.float32]]:
        """(a few images, classes) at a time."""
        checked, costs = Images(images, self.input_shape), self._trainer.costs
        if not self._outputs:
            raise InputError("the learner has seen no images yet, so it knows no labels")
        remaining, image_type = iter(checked), np.dtype((np.uint8, self._waiting.shape[1:]))
        for done in range(0, len(checked), costs.prediction_batch):
            count = min(costs.prediction_batch, len(checked) - done)
            logits = step.infer(
                costs.prediction,
                self._trainer.predicting_weights,
                np.fromiter(islice(remaining, count), image_type, count),
            )[:, : len(self._outputs)]
            if not np.isfinite(logits).all():
                raise InputError(DIVERGED)
            yield logits

    def usage(self) -> Usage:
        costs, memory = self._trainer.costs, self._trainer.memory
        return Usage(
            ram_bytes=costs.ram_bytes,
            buffer_bits=0 if memory is None else 8 * memory.store.used_bytes,
            buffer_examples=0 if memory is None else len(memory),
            model_bits=8 * costs.model_bytes,
            macs_total=self._trainer.ledger.spent,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a `.ecl` file, waiting images included. The old file stays whole until the new one is."""
        write_files({Path(path): self._encoded()})

    def _encoded(self) -> bytes:
        state = self._trainer.state_dict()
        # A diverged learner must not replace the last good file.
        if not all(np.isfinite(array).all() for array in state["weights"].values()):
            raise InputError(DIVERGED)
        state["recipe"] = self.recipe
        state["plan"] = asdict(self._trainer.costs.plan)
        state["limits"] = self._limits.arguments()
        state["learner"] = {
            "input_shape": self.input_shape,
            "outputs": self._trainer.outputs,
            "seed": self._seed,
            "classes": self.classes,
            "images_received": self._images_received,
            "waiting_images": self._waiting[: len(self._waiting_outputs)],
            "waiting_outputs": self._waiting_outputs,
        }
        return encode_state(state)

    def _restore(self, state: State) -> None:
        """Nothing is fitted again: a later ladder or cost model must not change a shipped learner."""
        own, recipe, limits = state["learner"], Recipe(**state["recipe"]), Limits(**state["limits"])
        shape, sizing = checked_shape(own["input_shape"]), None
        layers = describe(recipe.model, recipe.width, shape, own["outputs"])
        if buffer := state.get("buffer"):
            codec = make_codec(recipe, shape, header=buffer["packed"][: buffer["header_length"]].tobytes())
            sizing = Sizing(codec, buffer["capacity"], buffer["slots"], recipe.select)
        self._assemble(Costs(layers, recipe, StepPlan(**state["plan"]), sizing), limits, own["seed"])
        self._trainer.load_state_dict(state)
        self._outputs = {name: output for output, name in enumerate(own["classes"])}
        self._images_received = int(own["images_received"])
        self._waiting_outputs = list(own["waiting_outputs"])
        self._waiting[: len(self._waiting_outputs)] = own["waiting_images"]


def load(path: str | os.PathLike[str]) -> Learner:
    """The learner in a `.ecl` file. It goes on exactly as if it had never been saved."""
    state, learner = read_state(Path(path)), Learner.__new__(Learner)
    try:
        learner._restore(state)
    except (LookupError, TypeError, ValueError, OSError, SyntaxError) as error:
        raise InputError(f"{path}: the state file's parts do not belong together ({error!r})") from error
    return learner
