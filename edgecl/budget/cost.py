"""The cost model: what a recipe needs under a step plan, from the layer list alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod

from edgecl.budget.condensation import Condensation
from edgecl.budget.schedule import Schedule, StepPlan, prediction_schedule, training_schedule
from edgecl.buffer.composites import Composition
from edgecl.buffer.sizing import Sizing
from edgecl.buffer.store import INDEX_BYTES_PER_SLOT
from edgecl.models.layers import FLOAT_BYTES, Layer, head_alone
from edgecl.models.networks import describe
from edgecl.recipe import Recipe

SMALL_ARRAYS_BYTES = 8192  # labels, draws, index vectors and the like, which are not counted one by one
LARGEST_PREDICTION_BATCH = 64  # more is no faster
LOSS_COPIES = {"distill": 3, "dpncl": 5}  # of the logits, while a loss with a teacher is worked out
SHARE_STEPS = 1000  # `train_share` counts in thousandths


@dataclass(frozen=True)
class Costs:
    """Every figure is an upper bound. `sizing` is of the real exemplars, if any are kept."""

    layers: tuple[Layer, ...]
    recipe: Recipe
    plan: StepPlan
    sizing: Sizing | None
    composition: Composition | None = None

    @property
    def outputs(self) -> int:
        return self.layers[-1].shape[0]

    def with_outputs(self, outputs: int) -> "Costs":
        layers = describe(self.recipe.model, self.recipe.width, self.layers[0].input_shape, outputs)
        return replace(self, layers=layers)

    @cached_property
    def training(self) -> Schedule:
        return training_schedule(self.layers, self.plan, loss_copies=LOSS_COPIES.get(self.recipe.method, 0))

    @cached_property
    def head_training(self) -> Schedule:
        return training_schedule(head_alone(self.layers), StepPlan())

    @cached_property
    def condensation(self) -> Condensation | None:
        return Condensation(self.recipe, self.composition) if self.composition else None

    def condenses(self, base: bool) -> bool:
        """Whether a task is condensed. Beside exemplars, only the base phase is."""
        return self.composition is not None and (base or self.sizing is None)

    @property
    def buffer_bytes(self) -> int:
        """As planned. Beside exemplars, composites are cut from the exemplars' capacity."""
        return self.sizing.capacity if self.sizing else self.composition.capacity if self.composition else 0

    @cached_property
    def prediction(self) -> Schedule:
        return prediction_schedule(self.layers)

    @property
    def image_bytes(self) -> int:
        return prod(self.layers[0].input_shape)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(layer.stored_bytes for layer in self.layers)

    @property
    def model_bytes(self) -> int:
        """The weights and statistics, and their average and their teacher if there are such."""
        return self.weight_bytes * (1 + bool(self.recipe.average) + self._copies_teacher)

    @property
    def momentum_bytes(self) -> int:
        return FLOAT_BYTES * sum(layer.parameters for layer in self.layers) if self.recipe.momentum else 0

    @property
    def _copies_teacher(self) -> bool:
        return self.recipe.distils and self.recipe.offline

    @cached_property
    def _resident(self) -> dict[str, int]:
        recipe = self.recipe
        index = INDEX_BYTES_PER_SLOT * self.composition.classes if self.composition else 0
        vectors = recipe.prior + (recipe.method == "dpncl") + 2 * recipe.offline  # of a value a class
        return {
            "weights": self.weight_bytes,
            "averaged weights": self.weight_bytes * bool(recipe.average),
            "teacher": self.weight_bytes * self._copies_teacher,
            "momentum": self.momentum_bytes,
            "buffer index and caches": index + (self.sizing.cache_bytes if self.sizing else 0),
            "waiting images": 0 if recipe.offline else recipe.batch * self.image_bytes,
            "small arrays": SMALL_ARRAYS_BYTES + vectors * self.layers[-1].output_bytes,
        }

    @cached_property
    def _passing(self) -> dict[str, int]:
        """Gathering a batch, training on it and storing it take turns, so only the largest need counts."""
        recipe, sizing = self.recipe, self.sizing
        images = recipe.batch + recipe.replay
        payloads = (1 if recipe.offline else recipe.batch) * sizing.codec.longest if sizing else 0
        # A first task has nothing to replay, and a whole step's images are gathered from it.
        gathered = images if recipe.offline and not recipe.retrain else 0
        batch = {"the step's images": (images + gathered) * self.image_bytes + payloads}
        decoding = max(
            sizing.codec.scratch_bytes if sizing else 0,
            self.composition.scratch_bytes if self.composition else 0,
        )
        training = self.training.peak(images).copy()
        training["activations"] += recipe.distils * images * self.layers[-1].output_bytes  # the teacher's
        needs = [
            # Augmenting holds an image as decoded, and after each of its two moves.
            batch | {"scratch": 3 * self.image_bytes + decoding},
            batch | dict(sorted(training.items())),
            {
                "the step's images": payloads + recipe.offline * self.image_bytes,
                "scratch": sizing.scratch_bytes if sizing else 0,
            },
        ]
        if recipe.distils:
            needs.append(batch | self.prediction.peak(images))
        if recipe.method == "freeze":
            needs.append(batch | self.head_training.peak(images))
        if self.condensation and self.condenses(base=False):
            needs.append({"condensation": self.condensation.ram_bytes})
        return max(needs, key=lambda need: sum(need.values()))

    @property
    def ram(self) -> dict[str, int]:
        """Bytes by purpose, at the peak."""
        return {purpose: size for purpose, size in (self._resident | self._passing).items() if size}

    @property
    def ram_bytes(self) -> int:
        return sum(self.ram.values())

    @cached_property
    def prediction_batch(self) -> int:
        """The most images to predict at once in the RAM that a step needs anyway."""
        room, images = sum(self._passing.values()), LARGEST_PREDICTION_BATCH
        # For each image: its pixels, and the logits of the batch before, which the caller still holds.
        beside = 2 * (self.image_bytes + self.layers[-1].output_bytes)
        while images > 1 and self.prediction.peak(images).total() + images * beside > room:
            images //= 2
        return images

    @property
    def teacher_macs(self) -> int:
        return self.prediction.macs.total() if self.recipe.distils else 0

    @property
    def _recode_macs(self) -> int:
        return 2 * self.sizing.codec.macs if self.sizing else 0

    def batch_macs(self, new: int, replayed: int, recoded: int = 0, schedule: Schedule | None = None) -> int:
        """Training on one batch, in all of its steps, with `recoded` images put through the codec first."""
        decoding = max(self._recode_macs // 2, self.composition.decode_macs if self.composition else 0)
        each = (schedule or self.training).macs.total() + self.teacher_macs
        return (
            self.recipe.steps * ((new + replayed) * each + replayed * decoding) + recoded * self._recode_macs
        )

    @property
    def selection_macs(self) -> int:
        return self.sizing.selection_macs if self.sizing else 0

    @property
    def upkeep_macs(self) -> int:
        """For each incoming image, trained on or not: encoding it, decoding it, and finding it a place."""
        return self.selection_macs + self._recode_macs

    @property
    def _training_macs(self) -> int:
        """For a batch's worth of incoming images, in all of their passes."""
        recipe = self.recipe
        return recipe.epochs * self.batch_macs(recipe.batch, recipe.replay, recipe.batch * recipe.offline)

    def macs_at(self, share: float) -> int:
        """For each incoming image, if this share of the batches is trained on."""
        thousandths = round(share * SHARE_STEPS)
        if self.recipe.costs_by_the_task:  # the least that any task could come to
            once = 0 if self.recipe.task_steps else self.training.macs.total() * thousandths // SHARE_STEPS
            return self.upkeep_macs + once
        return self.upkeep_macs + ceil(self._training_macs * thousandths / (SHARE_STEPS * self.recipe.batch))

    def share_within(self, macs: int | None) -> float:
        """The largest share of the batches that `macs` an image pay for."""
        if macs is None:
            return 1.0
        if self.recipe.costs_by_the_task:  # nothing is lowered; `budget.tasks` checks each task
            return float(macs >= self.macs_per_image)
        thousandths = (macs - self.upkeep_macs) * self.recipe.batch * SHARE_STEPS // self._training_macs
        return min(max(thousandths, 0), SHARE_STEPS) / SHARE_STEPS

    @cached_property
    def macs_per_image(self) -> int:
        return self.macs_at(self.recipe.train_share)

    @property
    def macs(self) -> dict[str, int]:
        """`macs_per_image` by purpose."""
        recipe, by_action = self.recipe, {**self.training.macs, "teacher": self.teacher_macs}
        steps = round(recipe.train_share, 3) * recipe.steps * recipe.epochs
        passes = steps * (recipe.batch + recipe.replay) / recipe.batch
        macs = {action: int(passes * count) for action, count in by_action.items()}
        if self._recode_macs or self.composition:
            macs["coding"] = self.macs_per_image - self.selection_macs - sum(macs.values())
        macs["selection"] = self.selection_macs
        return {purpose: count for purpose, count in macs.items() if count}
