"""The selections that choose which images enter and leave a full buffer, without running the network."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from edgecl.buffer.codecs import Pixels
from edgecl.buffer.distances import Distances
from edgecl.buffer.store import PackedStore
from edgecl.support.generator import Generator

ALONE = np.iinfo(np.int64).max  # the nearest distance of a class's only example


class Spendable(Protocol):
    balance: int

    def spend(self, macs: int) -> None: ...


class Uncharged:
    """A budget that charges nothing, for work outside the limits, such as rebuilding caches on load."""

    balance = 0

    def spend(self, macs: int) -> None:
        pass


class Random:
    """Random replacement: every image enters, and any one leaves. It is the base of the other selections."""

    def __init__(self, store: PackedStore, generator: Generator) -> None:
        self.store, self.generator = store, generator

    def admits(self, label: int, offered: int, budget: Spendable) -> bool:
        """Whether an image enters the buffer. `offered` counts the images so far, this one included."""
        return True

    def victim(self) -> int:
        return self.generator.below(len(self.store))

    def release(self, slot: int, newcomer: int, budget: Spendable) -> bool:
        """Mends any caches before `slot` leaves for one of class `newcomer`. False if MACs are lacking."""
        return True

    def note(self, slot: int, image: Pixels, budget: Spendable) -> None:
        """Updates any caches for the image that was just stored. Later slots are not looked at."""


class Reservoir(Random):
    """Reservoir sampling: every image so far is equally likely to be in the buffer, whatever its class."""

    def admits(self, label: int, offered: int, budget: Spendable) -> bool:
        return self.generator.below(offered) < len(self.store) or offered == len(self.store) + 1


class Balanced(Random):
    """Class-balanced replacement: every image enters, and one of the largest class leaves."""

    def largest_class(self) -> int:
        sizes = self.store.class_sizes
        most = max(sizes.values())
        tied = sorted(label for label, size in sizes.items() if size == most)
        return tied[self.generator.below(len(tied))]

    def victim(self) -> int:
        members = self.store.members(self.largest_class())
        return int(members[self.generator.below(len(members))])


class Ess(Balanced):
    """Entropy-based Sample Selection (ESS), Algorithm 2: a crowded example of the largest class leaves.

    `nearest` caches each example's squared distance to its nearest classmate. It is always exact, so it
    can be rebuilt from the buffer alone. A newcomer costs one scan of its class; an eviction costs one,
    and one more for each example whose nearest classmate left.
    """

    SCANS_PER_IMAGE = 4  # the MACs set aside, in scans of a full buffer; savings cover a costlier image
    CACHE_BYTES_PER_SLOT = 8
    SCRATCH_BYTES_PER_SLOT = 34  # four arrays of 8 bytes a classmate, and two masks

    def __init__(self, store: PackedStore, generator: Generator, distances: Distances) -> None:
        super().__init__(store, generator)
        self.distances = distances
        self.distance_macs = distances.geometry.macs
        self.nearest = np.zeros(len(store.ends), np.int64)

    def admits(self, label: int, offered: int, budget: Spendable) -> bool:
        return budget.balance >= self._entry_macs(label)

    def _entry_macs(self, label: int) -> int:
        return (self.store.class_sizes[label] + 1) * self.distance_macs

    def victim(self) -> int:
        """Samples the slot to evict by equation 5.10, on distances in sixteenths of a grey level."""
        members = self.store.members(self.largest_class())
        odds = np.sqrt(self.nearest.take(members) * 256.0).astype(np.int64)
        np.add.accumulate(np.subtract(odds[odds.argmax()], odds, out=odds), out=odds)
        if odds[-1] == 0:  # all alike, as two examples always are: the equation gives 0 / 0
            return int(members[self.generator.below(len(members))])
        return int(members[odds.searchsorted(self.generator.below(int(odds[-1])), side="right")])

    def release(self, slot: int, newcomer: int, budget: Spendable) -> bool:
        others = self.store.members(int(self.store.labels[slot]))
        others = others[others != slot]
        reserve = self._entry_macs(newcomer)
        if budget.balance < len(others) * self.distance_macs + reserve:
            return False
        budget.spend(len(others) * self.distance_macs)
        squared = self.distances.between(slot, others)
        # A still camera fills a class with copies. While two of them stay, no nearest distance changes.
        copies = len(squared) - np.count_nonzero(squared)
        bereft = others[squared == self.nearest.take(others)] if copies < 2 else others[:0]
        del squared
        repair_macs = len(bereft) * (len(others) - 1) * self.distance_macs
        if budget.balance < repair_macs + reserve:
            return False
        budget.spend(repair_macs)
        for member in bereft:
            self.nearest[member] = _least(self.distances.between(member, others[others != member]))

        last = len(self.store) - 1
        self.nearest[slot] = self.nearest[last]
        self.distances.move(last, slot)
        return True

    def note(self, slot: int, image: Pixels, budget: Spendable) -> None:
        others = (self.store.labels[:slot] == self.store.labels[slot]).nonzero()[0]
        budget.spend((len(others) + 1) * self.distance_macs)
        self.distances.note(slot, image)
        squared = self.distances.between(slot, others)
        self.nearest[slot] = _least(squared)
        self.nearest[others] = np.minimum(self.nearest.take(others), squared, out=squared)


def _least(squared: NDArray[np.int64]) -> int:
    return int(squared[squared.argmin()]) if len(squared) else ALONE


SELECTIONS = {"random": Random, "reservoir": Reservoir, "balanced": Balanced}
