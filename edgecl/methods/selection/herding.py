"""Herding (Rebuffi et al., 2017): of each class, the examples whose mean stays nearest to the class' own.

Every class has an equal share of the buffer. Its examples lie in the order of their choice, so it shrinks by
losing the last.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import MethodCosts
from edgecl.buffer.store import record
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.selector import Selector, exemplars_of
from edgecl.engines.pytorch.trainer import Task
from edgecl.methods.method import Selection
from edgecl.recipe.fields import Settings
from edgecl.recipe.traits import SelectionTraits


def herded(features: Tensor, budget: MacBudget) -> Iterator[int]:
    """Yields the rows of `features`, which have a length of 1, in herding's order: the best first."""
    mean, taken = features.mean(dim=0), torch.zeros(len(features))
    lacking = mean.clone()
    for _ in range(len(features)):
        budget.spend(features.numel())
        row = int(torch.addmv(taken, features, lacking).argmax())
        taken[row] = -torch.inf
        lacking.add_(mean).sub_(features[row])
        yield row


class HerdingSelector(Selector):
    def store_task(self, task: Task, advance: Callable[[], object]) -> None:
        trainer, exemplars = self.trainer, exemplars_of(self.trainer)
        store = exemplars.store
        arriving = set(task.labels)
        classes = len({*store.classes(), *arriving})
        room = (len(store.array) - store.header_length) // classes
        slots = min(max(len(store.ends) // classes, 1), trainer.recipe.keep_per_class or len(store.ends))
        lengths, counts = Counter[int](), Counter[int]()

        def takes(label: int, length: int, share: float = 1) -> bool:
            """Whether a class has room for one more.

            Its first always fits, and after one refusal none does.
            """
            lengths[label], counts[label] = lengths[label] + length, counts[label] + 1
            return counts[label] == 1 or (lengths[label] <= share * room and counts[label] <= share * slots)

        store.keep_only(lambda label, length: takes(label, length, 0.5 if label in arriving else 1))
        lengths.clear()
        counts.clear()
        for slot in range(len(store)):
            takes(int(store.labels[slot]), store.record_bytes(slot))

        for label in sorted(arriving):
            order = trainer.order_generator.permutation(len(task.labels))
            pool = list(
                islice((row for row in order if task.labels[row] == label), trainer.options["candidates"])
            )
            features = passes.features(trainer, trainer.trained_weights, pool, task.images.take, task.budget)
            for place in herded(passes.directions(features), task.budget):
                (payload,) = exemplars.recode(task.images.take([pool[place]]), task.budget)
                packed = record(label, payload, exemplars.codec.fixed_length) if payload else b""
                if packed and not (takes(label, len(packed)) and store.has_room(len(packed))):
                    break
                if packed:
                    exemplars.add(packed)
            del features
            for _ in range(task.labels.count(label)):
                advance()


class HerdingCosts(MethodCosts):
    def temporary_bytes(self) -> int:
        return self.inference_bytes((self.options["candidates"] + 4) * (self.features + 8))

    def image_macs(self) -> int:
        return self.forward_macs + int(self.options["candidates"]) * self.features


class Herding(Selection):
    costs = HerdingCosts
    selector = HerdingSelector
    traits = SelectionTraits(whole_task=True)

    @property
    def defaults(self) -> Settings:
        return {"candidates": 500}
