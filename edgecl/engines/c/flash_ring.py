"""Gathers a checkpoint of format 2 from a copy of a device's flash. docs/formats.md specifies the bytes."""

import struct
import zlib
from dataclasses import dataclass
from typing import Self

from edgecl.budget.arena import COUNTER_BYTES, PAGE_BYTES, RECORD_HEAD_BYTES

VERSION, NOWHERE = 2, 0xFFFFFFFF
FIELDS = struct.Struct("<32x17I")  # they follow a head of format 1
WORN = struct.Struct("<6I")
REST_OF_SECTOR = 1
RECORD_COUNTS = struct.Struct("<2I")  # among the counters: the examples, and their bytes
RECORD_COUNTS_AT = COUNTER_BYTES - 16


def head_version(page: bytes) -> int | None:
    """The version in the rest of a head's page, or None if that is torn."""
    is_whole = page.endswith(struct.pack("<I", zlib.crc32(page[:-4])))
    return int(FIELDS.unpack_from(page)[0]) if is_whole else None


@dataclass(frozen=True)
class RingCheckpoint:
    """A head's fields, in their order, and the region that they point into."""

    version: int
    fixed_length: int
    ring_bytes: int
    sector_bytes: int
    head: int
    end: int
    span: int
    front: int
    weights: int
    index: int
    records: int
    front_bytes: int
    weight_bytes: int
    examples: int
    model_crc: int
    body_crc: int
    first_sequence: int
    worn: tuple[int, ...]
    region: memoryview

    @classmethod
    def at(cls, dump: bytes, offset: int) -> Self:
        """The checkpoint whose head is at `offset`. Other bytes may surround the region."""
        fields = FIELDS.unpack_from(dump, offset)
        start = offset - fields[4]
        worn = tuple(each for each in WORN.unpack_from(dump, offset + FIELDS.size) if each != NOWHERE)
        region = memoryview(dump)[start : start + fields[2]] if start >= 0 else memoryview(b"")
        return cls(*fields, worn, region)  # type: ignore[call-arg]

    def body(self, skip_damaged: bool = False) -> bytes | None:
        """The body as format 1 has it, or None if it is damaged.

        With `skip_damaged` the model must be whole, and examples that cannot be told apart are left out.
        """
        if not self.sector_bytes or self.front_bytes < COUNTER_BYTES:
            return None
        model = self._read(self.front, self.front_bytes)[0] + self._read(self.weights, self.weight_bytes)[0]
        if len(model) != self.front_bytes + self.weight_bytes or zlib.crc32(model) != self.model_crc:
            return None
        (classes,), (examples, room) = (
            struct.unpack_from("<I", model, RECORD_COUNTS_AT - 8),
            RECORD_COUNTS.unpack_from(model, RECORD_COUNTS_AT),
        )
        records = self._records(examples, min(room, len(self.region)), classes)
        body = bytearray(model + b"".join(records))
        if skip_damaged:
            RECORD_COUNTS.pack_into(body, RECORD_COUNTS_AT, len(records), len(body) - len(model))
        return bytes(body) if skip_damaged or zlib.crc32(body) == self.body_crc else None

    def _records(self, examples: int, room: int, classes: int) -> list[bytes]:
        records, address = [], self.records
        index = self._read(self.index, 4 * examples)[0]
        for slot in range(min(examples, room) if self.index == NOWHERE else len(index) // 4):
            if self.index != NOWHERE:
                address = int.from_bytes(index[4 * slot : 4 * slot + 4], "little")
            if 0 < (size := self._record_size(address, classes)) <= room:
                record, address = self._read(address, size)
                records.append(record)
                room -= size
            elif self.index == NOWHERE:
                break
        return records

    def _record_size(self, address: int, classes: int) -> int:
        """The bytes of the record that starts here, or 0 if none does."""
        numbers, number, shift = list[int](), 0, 0
        for used, byte in enumerate(self._read(address, RECORD_HEAD_BYTES)[0], start=1):
            number, shift = number | (byte & 127) << shift, shift + 7
            if byte < 128:
                numbers, number, shift = [*numbers, number], 0, 0
                if self.fixed_length or len(numbers) == 2:
                    return used + (self.fixed_length or numbers[1]) if numbers[0] < classes else 0
        return 0

    def _read(self, address: int, length: int) -> tuple[bytes, int]:
        """Up to `length` bytes, round the ring and past its worn pages, and the address that follows them."""
        pieces, length = [], min(length, len(self.region))
        while length and address < self.ring_bytes:
            address = self._settled(address)
            count = min(length, PAGE_BYTES - address % PAGE_BYTES)
            pieces.append(self.region[address : address + count])
            address, length = (address + count) % self.ring_bytes, length - count
        return b"".join(pieces), address

    def _settled(self, address: int) -> int:
        """Where a byte really lies. What was meant for a worn page is in the next good one."""
        for worn in self.worn * len(self.worn):
            start, unit = worn - worn % PAGE_BYTES, self.sector_bytes if worn & REST_OF_SECTOR else PAGE_BYTES
            if start <= address < (end := (start // unit + 1) * unit):
                address = end % self.ring_bytes + address % PAGE_BYTES
        return address
