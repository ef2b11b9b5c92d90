"""The costs of the parameter-isolation methods."""

from math import ceil, prod

from edgecl.budget.extras import MethodCosts
from edgecl.budget.tasks import TaskSize
from edgecl.methods.isolation import branches
from edgecl.models.layers import FLOAT_BYTES, Layer

CPG_GROWTHS, CPG_STAGES, CPG_MOST_HELD = 2, 3, 100
ROUTER_STEPS = 100


class Isolated(MethodCosts):
    FLOATS = MASKS = 0  # for each shared weight while a task is learned
    TEMPORARIES = 3  # of the largest tensor

    def own_bytes(self) -> int:
        """Of what each task has for itself, but for its outputs."""
        return sum(layer.stored_bytes for layer in self.costs.layers[:-1]) - FLOAT_BYTES * sum(
            self.matrices()
        )

    def matrices(self) -> list[int]:
        return [prod(layer.trained[f"{layer.name}.weight"]) for layer in branches.matrices(self.costs.layers)]

    def bit_a_weight(self) -> int:
        return sum(ceil(size / 8) for size in self.matrices())

    def units(self) -> list[int]:
        return [layer.shape[0] for layer in branches.matrices(self.costs.layers)]

    def mask_bytes(self, tasks: int) -> int:
        return 0

    def model_bytes(self, tasks: int) -> dict[str, int]:
        known = {layer.name for layer in self.costs.layers}
        added = (
            layer.stored_bytes
            for task in range(tasks)
            for layer in self.network(task)
            if layer.name not in known and not layer.frozen
        )
        own = self.own_bytes() * max(tasks - 1, 0) + sum(added)
        return {"the tasks' own weights": own, "masks": self.mask_bytes(tasks)}

    def persistent_bytes(self) -> int:
        each = FLOAT_BYTES * self.FLOATS + self.MASKS
        small = 2 * self.costs.layers[-1].stored_bytes + 12 * FLOAT_BYTES * sum(self.units())
        return each * sum(self.matrices()) + self.TEMPORARIES * self.largest_bytes + small


class Pnn(Isolated):
    TEMPORARIES = 0

    def network(self, task: int) -> tuple[Layer, ...]:
        return branches.progressive(self.costs.layers, task)

    def own_bytes(self) -> int:
        return sum(layer.stored_bytes for layer in self.costs.layers[:-1])


class CondConv(Pnn):
    def network(self, task: int) -> tuple[Layer, ...]:
        return branches.with_experts(self.costs.layers, task)


class Piggyback(Isolated):
    FLOATS, TEMPORARIES = 2, 2

    def mask_bytes(self, tasks: int) -> int:
        return self.bit_a_weight() * max(tasks - (not self.recipe.pretrained), 0)


class PackNet(Isolated):
    PHASES, FLOATS, MASKS, TEMPORARIES = 2, 1, 1, 1

    def mask_bytes(self, tasks: int) -> int:
        return self.bit_a_weight() * tasks.bit_length()


class Cpg(PackNet):
    PHASES, EFFORT, FLOATS, MASKS, TEMPORARIES = 1 + CPG_GROWTHS + CPG_STAGES, 2.0, 4, 3, 2

    def mask_bytes(self, tasks: int) -> int:
        return super().mask_bytes(tasks) + self.bit_a_weight() * max(tasks - 1, 0) + FLOAT_BYTES * bool(tasks)

    def persistent_bytes(self) -> int:
        return super().persistent_bytes() + self.own_bytes()

    def temporary_bytes(self) -> int:
        return self.inference_bytes(CPG_MOST_HELD * (self.costs.outputs + 8))

    def task_macs(self, size: TaskSize) -> int:
        return self.PHASES * min(size.images, CPG_MOST_HELD) * self.forward_macs


class Rmn(Isolated):
    PHASES, FLOATS, MASKS = 2, 2, 1

    def mask_bytes(self, tasks: int) -> int:
        return self.bit_a_weight() * tasks

    def persistent_bytes(self) -> int:
        return super().persistent_bytes() + self.images * self.costs.image_bytes * (
            self.recipe.scenario == "class"
        )


class Tfm(Isolated):
    MASKS, TEMPORARIES = 1, 2

    def mask_bytes(self, tasks: int) -> int:
        return tasks * sum(ceil(units / 8) for units in self.units())

    def persistent_bytes(self) -> int:
        """A dense layer's gates are folded into a copy of its weights."""
        dense = (layer.stored_bytes for layer in self.costs.layers[:-1] if layer.kind == "dense")
        return super().persistent_bytes() + sum(dense)


class Hat(Tfm):
    PHASES = 2

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        return sum(layer.forward_macs for layer in self.costs.layers[:-1] if layer.kind == "dense")


class Gating(Tfm):
    PHASES = 2

    def network(self, task: int) -> tuple[Layer, ...]:
        return branches.with_gates(self.costs.layers, task)

    def model_bytes(self, tasks: int) -> dict[str, int]:
        routing = FLOAT_BYTES * tasks * (tasks * self.features + 1) * self.recipe.rehearses
        return super().model_bytes(tasks) | {"task classifier": routing}

    def persistent_bytes(self) -> int:
        return super().persistent_bytes() + 4 * FLOAT_BYTES * self.images * sum(self.units())

    def temporary_bytes(self) -> int:
        tasks, examples = self.recipe.max_tasks, self.recipe.candidates
        values = (examples + 3 * tasks + 3) * (tasks + 1) * self.features + 4 * examples * (tasks + 4)
        return self.inference_bytes(values) * self.recipe.rehearses

    def task_macs(self, size: TaskSize) -> int:
        tasks, forward = size.earlier_tasks + 1, sum(layer.forward_macs for layer in self.network(0))
        each = forward + self.decoding_macs + (2 * ROUTER_STEPS + 1) * tasks * self.features
        return self.recipe.candidates * tasks * each * self.recipe.rehearses
