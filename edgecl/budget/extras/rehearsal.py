"""The costs of the rehearsal methods, and of the selections that run the network."""

from edgecl.budget.extras import MethodCosts
from edgecl.budget.tasks import TaskSize
from edgecl.models.layers import FLOAT_BYTES

GEM_SWEEPS = 20
BIC_STEPS, BIC_MOST_HELD = 200, 10  # the latter of a class
GSS_BATCH = 10
SHAPLEY_COPIES = 12  # of a float for each pair of images, with the indices of a sort


def candidates_for(candidates: int, new: int, batch: int) -> int:
    """A short batch pays for fewer."""
    return candidates * min(new, batch) // batch


class Mir(MethodCosts):
    def temporary_bytes(self) -> int:
        ranking = self.inference_bytes(4 * max(self.recipe.candidates, self.images) * self.costs.outputs)
        return FLOAT_BYTES * self.parameters + max(self.costs.training.peak(self.images).total(), ranking)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        candidates = candidates_for(self.recipe.candidates, new, self.recipe.batch)
        return new * self.costs.training.macs.total() + 2 * candidates * (
            self.forward_macs + self.decoding_macs
        )


class Aser(MethodCosts):
    def temporary_bytes(self) -> int:
        side = self.recipe.candidates + self.images
        return self.inference_bytes(side * (4 * self.features + SHAPLEY_COPIES * side))

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        stored = candidates_for(self.recipe.candidates, new, self.recipe.batch)
        distances = (stored + new) * (self.recipe.candidates + self.images + 2) * self.features
        return (stored + new) * self.forward_macs + stored * self.decoding_macs + distances


class AserUpdate(Aser):
    def step_macs(self, new: int, replayed: int, task: int) -> int:
        return 0

    def image_macs(self) -> int:
        return -(-super().step_macs(self.recipe.batch, 0, 0) // self.recipe.batch)


class AveragedGem(MethodCosts):
    def constraints(self, task: int) -> int:
        return 1

    def persistent_bytes(self) -> int:
        vectors = 1 + self.constraints(self.recipe.max_tasks - 1)
        return FLOAT_BYTES * (vectors * self.parameters + self.images * self.costs.outputs)

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        count = min(self.constraints(task), replayed)
        passes = count * (new + replayed) * self.costs.training.macs.total() * self.costs.has_batch_norm
        return passes + count * ((count + 2) * self.parameters + GEM_SWEEPS * count)


class Gem(AveragedGem):
    def constraints(self, task: int) -> int:
        return min(task, self.images)


class Gss(MethodCosts):
    def temporary_bytes(self) -> int:
        vectors = 1 + max(self.recipe.candidates // GSS_BATCH, 1)
        odds = 32 * (self.costs.capacity.slots if self.costs.capacity else 0)
        images = max(self.images, GSS_BATCH)
        temporary = self.costs.training.peak(images).total() + GSS_BATCH * self.costs.image_bytes
        return FLOAT_BYTES * vectors * self.parameters + temporary + self.loading_bytes() + odds

    def batch_macs(self, new: int) -> int:
        batches, each = max(self.recipe.candidates // GSS_BATCH, 1), self.costs.training.macs.total()
        stored = batches * (GSS_BATCH * (each + self.decoding_macs) + self.parameters)
        return stored + 2 * new * each + (new + 1) * (batches + 1) * self.parameters

    def image_macs(self) -> int:
        return -(-self.batch_macs(self.recipe.batch) // self.recipe.batch)


class Herding(MethodCosts):
    def temporary_bytes(self) -> int:
        return self.inference_bytes((self.recipe.candidates + 4) * (self.features + 8))

    def image_macs(self) -> int:
        return self.forward_macs + self.recipe.candidates * self.features


class Icarl(MethodCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"class means": FLOAT_BYTES * self.costs.outputs * self.features * bool(tasks)}

    def temporary_bytes(self) -> int:
        return self.inference_bytes((2 * self.images + self.costs.outputs) * self.features)

    def task_macs(self, size: TaskSize) -> int:
        stored = min(size.stored + size.images, self.costs.capacity.slots if self.costs.capacity else 0)
        return stored * (self.forward_macs + self.decoding_macs)


class Bic(MethodCosts):
    def model_bytes(self, tasks: int) -> dict[str, int]:
        return {"bias corrections": 2 * FLOAT_BYTES * tasks}

    def persistent_bytes(self) -> int:
        return 2 * self.costs.layers[-1].stored_bytes  # the corrected head

    def temporary_bytes(self) -> int:
        return self.inference_bytes(4 * BIC_MOST_HELD * self.costs.outputs * (self.costs.outputs + 4))

    def task_macs(self, size: TaskSize) -> int:
        held = BIC_MOST_HELD * (size.earlier_classes + size.classes) * bool(size.earlier_classes)
        return held * (self.forward_macs + self.decoding_macs + BIC_STEPS * size.classes)


class Bsil(MethodCosts):
    pass
