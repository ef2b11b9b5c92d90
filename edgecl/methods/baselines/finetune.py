"""Fine-tuning: the lower bound, which does nothing against forgetting."""

from dataclasses import replace

from edgecl.methods.baselines.replay import Replay
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import Traits


class Finetune(Replay):
    """The plain training step with no buffer."""

    name = "finetune"

    def traits(self, settings: Settings) -> Traits:
        return replace(super().traits(settings), keeps_buffer=False)
