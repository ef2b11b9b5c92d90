"""The costs of the regularisers. A teacher is counted with the plain step's."""

from edgecl.budget.extras import MethodCosts
from edgecl.budget.tasks import TaskSize
from edgecl.models.layers import FLOAT_BYTES


class Ewc(MethodCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        copies = min(tasks, 1) if self.recipe.merge else tasks
        return {"Fisher values and anchors": 2 * FLOAT_BYTES * self.parameters * copies}

    def persistent_bytes(self) -> int:
        return self.largest_bytes

    def task_macs(self, size: TaskSize) -> int:
        return min(size.images, self.recipe.candidates) * self.costs.training.macs.total()


class Si(MethodCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"importances and anchors": 2 * FLOAT_BYTES * self.parameters * bool(tasks)}

    def persistent_bytes(self) -> int:
        return FLOAT_BYTES * self.parameters + 2 * self.largest_bytes


class Lwf(MethodCosts):
    pass


class Sync(MethodCosts):
    """The plain step ends at the features, so the head is counted here."""

    def _vectors(self, images: int) -> int:
        return images if self.recipe.sync_over == "images" else self.features

    def persistent_bytes(self) -> int:
        pairs, values = self._vectors(self.images) ** 2, self.images * (self.features + self.costs.outputs)
        return 2 * self.costs.layers[-1].stored_bytes + FLOAT_BYTES * (4 * pairs + 5 * values)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        images = new + replayed
        return (
            images
            * self.features
            * (3 * self.costs.outputs + 2 * self._vectors(images))
            * bool(self.recipe.sync)
        )
