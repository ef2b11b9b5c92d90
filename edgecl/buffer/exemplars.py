"""The buffer of real images: a codec, a packed store and a selection."""

from typing import Any

from edgecl.buffer.capacity import BufferCapacity
from edgecl.buffer.codecs import Example
from edgecl.buffer.copies import MOST_COPIES, Copies
from edgecl.buffer.distances import Distances
from edgecl.buffer.selection import SELECTIONS, Ess, Random, Spendable, Uncharged
from edgecl.buffer.store import PackedStore, record
from edgecl.support.generator import Generator


class Exemplars:
    def __init__(self, capacity: BufferCapacity, seed: int) -> None:
        self.codec = capacity.codec
        self.store = PackedStore(capacity.bytes, capacity.slots, self.codec.header, self.codec.fixed_length)
        self.generator = Generator(seed, "select")
        self.selection = (
            Ess(self.store, self.generator, Distances(capacity.geometry, self.store))
            if capacity.geometry
            else SELECTIONS.get(capacity.select, Random)(self.store, self.generator)
        )
        self.copies = Copies(self.store) if capacity.finds_copies else None
        self.offered = 0
        self.peak_bytes, self.peak_examples = self.store.used_bytes, 0

    def __len__(self) -> int:
        return len(self.store)

    def example(self, slot: int) -> tuple[Example, int]:
        """The image (H, W, C) and its class. The caller accounts for `codec.macs`."""
        return self.codec.decode(self.store.payload(slot)), int(self.store.labels[slot])

    def recode(self, images: Example, budget: Spendable) -> list[bytes | None]:
        """Encodes `images` (N, H, W, C) as payloads, and overwrites them with what those decode to.

        If only stored images bore the codec's marks, the network would learn to know old classes by them.
        """
        budget.spend(2 * len(images) * self.codec.macs)
        payloads = self.codec.encode(images)
        for row, payload in enumerate(payloads):
            images[row] = self.codec.decode(payload)
        return [payload if len(payload) <= self.codec.longest else None for payload in payloads]

    def offer(self, payload: bytes, image: Example, label: int, budget: Spendable) -> None:
        """Stores a recoded image if the selection wants it, evicting as many examples as that takes."""
        packed = record(label, payload, self.codec.fixed_length)
        if not self.store.could_hold(len(packed)):
            return
        self.offered += 1
        if not self.selection.admits(label, self.offered, budget):
            return
        is_copy = self.is_copy(image, label)
        while not is_copy or self.takes_copy(label, len(packed)):
            if self.store.has_room(len(packed)):
                self.add(packed)
                self._note(len(self) - 1, image, budget)
                return
            if not self._evict(label, budget):
                return

    def is_copy(self, image: Example, label: int) -> bool:
        """Whether a recoded image is known to be a near-copy of a stored example of its class."""
        return self.copies is not None and self.copies.is_copy(image, label)

    def takes_copy(self, label: int, length: int) -> bool:
        """Whether a near-copy's record of this length can be stored. It never evicts a varied example."""
        assert self.copies is not None
        has_place = self.store.has_room(length) or self.copies.may_displace(label)
        return has_place and self.copies.crowded[label] < MOST_COPIES

    def _evict(self, newcomer: int, budget: Spendable) -> bool:
        """Removes one example, a near-copy if there is any. False if the MACs for that are lacking."""
        slot = self.copies.victim() if self.copies else None
        slot = self.selection.victim() if slot is None else slot
        if not self.selection.release(slot, newcomer, budget):
            return False
        if self.copies:
            self.copies.release(slot)
        self.store.remove(slot)
        return True

    def _note(self, slot: int, image: Example, budget: Spendable) -> None:
        self.selection.note(slot, image, budget)
        if self.copies:
            self.copies.note(slot, image)

    def add(self, packed: bytes) -> None:
        self.store.append(packed)
        self.peak_bytes = max(self.peak_bytes, self.store.used_bytes)
        self.peak_examples = max(self.peak_examples, len(self))

    def state_dict(self) -> dict[str, Any]:
        return self.generator.state_dict() | {
            "packed": self.store.packed(),
            "capacity": len(self.store.array),
            "slots": len(self.store.ends),
            "header_length": len(self.codec.header),
            "offered": self.offered,
            "peak_bytes": self.peak_bytes,
            "peak_examples": self.peak_examples,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.load_state_dict(state)
        self.offered = int(state["offered"])
        self.peak_bytes, self.peak_examples = int(state["peak_bytes"]), int(state["peak_examples"])
        self.store.restore(state["packed"])
        for slot in range(len(self)):
            self._note(slot, self.example(slot)[0], Uncharged())
