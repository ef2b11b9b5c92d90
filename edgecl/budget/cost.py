"""The cost model: what a recipe needs under a step plan, from the layer list alone."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod

from edgecl.budget.schedule import Schedule, StepPlan, prediction_schedule, training_schedule
from edgecl.buffer.sizing import Sizing
from edgecl.models.layers import Layer
from edgecl.recipe import Recipe

SMALL_ARRAYS_BYTES = 8192  # labels, draws, index vectors and the like, which are not counted one by one
LARGEST_PREDICTION_BATCH = 64  # more is no faster
SHARE_STEPS = 1000  # `train_share` counts in thousandths


@dataclass(frozen=True)
class Costs:
    """Every figure is an upper bound. `sizing` is None for a method that keeps no buffer."""

    layers: tuple[Layer, ...]
    recipe: Recipe
    plan: StepPlan
    sizing: Sizing | None

    @cached_property
    def training(self) -> Schedule:
        return training_schedule(self.layers, self.plan)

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
        """The weights and statistics, and their average if there is one."""
        return self.weight_bytes * (2 if self.recipe.average else 1)

    @cached_property
    def _resident(self) -> dict[str, int]:
        return {
            "weights": self.weight_bytes,
            "averaged weights": self.model_bytes - self.weight_bytes,
            "buffer index and caches": self.sizing.cache_bytes if self.sizing else 0,
            "waiting images": self.recipe.batch * self.image_bytes,
            "small arrays": SMALL_ARRAYS_BYTES + (self.layers[-1].output_bytes if self.recipe.prior else 0),
        }

    @cached_property
    def _passing(self) -> dict[str, int]:
        """Gathering a batch, training on it and storing it take turns, so only the largest need counts."""
        images, sizing = self.recipe.batch + self.recipe.replay, self.sizing
        payloads = self.recipe.batch * sizing.codec.longest if sizing else 0
        batch = {"the step's images": images * self.image_bytes + payloads}
        # Augmenting holds an image as decoded, and after each of its two moves.
        gathering = batch | {"scratch": 3 * self.image_bytes + (sizing.codec.scratch_bytes if sizing else 0)}
        training = batch | dict(sorted(self.training.peak(images).items()))
        storing = {"the step's images": payloads, "scratch": sizing.scratch_bytes if sizing else 0}
        return max(gathering, training, storing, key=lambda need: sum(need.values()))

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

    def step_macs(self, new: int, replayed: int) -> int:
        """Training on one batch, in all of its steps."""
        decoding = replayed * self.sizing.codec.macs if self.sizing else 0
        return self.recipe.steps * ((new + replayed) * self.training.macs.total() + decoding)

    @property
    def selection_macs(self) -> int:
        return self.sizing.selection_macs if self.sizing else 0

    @property
    def upkeep_macs(self) -> int:
        """For each incoming image, trained on or not: encoding it, decoding it, and finding it a place."""
        return self.selection_macs + (2 * self.sizing.codec.macs if self.sizing else 0)

    def macs_at(self, share: float) -> int:
        """For each incoming image, if this share of the batches is trained on."""
        step = self.step_macs(self.recipe.batch, self.recipe.replay)
        return self.upkeep_macs + ceil(step * round(share * SHARE_STEPS) / (SHARE_STEPS * self.recipe.batch))

    def share_within(self, macs: int | None) -> float:
        """The largest share of the batches that `macs` an image pay for."""
        if macs is None:
            return 1.0
        step = self.step_macs(self.recipe.batch, self.recipe.replay)
        thousandths = (macs - self.upkeep_macs) * self.recipe.batch * SHARE_STEPS // step
        return min(max(thousandths, 0), SHARE_STEPS) / SHARE_STEPS

    @cached_property
    def macs_per_image(self) -> int:
        return self.macs_at(self.recipe.train_share)

    @property
    def macs(self) -> dict[str, int]:
        """`macs_per_image` by purpose."""
        recipe, by_action = self.recipe, self.training.macs
        passes = round(recipe.train_share, 3) * recipe.steps * (recipe.batch + recipe.replay) / recipe.batch
        macs = {action: int(passes * by_action[action]) for action in ("forward", "backward", "recompute")}
        if self.sizing and self.sizing.codec.macs:
            macs["coding"] = self.macs_per_image - self.selection_macs - sum(macs.values())
        macs["selection"] = self.selection_macs
        return {purpose: count for purpose, count in macs.items() if count}
