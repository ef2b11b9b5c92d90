"""The protocol of a backbone: a pretrained network that a learner starts from."""

from typing import Protocol

from edgecl.models.layers import Layers
from edgecl.models.weights import Arrays
from edgecl.recipe.fields import Shape


class Backbone(Protocol):
    """A reader of a pretrained network. The engines run it as the first layers of their one list."""

    @property
    def name(self) -> str:
        """Its name in states and reports, which hold no local path."""

    def __hash__(self) -> int: ...

    def layers(self, input_shape: Shape) -> Layers:
        """Its layers, up to the features. They need no file, so that `profile` reads none."""

    def arrays(self, input_shape: Shape) -> Arrays:
        """Those layers' weights and statistics, with the input's normalisation."""
