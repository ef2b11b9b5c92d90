"""Streaming linear discriminant analysis, SLDA (Hayes and Kanan, 2020), on the features of frozen blocks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edgecl.budget.method_costs import PlainCosts, StepCosts
from edgecl.errors import InputError
from edgecl.methods.method import Method
from edgecl.models.layers import FLOAT_BYTES
from edgecl.recipe.fields import BLOCKS, Recipe, Settings
from edgecl.recipe.traits import Traits

if TYPE_CHECKING:  # it loads torch, which `profile` does without
    from edgecl.engines.pytorch.trainer import Trainer

MOST_FEATURES = 4096


class SldaCosts(PlainCosts):
    def __init__(self, step: StepCosts) -> None:
        super().__init__(step)
        if self.features > MOST_FEATURES:
            raise InputError(f"method slda takes at most {MOST_FEATURES:,} features, not {self.features:,}")

    def model_bytes(self, tasks: int) -> dict[str, int]:
        floats = (self.features + self.outputs) * self.features
        return {"class means and scatter": FLOAT_BYTES * floats + 8 * self.outputs}  # and a count a class

    def temporary_bytes(self) -> int:
        """The bytes of the covariance and its factor, or of the factor, centred means and solution."""
        return FLOAT_BYTES * self.features * (self.features + max(self.features, 2 * self.outputs) + 3)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        """The MACs to add the images to the scatter, factor it, and solve for each class's weights."""
        side = self.features
        return (new + self.outputs) * side**2 + (side**3 - side) // 6 + self.outputs * side


class Slda(Method):
    """A mean for each class and one covariance for all, from which the last layer is solved."""

    name = "slda"
    costs = SldaCosts

    def defaults(self, settings: Settings) -> Settings:
        return {"average": 0, "prior": False}

    def traits(self, settings: Settings) -> Traits:
        return Traits(
            keeps_buffer=False,
            closed_form=True,
            whole_network=False,
            own_tensors=False,
            per_class=("means", "counts"),
        )

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.frozen != (blocks := recipe.blocks or BLOCKS[recipe.model]):
            yield f"method slda learns the last layer alone, so frozen must be {blocks}"
        if recipe.average or recipe.prior or recipe.momentum or recipe.steps > 1:
            yield "method slda takes no SGD steps; leave average, prior, momentum and steps unset"

    def trainer(self) -> "type[Trainer]":
        from edgecl.engines.pytorch.discriminant import DiscriminantTrainer

        return DiscriminantTrainer
