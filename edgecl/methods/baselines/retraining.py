"""The base of the methods that start the network afresh after each task, and train it on the buffer alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import ClassVar

from edgecl.methods.baselines.replay import Replay
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits


class Retraining(Replay):
    """A method that retrains on one kind of store, which cannot be changed."""

    store: ClassVar[str]

    def defaults(self, settings: Settings) -> Settings:
        return {"store": self.store, "retrain": True}

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), offline=True, runs_in_c=False)

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.store != self.store or not recipe.retrain:
            yield f"method {self.name} retrains on store {self.store}; leave store and retrain unset"

    def replaces(self) -> Iterable[str]:
        return ("store", "select", "keep_per_class")
