"""Dataset condensation with gradient matching, DCGM (Zhao et al., 2021): the baseline of CCMCL."""

from dataclasses import replace

from edgecl.methods.condensation.ccmcl import Ccmcl
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class Dcgm(Ccmcl):
    """Retraining on synthetic examples that are stored one by one."""

    name = "dcgm"

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), weighted_composites=False)
