"""The one run loop: learn each task, then score every task so far."""

import time
from collections import Counter
from dataclasses import dataclass
from math import inf
from typing import Any

from tqdm import tqdm

from edgecl.budget.usage import Usage
from edgecl.data.dataset import Dataset, Split
from edgecl.data.labels import Label
from edgecl.data.streams import Scenario
from edgecl.evaluation.over_time import ScoresOverTime
from edgecl.learner.learner import Learner
from edgecl.support.progress import progress_bar

Confusion = Counter[tuple[Label, Label]]  # (true, predicted) -> test images

IMAGES_PER_CALL = 50  # how often the bar moves; the result does not depend on it


@dataclass(frozen=True)
class Stage:
    """The scores and the usage after one task."""

    accuracies: list[float | None]  # on each task; None for those to come, whose classes have no output yet
    confusion: Confusion
    mistakes: list[dict[str, Any]]  # of the last stage alone; `row` counts within the test images of `task`
    usage: Usage
    learn_seconds: float


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Deadline:
    at: float = inf  # on the monotonic clock

    def seconds_left(self) -> float:
        return self.at - time.monotonic()

    def check(self) -> None:
        if self.seconds_left() < 0:
            raise OutOfTime


NEVER = Deadline()


def stream(
    learner: Learner,
    data: Dataset,
    split: Split,
    bar: "tqdm[Any]",
    deadline: Deadline = NEVER,
    over_time: ScoresOverTime | None = None,
) -> None:
    start = 0
    while start < len(split):
        deadline.check()
        end = start + min(IMAGES_PER_CALL, over_time.images_until_next if over_time else IMAGES_PER_CALL)
        labels = split.labels[start:end]
        learner.learn(split.images[start:end], data.names(labels))
        bar.update(len(labels))
        if over_time:
            over_time.advance(len(labels))
        start = end


def run_tasks(
    learner: Learner,
    scenario: Scenario,
    progress: bool = False,
    rehearse: bool = False,
    deadline: Deadline = NEVER,
    over_time: ScoresOverTime | None = None,
    **options: Any,
) -> list[Stage]:
    """Learns and scores each task. `options` go to `learn_task`.

    The learner is told the tasks only if it needs them, and in a base phase. A stream is flushed before
    scoring, so each task's costs are its own.
    """
    stages, data, by_task = [], scenario.data, learner.view.needs_tasks
    for index, task in enumerate(scenario.tasks):
        deadline.check()
        started, base = time.perf_counter(), scenario.base and not index
        scoring_before = over_time.seconds if over_time else 0
        if by_task or base:
            labels = data.names(task.train.labels)
            learner.learn_task(task.train.images, labels, base=base, progress=progress, **options)
            if over_time:
                over_time.score()  # the first drop is from where the base phase ended
        else:
            with progress_bar(len(task.train), progress, f"task {index + 1}/{len(scenario.tasks)}") as bar:
                stream(learner, data, task.train, bar, deadline, over_time)
                learner.flush()
        if rehearse and not base:
            learner.rehearse()
        seconds = time.perf_counter() - started - (over_time.seconds - scoring_before if over_time else 0)
        stages.append(Stage(*_scores(learner, scenario, index), learner.usage(), seconds))
    return stages


def _scores(
    learner: Learner, scenario: Scenario, stage: int
) -> tuple[list[float | None], Confusion, list[dict[str, Any]]]:
    accuracies: list[float | None] = [None] * len(scenario.tasks)
    confusion: Confusion = Counter()
    mistakes = []
    for index, task in enumerate(scenario.tasks):
        # A later task can be scored only if its classes are known already, as a domain's are.
        if len(task.test) and (index <= stage or scenario.kind == "domain"):
            answers = list(learner.view.answers(task.test.images, index if scenario.kind == "task" else None))
            labels = scenario.data.names(task.test.labels)
            pairs = [(true, guess) for true, (guess, _) in zip(labels, answers, strict=True)]
            accuracies[index] = sum(true == guess for true, guess in pairs) / len(pairs)
            confusion.update(pairs)
            mistakes += [
                {"task": index, "row": row, "true": labels[row], "predicted": guess, "confidence": sure}
                for row, (guess, sure) in enumerate(answers)
                if guess != labels[row] and stage == len(scenario.tasks) - 1
            ]
    return accuracies, confusion, mistakes
