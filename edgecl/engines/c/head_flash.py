"""Reads the log in a copy of a device's flash. docs/backbone-formats.md describes the bytes."""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgecl.budget.head import CHECKSUM_BYTES, ENTRY_BYTES, PAGE_BYTES, SEGMENT_HEAD_BYTES
from edgecl.buffer.embeddings import RECORD_HEAD_BYTES
from edgecl.errors import InputError

MAGIC, VERSION = b"ECLS", 1
SNAPSHOT_KEY, SEGMENT_KEY = 0xFFFD, 0xFFFE
ENTRY = struct.Struct("<I2H")  # the serial, the key and the payload's length
SEGMENT = struct.Struct("<4s2I6H")
COUNTERS = struct.Struct("<QI2H")  # spent, images, undoable and the check
SNAPSHOT = struct.Struct("<16s2I")  # the counters, slots and max_classes


@dataclass(frozen=True)
class Segment:
    sequence: int
    origin: int
    first_sequence: int
    slots: int
    start: int  # in the copy
    body: memoryview

    def entries(self, record_bytes: int) -> Iterator[tuple[int, int, bytes]]:
        """The serial, key and payload of each whole entry. After a damaged one, each next byte is tried."""
        at, lengths = 0, (record_bytes, record_bytes + COUNTERS.size)
        while at + ENTRY_BYTES < len(self.body):
            serial, key, length = ENTRY.unpack_from(self.body, at)
            is_snapshot = key == SNAPSHOT_KEY and length > SNAPSHOT.size
            if (serial, key, length) == (2**32 - 1, 0xFFFF, 0xFFFF):  # padding, or erased flash
                at += PAGE_BYTES - (at + SEGMENT_HEAD_BYTES) % PAGE_BYTES
            elif (is_snapshot or (key < self.slots and length in lengths)) and _is_whole(
                self.body, at, length
            ):
                yield serial, key, bytes(self.body[at + ENTRY.size :][:length])
                at += ENTRY_BYTES + length
            else:
                at += 1


def segments_in(content: bytes) -> list[Segment]:
    """Every segment with a whole head, wherever it lies."""
    segments, view, newer = [], memoryview(content), 0
    for match in re.finditer(re.escape(struct.pack("<2H", SEGMENT_KEY, SEGMENT.size) + MAGIC), content):
        if (at := match.start() - 4) < 0 or not _is_whole(view, at, SEGMENT.size):
            continue
        _, origin, first_sequence, version, pages, slots, *_ = SEGMENT.unpack_from(view, at + ENTRY.size)
        if version == VERSION:
            body = view[at + SEGMENT_HEAD_BYTES : at + pages * PAGE_BYTES]
            segments.append(Segment(ENTRY.unpack_from(view, at)[0], origin, first_sequence, slots, at, body))
        else:
            newer = version
    if newer:
        raise InputError(f"has a log of version {newer}, and this edgecl reads up to {VERSION}")
    return segments


@dataclass(frozen=True)
class FlashLog:
    records: bytes  # from the oldest on, with the device's labels
    names: bytes  # empty if they are as exported
    spent: int  # this and `images` count from the export
    images: int
    undoable: int
    damaged: bool

    @classmethod
    def read(
        cls, content: bytes, segments: list[Segment], origin: int, features: int, exported: bytes
    ) -> "FlashLog | None":
        """The newest log in `content` that goes on from the `exported` records, if there is one."""
        size = RECORD_HEAD_BYTES + features
        ours = sorted((each for each in segments if each.origin == origin), key=lambda each: each.sequence)
        # A learner that never committed has superseded nothing.
        found = [(segment, entries) for segment in ours if (entries := [*segment.entries(size)])]
        if not found:
            return None
        newest = found[-1][0]
        latest = {
            slot: (slot + 1, exported[slot * size : (slot + 1) * size])
            for slot in range(len(exported) // size)
        }
        counted_serial, counters = 0, bytes(COUNTERS.size)
        for segment, entries in found:
            for serial, key, payload in entries if segment.sequence >= newest.first_sequence else ():
                latest[key] = max(latest.get(key, (0, b"")), (serial, payload))
                own = payload[: COUNTERS.size] if key == SNAPSHOT_KEY else payload[size:]
                if own and serial > counted_serial:
                    counted_serial, counters = serial, own
        highest_serial = max(serial for serial, _ in latest.values())
        snapshot_serial, snapshot = latest.pop(SNAPSHOT_KEY, (0, bytes(SNAPSHOT.size)))
        names_at = SNAPSHOT.size + -(-SNAPSHOT.unpack_from(snapshot)[1] // 8)
        bitmap, names = int.from_bytes(snapshot[SNAPSHOT.size : names_at], "little"), snapshot[names_at:]
        kept = sorted(
            pair for slot, pair in latest.items() if pair[0] > snapshot_serial or bitmap >> slot & 1
        )
        live = [serial for serial, _ in kept] + [snapshot_serial] * bool(snapshot_serial)
        spent, images, undoable, check = COUNTERS.unpack(counters)
        damaged = (
            counted_serial != highest_serial
            or check != sum(1 + serial % 0xFFFF for serial in live) & 0xFFFF
            or _was_overwritten(ours[-1], segments)
            or any(
                serial > highest_serial
                for segment in _headless(content, newest)
                for serial, _, _ in segment.entries(size)
            )
        )
        return cls(b"".join(payload[:size] for _, payload in kept), names, spent, images, undoable, damaged)


def _was_overwritten(newest: Segment, segments: list[Segment]) -> bool:
    """Other firmware numbers its segments on from the newest, so a gap before them is one that it erased."""
    later = [each.sequence for each in segments if each.sequence > newest.sequence]
    return bool(later) and min(later) != newest.sequence + 1


def _headless(content: bytes, model: Segment) -> Iterator[Segment]:
    """The segments in step with `model` whose heads have decayed."""
    view, size = memoryview(content), SEGMENT_HEAD_BYTES + len(model.body)
    for at in range(model.start % size, len(content) - size + 1, size):
        magic, origin, *_ = SEGMENT.unpack_from(view, at + ENTRY.size)
        if (magic == MAGIC or origin == model.origin) and not _is_whole(view, at, SEGMENT.size):
            yield replace(model, start=at, body=view[at + SEGMENT_HEAD_BYTES : at + size])


def _is_whole(content: memoryview, at: int, length: int) -> bool:
    end = at + ENTRY.size + length
    return content[end : end + CHECKSUM_BYTES] == struct.pack("<I", zlib.crc32(content[at:end]))
