"""Cutting a data set into a stream of tasks."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from edgecl.data.camera import CAMERA_STREAMS, MIXED, long_tail, mix
from edgecl.data.dataset import Dataset, Split
from edgecl.data.domains import DOMAINS
from edgecl.errors import InputError
from edgecl.recipe.fields import SCENARIOS

DEFAULT_TASKS = 5
HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class Task:
    """One task of a scenario: its classes, and its training and test images."""

    classes: list[int]  # those that it introduces, as places in the data set's classes
    train: Split  # what the stream holds in this stage: without boundaries, earlier tasks' images too
    test: Split
    name: str = ""  # the domain's


@dataclass(frozen=True)
class Scenario:
    """A data set, cut into a sequence of tasks."""

    data: Dataset
    tasks: list[Task]
    held_out: bool  # the data set had no test images, so some training images serve
    kind: str = "class"
    base: bool = False  # tasks[0] is the base phase
    bounded: bool = True  # there are task boundaries that a learner could be told

    @property
    def images(self) -> int:
        return sum(len(task.train) for task in self.tasks)


def make_scenario(
    data: Dataset,
    *,
    kind: str = "class",
    tasks: int | None = None,
    order: list[int] | None = None,
    base_classes: int = 0,
    per_class: int | None = None,
    test_per_class: int | None = None,
    camera: Collection[str] = (),
    seed: int = 0,
) -> Scenario:
    """Cuts a data set into tasks, and shuffles each one's images.

    `tasks` counts those after the base classes, and early ones get the classes that are left over. `camera`
    leaves the base phase as it is.
    """
    order = order or list(range(len(data.classes)))
    mixed = [name for name in MIXED if name in camera]
    _check_choices(kind, camera, base_classes, len(order))
    held_out = data.test is None
    if held_out:
        data = data.hold_out(HELD_OUT_SHARE, seed)
    base, streamed = order[:base_classes], order[base_classes:]
    sizes = np.bincount(data.train.labels).clip(0, per_class or len(data.train))
    count = _domain_count(tasks, data, sizes) if kind == "domain" else _task_count(tasks, base, streamed)
    if mixed and count == 1:
        raise InputError(f"--stream {mixed[0]}: needs two tasks or more to mix, and there is one (--tasks)")

    # The camera has a generator of its own, so that it changes nothing else about the stream.
    generator, camera_generator = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    if "unbalanced" in camera:
        sizes[streamed] = long_tail(sizes[streamed], count if kind == "domain" else 1, camera_generator)
    if kind == "domain":
        cut = _by_domain(data, order, count, sizes, test_per_class, generator)
    else:
        groups = ([base] if base else []) + [group.tolist() for group in np.array_split(streamed, count)]
        cut = [_of_classes(data, classes, sizes, test_per_class, generator) for classes in groups]
    if mixed:
        trains = [task.train for task in cut[-count:]]
        stages = mix(trains, "gradual" in camera, "returning" in camera, camera_generator)
        cut[-count:] = [replace(task, train=stage) for task, stage in zip(cut[-count:], stages, strict=True)]
    return Scenario(data, cut, held_out, kind, base=bool(base), bounded=not mixed)


def _check_choices(kind: str, camera: Collection[str], base_classes: int, classes: int) -> None:
    if kind not in SCENARIOS:
        raise InputError(f"--scenario: {kind!r} is not one of {', '.join(SCENARIOS)}")
    for name in camera:
        if name not in CAMERA_STREAMS:
            raise InputError(f"--stream: {name!r} is not one of {', '.join(CAMERA_STREAMS)}")
        if name in MIXED and kind == "task":
            raise InputError(f"--stream {name}: has no task boundaries, and --scenario task needs them")
    if base_classes and kind == "domain":
        raise InputError("--base-classes: with --scenario domain every task has all the classes")
    if not 0 <= base_classes < classes:
        raise InputError(
            f"--base-classes: must leave some of the data's {classes} classes for the tasks, "
            f"so it may be from 0 to {classes - 1}, not {base_classes}"
        )


def _task_count(tasks: int | None, base: list[int], streamed: list[int]) -> int:
    if tasks and tasks > len(streamed):
        left = f"--base-classes {len(base)} leaves" if base else "the data has"
        raise InputError(f"--tasks: {tasks} tasks need as many classes, and {left} {len(streamed)}")
    return tasks or min(DEFAULT_TASKS, len(streamed))


def _domain_count(tasks: int | None, data: Dataset, sizes: NDArray[np.intp]) -> int:
    if tasks and tasks > len(DOMAINS):
        raise InputError(f"--tasks: --scenario domain has {len(DOMAINS)} domains, too few for {tasks} tasks")
    if tasks and tasks > sizes.min():
        raise InputError(
            f"--tasks: {tasks} domains need as many training images of each class, "
            f"and {data.classes[sizes.argmin()]!r} has {sizes.min()}"
        )
    return tasks or min(DEFAULT_TASKS, int(sizes.min()))


def _of_classes(
    data: Dataset,
    classes: list[int],
    sizes: NDArray[np.intp],
    test_per_class: int | None,
    generator: np.random.Generator,
) -> Task:
    rows = np.concatenate(_drawn(data.train, classes, sizes, generator))
    return Task(classes, data.train.take(generator.permutation(rows)), _test(data, classes, test_per_class))


def _by_domain(
    data: Dataset,
    classes: list[int],
    count: int,
    sizes: NDArray[np.intp],
    test_per_class: int | None,
    generator: np.random.Generator,
) -> list[Task]:
    drawn, test, cut = _drawn(data.train, classes, sizes, generator), _test(data, classes, test_per_class), []
    for index, (name, change) in enumerate(list(DOMAINS.items())[:count]):
        train = data.train.take(generator.permutation(np.concatenate([rows[index::count] for rows in drawn])))
        changed_train, changed_test = (
            replace(split, images=change(split.images[:])) for split in (train, test)
        )
        cut.append(Task(list(classes), changed_train, changed_test, name))
    return cut


def _drawn(
    train: Split, classes: list[int], sizes: NDArray[np.intp], generator: np.random.Generator
) -> list[NDArray[np.intp]]:
    return [generator.permutation(_rows(train, label))[: sizes[label]] for label in classes]


def _test(data: Dataset, classes: list[int], per_class: int | None) -> Split:
    assert data.test is not None
    return data.test.take(np.concatenate([_rows(data.test, label)[:per_class] for label in classes]))


def _rows(split: Split, label: int) -> NDArray[np.intp]:
    return np.flatnonzero(split.labels == label)


def parse_order(text: str, data: Dataset) -> list[int]:
    """Parses a class order, "3,1,..." or "cat,dog,...": every class once, by name or by number from 0."""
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
