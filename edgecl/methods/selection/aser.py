"""The buffer update of ASER (Shim et al., 2021): keep the examples that help most as nearest neighbours."""

from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch.passes import candidates_for
from edgecl.engines.pytorch.replay import by_class, by_example
from edgecl.engines.pytorch.selector import BatchSelector, exemplars_of
from edgecl.methods.method import Selection
from edgecl.methods.rehearsal.aser import AserCosts, Neighbours


class AserSelector(BatchSelector):
    def choose(self, records: list[bytes], images: Example, labels: list[int], budget: MacBudget) -> None:
        trainer = self.trainer
        exemplars, memory, recipe = exemplars_of(trainer), trainer.memory, trainer.recipe
        while records and exemplars.store.has_room(len(records[0])):
            exemplars.add(records[0])
            records, images, labels = records[1:], images[1:], labels[1:]
        half = candidates_for(trainer.options["candidates"], len(records), recipe.batch) // 2
        if not half or budget.balance < len(records) * trainer.costs.selection_macs:
            return
        rivals = by_example(memory, min(half, len(memory)), exemplars.generator)
        judges = list(dict.fromkeys(by_class(memory, half, exemplars.generator)))
        seen, first = Neighbours(trainer, rivals + judges, images, labels, budget), len(rivals) + len(judges)
        newcomers = range(first, first + len(records))
        # Images of a class with less than its share are evaluation points too, or they would always score 0.
        rare = [
            row for row in newcomers if memory.class_size(labels[row - first]) * trainer.classes < len(memory)
        ]
        scores = seen.values([*range(len(rivals), first), *rare], [*range(len(rivals)), *newcomers]).sum(
            dim=0
        )

        staying, leaving = dict(enumerate(records, start=len(rivals))), list[int]()
        for place in scores.argsort(stable=True).tolist():
            if exemplars.store.has_room_without(leaving, [*map(len, staying.values())]):
                break
            if staying.pop(place, None) is None:
                leaving.append(rivals[place])
        for slot in sorted(leaving, reverse=True):
            exemplars.store.remove(slot)
        for packed in staying.values():
            exemplars.add(packed)


class AserSelectionCosts(AserCosts):
    def step_macs(self, new: int, replayed: int, task: int) -> int:
        return 0

    def image_macs(self) -> int:
        return -(-super().step_macs(self.recipe.batch, 0, 0) // self.recipe.batch)


class AserSelection(Selection):
    costs = AserSelectionCosts
    selector = AserSelector
