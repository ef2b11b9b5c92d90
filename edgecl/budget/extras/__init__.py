"""What a comparison method needs beyond the plain step. Each has an Extra in its family's file."""

from math import prod
from typing import TYPE_CHECKING

from edgecl.models.layers import FLOAT_BYTES, Layer

if TYPE_CHECKING:
    from edgecl.budget.cost import Costs
    from edgecl.budget.tasks import TaskSize


class MethodCosts:
    """Every figure is an upper bound, and `kept` is exact. Tasks are counted from 0."""

    PHASES, EFFORT = 1, 1.0  # the most spells of training in a task, and their length over the recipe's

    def __init__(self, costs: "Costs") -> None:
        self.costs, self.recipe = costs, costs.recipe
        self.images = costs.recipe.batch + costs.recipe.replay
        self.parameters = sum(prod(shape) for layer in costs.layers for shape in layer.updated.values())
        self.largest_bytes = FLOAT_BYTES * max(layer.parameters for layer in costs.layers)
        self.features = prod(costs.layers[-1].input_shape)
        self.forward_macs = sum(layer.forward_macs for layer in costs.layers)
        self.decoding_macs = costs.capacity.codec.macs if costs.capacity else 0

    def network(self, task: int) -> tuple[Layer, ...]:
        return self.costs.layers

    def model_bytes(self, tasks: int) -> dict[str, int]:
        """Bytes by purpose that are part of the model after this many tasks."""
        return {}

    def persistent_bytes(self) -> int:
        """Beside every step."""
        return 0

    def temporary_bytes(self) -> int:
        """For work that takes turns with the steps."""
        return 0

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        return 0

    def image_macs(self) -> int:
        """To find each incoming image a place in the buffer."""
        return 0

    def task_macs(self, size: "TaskSize") -> int:
        return 0

    def inference_bytes(self, values: int) -> int:
        """For `methods.passes.inferred`, with this many floats in its result and beside it."""
        return self.costs.prediction.peak(self.images).total() + self.loading_bytes() + FLOAT_BYTES * values

    def loading_bytes(self) -> int:
        capacity = self.costs.capacity
        decoding = capacity.codec.scratch_bytes + capacity.scratch_bytes if capacity else 0
        return self.images * (self.costs.image_bytes + FLOAT_BYTES * self.features) + decoding
