"""The embedding log: each photo's features at 8 bits, in the order of teaching.

A record is the class (2 bytes), an exponent (1 byte) and a signed byte for each feature, whose value is that
byte times 2 ** exponent. export/c/backbone/head_log.c is the twin of this file.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.support.generator import MASK, Generator

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
Records = NDArray[np.void]

RECORD_HEAD_BYTES = 3
LOWEST_EXPONENT, HIGHEST_EXPONENT = -64, 121  # the highest is that of the largest float32
FRACTION_BITS = 2  # kept below a code's last bit, for means and for records with smaller exponents
HEADROOM_BITS = 2  # a record may be this much larger than those that the unit was chosen for
SELECTIONS = ("ess", "balanced")
ODDS_BITS = 16
GENERATOR_STEP = 0x9E3779B97F4A7C15


def record_type(features: int) -> np.dtype[np.void]:
    """The bytes of one record."""
    return np.dtype([("output", "<u2"), ("exponent", "i1"), ("codes", "i1", (features,))])


def ordered_sum(terms: Floats, axis: int = 0) -> Any:
    """A float32 sum taken from first to last, as C takes it. NumPy's own order depends on the shape."""
    return np.add.accumulate(terms, axis).take(-1, axis)


def unit_groups(vectors: Floats, groups: Sequence[int]) -> Floats:
    """Scales each group of (N, features) to length 1. With no groups, the vectors stay as they are."""
    if not groups:
        return vectors
    scaled = []
    for group in np.split(vectors, np.cumsum(groups)[:-1], axis=1):
        with np.errstate(over="ignore"):
            length = np.sqrt(ordered_sum(group * group, 1))[:, None]
        scaled.append(np.divide(group, length, out=np.zeros_like(group), where=length > 0))
    return np.concatenate(scaled, axis=1)


def rounded(values: Floats, largest: int) -> Integers:
    """The nearest integers within +-`largest`. The offset lets C round by a cast."""
    nearest = (values + np.float32(largest + 1.5)).astype(np.int64) - (largest + 1)
    return np.clip(nearest, -largest, largest)


def encode(vectors: Floats, outputs: Sequence[int]) -> Records:
    """A record for each of the finite vectors (N, features)."""
    records = np.zeros(len(vectors), record_type(vectors.shape[1]))
    biased = np.abs(vectors).max(axis=1).view(np.int32) >> 23
    exponents = np.maximum(biased - 127 - 6, LOWEST_EXPONENT)
    records["output"], records["exponent"] = outputs, exponents
    records["codes"] = rounded(np.ldexp(vectors, -exponents[:, None]), 127)
    return records


def expand(records: Records, exponent: int) -> NDArray[np.int16]:
    """The records' values (N, features), as integers in units of 2 ** (exponent - FRACTION_BITS)."""
    most = FRACTION_BITS + HEADROOM_BITS
    down = np.clip(exponent + HEADROOM_BITS - records["exponent"].astype(np.int16), 0, 15)
    values: NDArray[np.int16] = (records["codes"].astype(np.int16) << most) >> down[:, None]
    return values


def ess_window(features: int) -> int:
    """How many photos of a class are compared for one eviction. It bounds the MACs and the RAM of that."""
    return min(64, max(8, 16_384 // features // 4 * 4))


class EmbeddingLog:
    """The stored photos, oldest first. Classes are numbered from 0 without gaps, and each has a photo."""

    def __init__(self, records: Records) -> None:
        self._rows, self._count = records.copy(), len(records)
        self.class_sizes: list[int] = np.bincount(records["output"]).tolist()

    def __len__(self) -> int:
        return self._count

    @property
    def records(self) -> Records:
        return self._rows[: self._count]

    def append(self, record: np.void) -> None:
        if self._count == len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros(self._count + 1, self._rows.dtype)])
        self._rows[self._count] = record
        self._count += 1
        if record["output"] == len(self.class_sizes):
            self.class_sizes.append(0)
        self.class_sizes[record["output"]] += 1

    def evict(self, position: int) -> int:
        """Drops one photo, and gives its class. That keeps its number, even if it waits for a newcomer."""
        output = int(self._rows["output"][position])
        rows = self._rows.view(np.uint8).reshape(len(self._rows), -1)  # far quicker than field by field
        rows[position : self._count - 1] = rows[position + 1 : self._count]
        self._count -= 1
        self.class_sizes[output] -= 1
        return output

    def keep(self, kept: NDArray[np.bool_]) -> list[int]:
        """Drops the other photos. Gives the classes that this empties; later ones take their numbers."""
        self._rows = self.records[kept]
        self._count = len(self._rows)
        sizes = np.bincount(self._rows["output"], minlength=len(self.class_sizes))
        self._rows["output"] = (np.cumsum(sizes > 0) - 1)[self._rows["output"]]
        self.class_sizes = sizes[sizes > 0].tolist()
        return [*map(int, np.flatnonzero(sizes == 0))]

    def victim(self, newcomer: int, select: str, seed: int, images: int) -> tuple[int, int]:
        """The position of the photo that makes room for one of class `newcomer`, and the MACs of choosing.

        It belongs to a largest class, with the newcomer counted, so no class loses its last photo. The draws
        depend only on `seed` and the number of `images` so far, so there is no generator to save.
        """
        generator = Generator(0, "")
        generator.word = (seed + 2 * images * GENERATOR_STEP) & MASK
        outputs, sizes = self.records["output"], np.array([*self.class_sizes, 0])
        sizes[newcomer] += 1
        candidates = np.flatnonzero(sizes[outputs] == sizes.max())
        start = int(candidates[generator.below(len(candidates))])
        if select == "balanced":
            return start, 0
        members = np.flatnonzero(outputs == outputs[start])
        features = self._rows["codes"].shape[1]
        window = np.roll(members, -int(members.searchsorted(start)))[: ess_window(features)]
        macs = len(window) * (len(window) + 1) // 2 * features
        return int(window[_crowded(self.records[window], generator)]), macs


def _crowded(records: Records, generator: Generator) -> int:
    """Entropy-based sample selection (ESS): the nearer a photo's neighbour, the likelier it is to leave.

    Its odds are the inverse of that squared distance. Those of `selection.Ess` fall to 0 for the loneliest
    photo, so outliers would stay for ever, and pull the mean of a small class away.
    """
    if len(records) == 1:
        return 0
    values = expand(records, int(records["exponent"].max())).astype(np.float64)  # whose sums are exact
    products = values @ values.T
    squared = products.diagonal() + products.diagonal()[:, None] - 2 * products
    np.fill_diagonal(squared, np.inf)
    nearest = squared.min(axis=1).astype(np.int64) + 1
    odds = np.cumsum((nearest.min() << ODDS_BITS) // nearest)
    return int(odds.searchsorted(generator.below(int(odds[-1])), side="right"))
