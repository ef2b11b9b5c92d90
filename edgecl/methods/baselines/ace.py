"""Replay with asymmetric cross-entropy, ER-ACE (Caccia et al., 2022)."""

from collections.abc import Iterator
from dataclasses import replace

from edgecl.methods.baselines.replay import Replay
from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.traits import Traits


class Ace(Replay):
    """Replay in which new images compete only among their own classes. Both engines have the loss."""

    name = "ace"

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), asymmetric_loss=True)

    def refusals(self, recipe: Recipe) -> Iterator[str]:
        yield from super().refusals(recipe)
        if recipe.retrain:
            yield "retrain trains on the buffer alone, and method ace needs new images too"
