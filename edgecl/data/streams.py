"""Cutting a data set into a stream of tasks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecl.data.dataset import Dataset, Split
from edgecl.errors import InputError

DEFAULT_TASKS = 5
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Task:
    classes: list[int]  # places in the data set's classes
    train: Split
    test: Split


@dataclass(frozen=True)
class Scenario:
    data: Dataset
    tasks: list[Task]
    held_out: bool  # the data set had no test images, so some training images serve

    @property
    def images(self) -> int:
        return sum(len(task.train) for task in self.tasks)


def class_incremental(
    data: Dataset,
    tasks: int | None = None,
    order: list[int] | None = None,
    per_class: int | None = None,
    test_per_class: int | None = None,
    seed: int = 0,
) -> Scenario:
    """Each task brings new classes, its images shuffled. Early tasks get the classes that are left over."""
    order = order or list(range(len(data.classes)))
    tasks = tasks or min(DEFAULT_TASKS, len(order))
    if tasks > len(order):
        raise InputError(f"--tasks: {tasks} tasks need as many classes, and the data has {len(order)}")
    held_out = data.test is None
    if held_out:
        data = data.hold_out(HELD_OUT_SHARE, seed)
    assert data.test is not None
    generator, cut = np.random.default_rng(seed), []
    for classes in np.array_split(order, tasks):
        train = [generator.permutation(_rows(data.train, label))[:per_class] for label in classes]
        test = [_rows(data.test, label)[:test_per_class] for label in classes]
        shuffled = generator.permutation(np.concatenate(train))
        cut.append(Task(classes.tolist(), data.train.take(shuffled), data.test.take(np.concatenate(test))))
    return Scenario(data, cut, held_out)


def _rows(split: Split, label: int) -> NDArray[np.intp]:
    return np.flatnonzero(split.labels == label)


def parse_order(text: str, data: Dataset) -> list[int]:
    """Every class once, by name or else by its number from 0: "3,1,..." or "cat,dog,..."."""
    words = [word.strip() for word in text.split(",") if word.strip()]
    names = [str(name) for name in data.classes]
    numbers = [str(place) for place in range(len(names))]
    # One reading for the whole list, since a class may have a number as its name.
    reading = max((names, numbers), key=lambda known: len(set(known) & set(words)))
    for word in words:
        if word not in reading:
            raise InputError(
                f"--class-order: {word!r} is not a class; the classes are {', '.join(names[:20])}"
            )
        if words.count(word) > 1:
            raise InputError(f"--class-order: {word!r} stands twice")
    if missing := [name for name in reading if name not in words]:
        raise InputError(f"--class-order: must name every class, and {missing[0]!r} is missing")
    return [reading.index(word) for word in words]
