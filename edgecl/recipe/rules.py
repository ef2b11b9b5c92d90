"""What completing a recipe needs from the methods. Callers pass `methods.registry.METHODS` down for it."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from edgecl.recipe.fields import Recipe, Settings
from edgecl.recipe.options import Option
from edgecl.recipe.traits import SelectionTraits, Traits


class MethodRules(Protocol):
    """The part of `methods.method.Method` that is about recipes. Its calls are described there."""

    def defaults(self, settings: Settings) -> Settings: ...

    def traits(self, settings: Settings) -> Traits: ...

    def refusals(self, recipe: Recipe) -> Iterable[str]: ...

    def replaces(self) -> Iterable[str]: ...


class SelectionRules(Protocol):
    """The part of `methods.method.Selection` that is about recipes."""

    @property
    def defaults(self) -> Settings: ...

    @property
    def traits(self) -> SelectionTraits: ...


class Rules(Protocol):
    """Finds a method or a selection by its name."""

    def method(self, name: str) -> MethodRules: ...

    def selection(self, name: str) -> SelectionRules | None:
        """The selection of this name; None for the buffer's own, which do not run the network."""

    def options(self, method: str) -> Mapping[str, Option]:
        """The fields beyond the core's that a recipe with this method has."""

    def fields(self, method: str) -> Mapping[str, Option]:
        """All the fields that a recipe with this method has."""
