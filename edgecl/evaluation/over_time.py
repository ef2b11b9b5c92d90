"""Scores a learner during a stream, which shows the dips that scores after each task miss."""

import time
from collections import Counter
from statistics import fmean
from typing import Any

from edgecl.data.labels import Label
from edgecl.data.streams import Scenario
from edgecl.errors import InputError
from edgecl.learner.learner import Learner


class ScoresOverTime:
    """The accuracy on the classes so far, after each `every` images. Scoring never flushes the learner."""

    def __init__(self, learner: Learner, scenario: Scenario, every: int) -> None:
        if reason := learner.view.needs_tasks:
            raise InputError(f"--score-every needs a stream, and {reason}")
        self.images = len(scenario.tasks[0].train) * scenario.base  # received so far
        if every > (streamed := scenario.images - self.images):
            raise InputError(f"--score-every is {every:,}, and the stream has only {streamed:,} images")
        self.learner, self.scenario, self.every = learner, scenario, every
        self.images_until_next = every
        self.seconds = 0.0  # spent on scoring
        self.scores: list[dict[str, Any]] = []
        self._right: Counter[Label] = Counter()  # at the last scoring, by class
        self._tested: Counter[Label] = Counter()

    def advance(self, images: int) -> None:
        """Counts images that the learner has just received, and scores it if that is due."""
        self.images += images
        self.images_until_next -= images
        if not self.images_until_next:
            self.images_until_next = self.every
            self.score()

    def score(self) -> None:
        started, (right, tested) = time.perf_counter(), self._count_answers()
        if tested:
            lost = self._right.total() - sum(right[name] for name in self._tested)
            drop = lost / self._tested.total() if self._tested else None
            self.scores.append(
                {"images": self.images, "accuracy": right.total() / tested.total(), "drop": drop}
            )
        self._right, self._tested = right, tested
        self.seconds += time.perf_counter() - started

    def _count_answers(self) -> tuple[Counter[Label], Counter[Label]]:
        """The right answers and the test images of each class that the learner has met."""
        right: Counter[Label] = Counter()
        tested: Counter[Label] = Counter()
        known = set(self.learner.classes)
        for task in self.scenario.tasks:
            names = self.scenario.data.names(task.test.labels)
            if not known.isdisjoint(names):
                guesses = self.learner.predict(task.test.images)
                tested.update(name for name in names if name in known)
                right.update(name for name, guess in zip(names, guesses, strict=True) if name == guess)
        return right, tested

    def as_dict(self) -> dict[str, Any]:
        """The report's entry `over_time`."""
        falls = [score for score in self.scores if (score["drop"] or 0) > 0]
        worst = max(falls, key=lambda score: score["drop"], default={"drop": 0.0, "images": None})
        return {
            "every": self.every,
            "scores": self.scores,
            "mean_accuracy": fmean(score["accuracy"] for score in self.scores) if self.scores else None,
            "worst_drop": worst["drop"] if len(self.scores) > 1 else None,
            "worst_drop_at": worst["images"],
        }
