"""Joint training: the upper bound, which keeps every image and learns them all again after each task."""

from collections.abc import Iterator
from dataclasses import replace

from edgecl.methods.baselines.retraining import Retraining
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits


class Joint(Retraining):
    """Retraining on all images so far. They are outside the buffer limit."""

    name = "joint"
    store = "raw"

    def defaults(self, settings: Settings) -> Settings:
        return {**super().defaults(settings), "select": "random", "replay_by": "example"}

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), unlimited_buffer=True)

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.select != "random" or recipe.keep_per_class:
            yield "method joint keeps every image, so select and keep_per_class cannot be changed"
