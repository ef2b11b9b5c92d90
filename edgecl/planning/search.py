"""Successive halving: all candidates learn a short stream, and the better half a longer one."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import ceil, log2

import numpy as np

from edgecl.budget.cost import Costs
from edgecl.data.dataset import Dataset
from edgecl.errors import DoesNotFit, InputError
from edgecl.evaluation.run import Deadline, OutOfTime
from edgecl.planning.trial import Figures, Trial, run_trial

FEWEST_A_CLASS = 10
IMAGE_MACS, STEP_MACS = 5e6, 20e6  # the overhead of an image and of a step, as the MACs that take as long
FIRST_MACS_PER_SECOND = 10e9  # until it has been timed
MARGIN = 0.8  # of the time that is left


@dataclass
class Candidate:
    why: str
    costs: Costs
    trial: Trial
    rounds: list[Figures] = field(default_factory=list)
    failure: str = ""

    def rank(self) -> tuple[int, float, float]:
        """A sort key: more rounds survived is better, then more accurate, then cheaper."""
        last = self.rounds[-1] if self.rounds else {"final_accuracy": 0, "macs_per_image": 0}
        return len(self.rounds), last["final_accuracy"], -last["macs_per_image"]


def search(
    candidates: list[Candidate], data: Dataset, seconds: float, note: Callable[[str], None]
) -> list[int]:
    """Runs the search, fills in the candidates' rounds, and returns each round's images of a class.

    They are scored on `data.test`, and the first candidate is in every round. A round that the time cuts
    short counts only if it is the first.
    """
    deadline, pace = Deadline(time.monotonic() + seconds), _Pace(data)
    most = candidates[0].trial.stream["per_class"] or int(np.bincount(data.train.labels).max())
    running, sizes = list(candidates), list[int]()
    for left in range(max(ceil(log2(len(candidates))), 1), 0, -1):
        paid_for = pace.images_a_class(running, MARGIN * deadline.seconds_left() / left)
        size = min(max(paid_for, FEWEST_A_CLASS, *sizes), most)
        note(f"round {len(sizes) + 1}: {len(running)} recipes on {size:,} images a class")
        results = []
        try:
            for candidate in running:
                # Each round has a seed of its own, so that one on the same images is a second opinion.
                stream = candidate.trial.stream | {"per_class": size}
                stream["seed"] += len(sizes)
                started = time.monotonic()
                try:
                    results.append(
                        (candidate, run_trial(replace(candidate.trial, stream=stream), data, deadline))
                    )
                except (InputError, DoesNotFit) as error:
                    candidate.failure = str(error)
                else:
                    pace.note(candidate, size, time.monotonic() - started)
        except OutOfTime:
            if sizes:
                break
            running = []
        for candidate, figures in results:
            candidate.rounds.append(figures)
        sizes.append(size)
        ranked = sorted((each for each in running if not each.failure), key=Candidate.rank, reverse=True)
        running = [each for each in ranked if each is candidates[0] or ranked.index(each) < len(ranked) / 2]
        if len(running) < 2:
            break
    return sizes


class _Pace:
    """How fast this machine is, from the trials so far."""

    def __init__(self, data: Dataset) -> None:
        self.classes, self.scored = len(data.classes), 3 * len(data.test or ())
        self.seconds_a_mac: dict[int, float] = {}  # small steps are slower, so each candidate has its own

    def _macs(self, candidate: Candidate, size: int) -> float:
        costs = candidate.costs
        steps = costs.recipe.steps * costs.recipe.epochs * costs.recipe.train_share / costs.recipe.batch
        learning = (costs.macs_per_image + steps * STEP_MACS) * (
            10 if candidate.trial.rehearse else 1
        ) + IMAGE_MACS
        return size * self.classes * learning + self.scored * costs.prediction.macs.total()

    def note(self, candidate: Candidate, size: int, seconds: float) -> None:
        self.seconds_a_mac[id(candidate)] = seconds / self._macs(candidate, size)

    def images_a_class(self, running: list[Candidate], seconds: float) -> int:
        paces = [self.seconds_a_mac.get(id(each), 1 / FIRST_MACS_PER_SECOND) for each in running]
        none, one = (np.dot(paces, [self._macs(each, size) for each in running]) for size in (0, 1))
        return int((seconds - none) / (one - none))
