"""Experience replay: each step mixes new images with stored ones."""

from typing import ClassVar

from edgecl.budget.method_costs import MethodCosts, PlainCosts
from edgecl.methods.method import Method
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class Replay(Method):
    """The plain training step, which every store, frozen blocks and the C library go with."""

    name = "replay"
    costs: ClassVar[type[MethodCosts]] = PlainCosts

    def traits(self, settings: Settings) -> Traits:
        return Traits(whole_network=False, own_tensors=False, runs_in_c=True)
