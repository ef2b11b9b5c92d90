"""Finds near-copies among a class's examples, such as the frames of a camera that does not move."""

from collections import Counter
from functools import cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from edgecl.buffer.codecs import Pixels
from edgecl.buffer.store import PackedStore
from edgecl.support.generator import Generator

GRID_SIDE = 8
# A bit for each cell, and half of them set: a set bit adds the cell, and a clear one subtracts it.
SIGNS = (
    0x9036A43CF85DEF90,
    0xB456D4D8881B79F2,
    0x2AF53CE7E2169990,
    0x8784C9867E8C36F5,
    0x69D610D949574ADD,
    0xFF928945ED10F02E,
    0x98DEA5333A75186A,
    0xA9CB0A6B6B2C95B8,
)
NEAR = 40  # the summed difference of two signatures: the cells differ by about 6 grey levels
MOST_COPIES = 65_535  # of one class, so that a count fits in two bytes
WHOLE_WEIGHT = 65_536  # in replay, of an example that has no copy

CACHE_BYTES_PER_SLOT = len(SIGNS) + 2
SCRATCH_BYTES_PER_SLOT = 27  # a classmate's slot, its signature, its distance and the masks
SCRATCH_BYTES = 8192  # the grid's cells, and their signs


class Copies:
    """Counts each stored example's near-copies among its classmates.

    The counts follow from the buffer's contents, whatever their order, so they are rebuilt and not saved.
    Comparing signatures takes additions alone, and so no multiply-accumulates.
    """

    def __init__(self, store: PackedStore) -> None:
        self.store = store
        self.signatures = np.zeros((len(store.ends), len(SIGNS)), np.uint8)
        self.counts = np.zeros(len(store.ends), np.uint16)
        self.crowded: Counter[int] = Counter()  # by class, the examples that have a copy

    def is_copy(self, image: Pixels, label: int) -> bool:
        return bool(len(self._near(signature(image), label, len(self.store))))

    def may_displace(self, label: int) -> bool:
        """Whether a copy of this class may evict one. Classes share what room the varied examples leave."""
        return max(self.crowded.values(), default=0) > self.crowded[label] + 2

    def victim(self) -> int | None:
        """The example with the most copies, in the class that has most; None if no example has one."""
        if not (most := max(self.crowded.values(), default=0)):
            return None
        members = self.store.members(min(label for label, count in self.crowded.items() if count == most))
        return int(members[self.counts.take(members).argmax()])

    def draw(self, label: int, generator: Generator) -> int:
        """Samples an index among a class's examples. Copies of one another together count as one."""
        weights = WHOLE_WEIGHT // (self.counts.take(self.store.members(label)) + np.uint32(1))
        ends = weights.cumsum(dtype=np.int64)
        return int(ends.searchsorted(generator.below(int(ends[-1])), side="right"))

    def note(self, slot: int, image: Pixels) -> None:
        """Counts the image that was just stored. Later slots are not looked at."""
        label, self.signatures[slot] = int(self.store.labels[slot]), signature(image)
        near = self._near(self.signatures[slot], label, slot)
        self.counts[slot] = len(near)
        if len(near):
            self.counts[near] += 1
            self.crowded[label] += 1 + int(np.count_nonzero(self.counts.take(near) == 1))

    def release(self, slot: int) -> None:
        """Mends the counts for the removal of `slot`, which the last example then takes."""
        label, last = int(self.store.labels[slot]), len(self.store) - 1
        if self.counts[slot]:
            near = self._near(self.signatures[slot], label, last + 1)
            near = near[near != slot]
            self.counts[near] -= 1
            self.crowded[label] -= 1 + int(np.count_nonzero(self.counts.take(near) == 0))
        self.signatures[slot], self.counts[slot] = self.signatures[last], self.counts[last]

    def _near(self, own: NDArray[np.uint8], label: int, end: int) -> NDArray[np.intp]:
        """The slots below `end` that hold near-copies, of this class."""
        members: NDArray[np.intp] = (self.store.labels[:end] == label).nonzero()[0]
        others = self.signatures.take(members, axis=0)
        others -= own  # it wraps round, as the signatures do
        np.abs(others.view(np.int8), out=others.view(np.int8))
        return members[np.flatnonzero(np.add.reduce(others, axis=1, dtype=np.uint16) <= NEAR)]


def signature(image: Pixels) -> NDArray[np.uint8]:
    """Random projections of an image's 8x8 grey thumbnail, (H, W, C) -> (8,), each modulo 256.

    A projection differs between two images by about as much as a typical cell does.
    """
    tops, lefts, areas, signs = _grid(*image.shape)
    bands = np.add.reduceat(image.reshape(len(image), -1), tops, axis=0, dtype=np.int32)
    cells = np.add.reduceat(bands, lefts, axis=1, dtype=np.int32) // areas
    return np.asarray(signs @ cells.ravel() // isqrt(cells.size), np.uint8)


@cache
def _grid(height: int, width: int, channels: int) -> tuple[NDArray[np.int32], ...]:
    """Where the cells start in a column and in a row of values, their sizes, and the signs (8, cells)."""
    rows, columns = min(height, GRID_SIDE), min(width, GRID_SIDE)
    tops = np.arange(rows + 1, dtype=np.int32) * height // rows
    lefts = np.arange(columns + 1, dtype=np.int32) * width // columns * channels
    signs = [[(bits >> cell & 1) * 2 - 1 for cell in range(rows * columns)] for bits in SIGNS]
    return tops[:-1], lefts[:-1], np.outer(np.diff(tops), np.diff(lefts)), np.array(signs, np.int32)
