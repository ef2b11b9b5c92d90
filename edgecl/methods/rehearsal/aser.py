"""Adversarial Shapley value experience replay, ASER (Shim et al., 2021).

An example is worth replaying if, as a nearest neighbour, it helps other stored examples and stands in the way
of the new ones. It is worth keeping if it helps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import MethodCosts
from edgecl.buffer.codecs import Example
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.passes import candidates_for
from edgecl.engines.pytorch.replay import by_class
from edgecl.engines.pytorch.selector import exemplars_of
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.method import Method
from edgecl.recipe.fields import Settings

NEIGHBOURS = 3
SHAPLEY_COPIES = 12  # of a float for each pair of images, with the indices of a sort


def shapley_values(distances: Tensor, matches: Tensor) -> Tensor:
    """Each candidate's nearest-neighbour Shapley value for each point. All three are (points, candidates)."""
    order, count = distances.argsort(dim=1, stable=True), distances.shape[1]
    ranked, ranks = matches.float().gather(1, order), torch.arange(1, count + 1)
    shares = ranks.clamp(max=NEIGHBOURS) / (NEIGHBOURS * ranks)
    ranked[:, :-1] = ranked[:, :-1] - ranked[:, 1:]
    inward = ranked.mul_(shares).flip(1).cumsum(dim=1).flip(1)
    return torch.empty_like(inward).scatter_(1, order, inward)


class Neighbours:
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


class AserTrainer(Trainer):
    def sample_replay(self, images: Example, labels: list[int], count: int, budget: MacBudget) -> list[int]:
        looked = candidates_for(self.options["candidates"], len(images), self.recipe.batch)
        full = exemplars_of(self).offered > len(self.memory) > 0
        slots = list(dict.fromkeys(by_class(self.memory, looked * full, self.replay_generator)))
        if not 0 < count < (candidates := len(slots) // 2):
            return super().sample_replay(images, labels, count, budget)
        seen = Neighbours(self, slots, images, labels, budget)
        values = seen.values(range(candidates, len(slots) + len(images)), range(candidates))
        scores = values[: -len(images)].mean(dim=0) - values[-len(images) :].mean(dim=0)
        return [slots[place] for place in scores.argsort(descending=True, stable=True)[:count].tolist()]


class AserCosts(MethodCosts):
    def temporary_bytes(self) -> int:
        side = self.options["candidates"] + self.images
        return self.inference_bytes(side * (4 * self.features + SHAPLEY_COPIES * side))

    def step_macs(self, new: int, replayed: int, task: int) -> int:
        stored = candidates_for(self.options["candidates"], new, self.recipe.batch)
        distances: int = (stored + new) * (self.options["candidates"] + self.images + 2) * self.features
        return (stored + new) * self.forward_macs + stored * self.decoding_macs + distances


class Aser(Method):
    """Replay of the examples with the highest adversarial Shapley values."""

    name = "aser"
    costs = AserCosts

    def defaults(self, settings: Settings) -> Settings:
        return {"select": "aser"}

    def trainer(self) -> type[Trainer]:
        return AserTrainer
