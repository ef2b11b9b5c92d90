"""Adversarial Shapley value experience replay (Shim et al., 2021).

An example is worth replaying if, as a nearest neighbour, it helps other stored examples and stands in the way
of the new ones. It is worth keeping if it helps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from edgecl.budget.extras.rehearsal import candidates_for
from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.replay import by_class, by_example
from edgecl.engines.pytorch.selector import BatchSelector, exemplars_of
from edgecl.engines.pytorch.trainer import Trainer

NEIGHBOURS = 3


def shapley_values(distances: Tensor, matches: Tensor) -> Tensor:
    """Both are (points to classify, candidates), and so is each candidate's worth to each point."""
    order, count = distances.argsort(dim=1, stable=True), distances.shape[1]
    ranked, ranks = matches.float().gather(1, order), torch.arange(1, count + 1)
    shares = ranks.clamp(max=NEIGHBOURS) / (NEIGHBOURS * ranks)
    ranked[:, :-1] = ranked[:, :-1] - ranked[:, 1:]
    inward = ranked.mul_(shares).flip(1).cumsum(dim=1).flip(1)
    return torch.empty_like(inward).scatter_(1, order, inward)


class _Seen:
    """The features and labels of some stored examples, and then of the new images."""

    def __init__(
        self, trainer: Trainer, slots: list[int], images: Example, labels: list[int], budget: MacBudget
    ):
        old = passes.features(trainer, trainer.weights, slots, passes.stored(trainer, budget), budget)
        new = passes.features(
            trainer, trainer.weights, range(len(images)), lambda rows: images[[*rows]], budget
        )
        self.features = torch.cat([old, new])
        self.labels, self.budget = torch.tensor(passes.labels_of(trainer, slots) + labels), budget

    def values(self, points: Sequence[int], candidates: Sequence[int]) -> Tensor:
        rows, columns = torch.tensor(points), torch.tensor(candidates)
        theirs = self.features[columns]
        self.budget.spend((len(points) + 1) * theirs.numel())
        lengths = torch.bmm(theirs[:, None], theirs[:, :, None]).flatten()
        distances = torch.addmm(
            lengths, self.features[rows], theirs.T, alpha=-2
        )  # less each point's own length
        return shapley_values(distances, self.labels[rows, None] == self.labels[columns])


class Aser(Trainer):
    def sample_replay(self, images: Example, labels: list[int], count: int, budget: MacBudget) -> list[int]:
        looked = candidates_for(self.recipe.candidates, len(images), self.recipe.batch)
        full = exemplars_of(self).offered > len(self.memory) > 0
        slots = list(dict.fromkeys(by_class(self.memory, looked * full, self.replay_generator)))
        if not 0 < count < (candidates := len(slots) // 2):
            return super().sample_replay(images, labels, count, budget)
        seen = _Seen(self, slots, images, labels, budget)
        values = seen.values(range(candidates, len(slots) + len(images)), range(candidates))
        scores = values[: -len(images)].mean(dim=0) - values[-len(images) :].mean(dim=0)
        return [slots[place] for place in scores.argsort(descending=True, stable=True)[:count].tolist()]


class AserUpdate(BatchSelector):
    def choose(
        self, trainer: Trainer, records: list[bytes], images: Example, labels: list[int], budget: MacBudget
    ) -> None:
        exemplars, memory, recipe = exemplars_of(trainer), trainer.memory, trainer.recipe
        while records and exemplars.store.has_room(len(records[0])):
            exemplars.add(records[0])
            records, images, labels = records[1:], images[1:], labels[1:]
        half = candidates_for(recipe.candidates, len(records), recipe.batch) // 2
        if not half or budget.balance < len(records) * trainer.costs.selection_macs:
            return
        rivals = by_example(memory, min(half, len(memory)), exemplars.generator)
        judges = list(dict.fromkeys(by_class(memory, half, exemplars.generator)))
        seen, first = _Seen(trainer, rivals + judges, images, labels, budget), len(rivals) + len(judges)
        newcomers = range(first, first + len(records))
        # A class with less than its share judges too, or its images would never be worth anything.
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
