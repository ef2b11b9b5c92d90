"""A buffer's size, and the RAM and MACs of keeping it, worked out before it exists."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from edgecl.buffer import copies
from edgecl.buffer.codecs import Codec
from edgecl.buffer.distances import Geometry
from edgecl.buffer.selection import Ess
from edgecl.buffer.store import INDEX_BYTES_PER_SLOT, varint
from edgecl.errors import InputError

LARGEST_BUFFER_BYTES = 1_000_000_000
LONGEST_LABEL_BYTES = 2


@dataclass(frozen=True)
class BufferCapacity:
    """The bytes and slots of a buffer of real examples, and its codec and selection."""

    codec: Codec
    bytes: int
    slots: int  # the most examples; the index and the caches are allocated for this many
    select: str
    unlimited: bool = False  # `joint` keeps every image, and its store and index are outside the limits
    finds_copies: bool = False

    @cached_property
    def geometry(self) -> Geometry | None:
        """The sizes of the vectors that Entropy-based Sample Selection (ESS) compares; None without it."""
        thumbnails = self.codec.fixed_length is None
        return Geometry(self.codec.layout, thumbnails, self.slots) if self.select == "ess" else None

    @property
    def cache_bytes(self) -> int:
        ess = self.geometry.cache_bytes + self.slots * Ess.CACHE_BYTES_PER_SLOT if self.geometry else 0
        each = INDEX_BYTES_PER_SLOT + self.finds_copies * copies.CACHE_BYTES_PER_SLOT
        return 0 if self.unlimited else self.slots * each + ess

    @property
    def scratch_bytes(self) -> int:
        """The most temporary bytes that choosing and moving one example needs."""
        if self.geometry:
            choosing = self.geometry.scratch_bytes + self.slots * Ess.SCRATCH_BYTES_PER_SLOT
        else:
            choosing = 0 if self.unlimited else self.slots * 9  # a mask over the labels, and a class's slots
        return max(choosing, self.copies_scratch_bytes) + 2 * self.codec.longest

    @property
    def copies_scratch_bytes(self) -> int:
        """The most temporary bytes that looking for near-copies needs, with an image's values widened."""
        signing = copies.SCRATCH_BYTES + 8 * prod(self.codec.layout)
        return self.finds_copies * max(signing, self.slots * copies.SCRATCH_BYTES_PER_SLOT)

    @property
    def selection_macs(self) -> int:
        """The MACs set aside for selection, for each incoming image."""
        return Ess.SCANS_PER_IMAGE * self.slots * self.geometry.macs if self.geometry else 0

    def with_room_for(self, examples: int) -> "BufferCapacity":
        capacity, slots = size_buffer(self.codec, None, self.slots + examples)
        return replace(self, bytes=capacity, slots=slots)


def _record_bytes(codec: Codec, payload: int, label_bytes: int = 1) -> int:
    return label_bytes + (0 if codec.fixed_length else len(varint(payload))) + payload


def smallest_buffer(codec: Codec, classes: int) -> int:
    """The smallest buffer in bytes: the header, and one example of any class."""
    return len(codec.header) + _record_bytes(codec, codec.roomy, len(varint(classes - 1)))


def size_buffer(codec: Codec, limit: int | None, examples: int | None) -> tuple[int, int]:
    """The buffer's bytes and slots, within `limit` bytes and `examples`. At least one of those is given."""
    capacities, counts = [], []
    if limit is not None:
        capacities.append(limit)
        counts.append(max(1, (limit - len(codec.header)) // _record_bytes(codec, codec.lean)))
    if examples is not None:
        longest_record = _record_bytes(codec, codec.longest, LONGEST_LABEL_BYTES)
        capacities.append(len(codec.header) + examples * longest_record)
        counts.append(examples)
    capacity, slots = min(capacities), min(counts)
    if capacity > LARGEST_BUFFER_BYTES:
        raise InputError(f"the buffer may take at most {LARGEST_BUFFER_BYTES:,} bytes, not {capacity:,}")
    return capacity, slots
