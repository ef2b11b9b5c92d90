"""Streams as a camera sees them: some classes are rare, changes are gradual, and old classes return."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from edgecl.data.dataset import Split

MIXED = ("gradual", "returning")  # these leave no task boundaries
CAMERA_STREAMS = ("unbalanced", *MIXED)

LARGEST_TO_SMALLEST = 10
FADING_PART = 0.5  # of a stage
RETURNING_SHARE = 0.2


def long_tail(sizes: NDArray[np.intp], fewest: int, generator: np.random.Generator) -> NDArray[np.intp]:
    """Long-tailed class sizes, which fall geometrically in a random order.

    A smaller class keeps what it has.
    """
    largest = np.median(sizes)  # so that one tiny or huge class does not set the scale for all
    tail = np.geomspace(largest, largest / LARGEST_TO_SMALLEST, len(sizes)).round().astype(np.intp)
    return generator.permutation(tail).clip(fewest, sizes)


def mix(tasks: list[Split], gradual: bool, returning: bool, generator: np.random.Generator) -> list[Split]:
    """Blurs the boundaries between tasks, and returns the images of each stage.

    Each image gets a time, whose integer part is its stage. Images are only ever delayed, so no class is seen
    before the task that introduces it.
    """
    times, last = [], len(tasks) - 1
    for index, task in enumerate(tasks):
        time = index + np.arange(len(task)) / len(task)
        # The first image of each class stays, so that its task does introduce it.
        movable = np.delete(np.arange(len(task)), np.unique(task.labels, return_index=True)[1])
        if gradual:  # an even delay turns the task's two edges into ramps
            delayed = time + generator.uniform(0, FADING_PART, len(task))
            time = np.minimum(delayed, np.nextafter(index + 1, 0))
            time[movable] = delayed[movable]
        if returning and index < last:
            rows = generator.permutation(movable)[: ceil(RETURNING_SHARE * len(task))]
            time[rows] = np.linspace(index + 1, last + 1, len(rows) + 2)[1:-1]
        times.append(time)
    whole = Split(
        np.concatenate([task.images[:] for task in tasks]), np.concatenate([task.labels for task in tasks])
    )
    clock = np.concatenate(times)
    order = np.argsort(clock, kind="stable")
    return [whole.take(rows) for rows in np.split(order, np.searchsorted(clock[order], range(1, last + 1)))]
