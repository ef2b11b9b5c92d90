"""The one run loop: stream each task, then score every task so far."""

import sys
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any, Protocol

from tqdm import tqdm

from edgecl.data.dataset import Dataset, Split
from edgecl.data.labels import Label
from edgecl.data.streams import Scenario
from edgecl.learner import Usage

IMAGES_PER_CALL = 50  # how often the bar moves; the result does not depend on it


class Learns(Protocol):
    def learn(self, images: Any, labels: Any) -> None: ...

    def flush(self) -> None: ...

    def predict(self, images: Any) -> list[Label]: ...

    def usage(self) -> Usage: ...


@dataclass(frozen=True)
class Stage:
    """Where things stand after one task."""

    accuracies: list[float | None]  # on each task; None for those to come, whose classes have no output yet
    confusion: Counter[tuple[Label, Label]]  # (true, predicted) -> test images
    usage: Usage
    learn_seconds: float


def progress_bar(images: int, shown: bool) -> "tqdm[Any]":
    # In a log file every redraw stays, so there it is drawn rarely.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(total=images, unit=" images", disable=not shown, mininterval=interval, maxinterval=interval)


def stream(learner: Learns, data: Dataset, split: Split, bar: "tqdm[Any]") -> None:
    for start in range(0, len(split), IMAGES_PER_CALL):
        labels = split.labels[start : start + IMAGES_PER_CALL]
        learner.learn(split.images[start : start + IMAGES_PER_CALL], data.names(labels))
        bar.update(len(labels))


def play(learner: Learns, scenario: Scenario, progress: bool = False) -> list[Stage]:
    """The learner is told no task. It is flushed before scoring, so each task's costs are its own."""
    stages, data, count = [], scenario.data, len(scenario.tasks)
    with progress_bar(scenario.images, progress) as bar:
        for index, task in enumerate(scenario.tasks):
            bar.set_description(f"task {index + 1}/{count}")
            started = time.perf_counter()
            stream(learner, data, task.train, bar)
            learner.flush()
            seconds = time.perf_counter() - started

            bar.set_description(f"scoring {index + 1}/{count}")
            accuracies: list[float | None] = [None] * count
            confusion: Counter[tuple[Label, Label]] = Counter()
            for earlier, test in enumerate(past.test for past in scenario.tasks[: index + 1]):
                if len(test):
                    pairs = list(zip(data.names(test.labels), learner.predict(test.images), strict=True))
                    accuracies[earlier] = sum(true == guess for true, guess in pairs) / len(pairs)
                    confusion.update(pairs)
            stages.append(Stage(accuracies, confusion, learner.usage(), seconds))
        bar.set_description("done", refresh=False)
    return stages
