"""Condensed Composite Memory Continual Learning, CCMCL: the thesis' chapter 6.

A composite store goes with other methods too, so condensing is in engines/pytorch/condense.
"""

from edgecl.methods.baselines.retraining import Retraining
from edgecl.recipe.fields import Settings

TASK_STEPS = 500


class Ccmcl(Retraining):
    """Retraining on synthetic examples, each a weighted sum of its class's components."""

    name = "ccmcl"
    store = "composite"

    def defaults(self, settings: Settings) -> Settings:
        return {**super().defaults(settings), "task_steps": 0 if "epochs" in settings else TASK_STEPS}
