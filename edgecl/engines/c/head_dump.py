"""A `HeadLearner`'s state as the bytes of `edgecl_dump`, and what a device has learned as a state again."""

import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from edgecl.budget.head import CHECKSUM_BYTES, MOST_EARNED, HeadCosts
from edgecl.buffer.embeddings import record_type
from edgecl.data.labels import Label
from edgecl.engines.c.head_flash import FlashLog, segments_in
from edgecl.engines.numpy.state import LARGEST_COUNT, decode_state
from edgecl.errors import DoesNotFit, InputError

MAGIC, VERSION = b"ECLH", 1
START = struct.Struct("<4s3I")  # the magic, the version, and the checksums of the backbone and the export
COUNTERS = struct.Struct("<4Q4I")
COUNTER_NAMES = ("seed", "images", "spent", "balance", "examples", "undoable", "unsolved", "peak_examples")
SIZES = struct.Struct("<6I")  # all its bytes, features, max_classes, the names' bytes, rank and block
SIZES_AT = START.size + COUNTERS.size
BODY_AT = SIZES_AT + SIZES.size
METRIC = struct.Struct("<iI")  # the exponent and the rank
EXPORTED_NAME = b"\1"
OTHER_EXPORT = (
    "its firmware was exported from another state; "
    "use the learner.ecl of that export, or its copy in earlier/"
)


@dataclass(frozen=True)
class Learned:
    """What a device holds."""

    state: dict[str, Any]  # for HeadLearner
    labels: list[int]  # the device's label for each output: the exported ones first, then by first photo
    names: dict[int, Label]  # by label, from the export or the device; a new class may have none
    damaged: bool = False  # whether newer or further photos were lost, so that this is only what was left


@dataclass(frozen=True, eq=False)
class HeadExport:
    """A learner as it goes into firmware. The same one reads that firmware's bytes back."""

    costs: HeadCosts
    macs: int | None
    state: Mapping[str, Any]  # from HeadLearner.state()
    labels: Sequence[int]  # the device's label for each output
    names: Sequence[Label] = field(default=())  # for each output; none leaves the classes without names
    backbone_checksum: int = 0  # any 32 bits that change with the backbone's weights

    def __post_init__(self) -> None:
        classes = len(np.unique(decode_state(self.state, self.costs)[1]["output"]))
        if len({*self.labels} & {*range(self.costs.max_classes)}) != classes or len(self.labels) != classes:
            raise InputError(
                f"each of the {classes} classes needs its own label below {self.costs.max_classes}"
            )
        if len(self.names) not in (0, classes):
            raise InputError(f"there are {classes} classes and {len(self.names)} names")

    @property
    def earned_macs(self) -> int:
        """For each photo; 0 stands for no limit."""
        return min(self.macs or 0, MOST_EARNED)

    @cached_property
    def _records(self) -> bytes:
        """The log, with labels in place of outputs."""
        records = np.frombuffer(self.state["records"].tobytes(), record_type(self.costs.features)).copy()
        records["output"] = np.array(self.labels, np.uint16)[records["output"]]
        return records.tobytes()

    @cached_property
    def _name_table(self) -> bytes:
        named = set(self.labels) if self.names else ()
        return b"".join(EXPORTED_NAME * (label in named) + b"\0" for label in range(self.costs.max_classes))

    @property
    def identity(self) -> int:
        """Tells the features of one backbone from another's."""
        sizes = np.array([self.backbone_checksum, self.costs.features, *self.costs.groups], "<u4")
        return zlib.crc32(sizes.tobytes())

    @cached_property
    def origin(self) -> int:
        """Tells one exported log from another, whatever the limits and the names."""
        return zlib.crc32(struct.pack("<IQ", self.identity, self.state["images"]) + self._records)

    def dump(self) -> bytes:
        """The bytes that `edgecl_dump` gives before any learning, and that `ecl_load_dump` takes."""
        state, costs, body = self.state, self.costs, self._name_table + self._records
        if "exponent" in state and state["solver"] == [costs.rank, costs.block]:
            body += METRIC.pack(state["exponent"], len(state["strengths"]))
            body += b"".join(state[name].astype(kind).tobytes() for name, kind, _ in _metric_arrays(0, 0))
        counters = {**state, "seed": int(state["seed"], 16), "examples": len(state["records"])}
        counters["unsolved"] = min(counters["unsolved"], costs.slots)
        sizes = (costs.features, costs.max_classes, len(self._name_table), costs.rank, costs.block)
        content = START.pack(MAGIC, VERSION, self.identity, self.origin)
        content += COUNTERS.pack(*(counters[name] for name in COUNTER_NAMES))
        content += SIZES.pack(BODY_AT + len(body) + CHECKSUM_BYTES, *sizes) + body
        return content + struct.pack("<I", zlib.crc32(content))

    def read(self, content: bytes) -> Learned:
        """From what `edgecl_dump` wrote, or a copy of the flash. Other bytes may come before and after."""
        segments, dumps = segments_in(content), list(_dumps_in(content))
        if log := FlashLog.read(content, segments, self.origin, self.costs.features, self._records):
            return self._from_flash(log)
        # A copy of a whole flash has the exported state too, which must not stand in for a foreign log.
        if any(segment.origin != self.origin for segment in segments):
            raise InputError(OTHER_EXPORT)
        if not dumps:
            raise InputError("holds no learner; it must be the raw bytes of edgecl_dump, or of the flash")
        starts = [START.unpack_from(dump) for dump, _ in dumps]
        if (version := min(start[1] for start in starts)) > VERSION:
            raise InputError(f"has a dump of version {version}, and this edgecl reads up to {VERSION}")
        ours = [pair for pair, start in zip(dumps, starts, strict=True) if start[3] == self.origin]
        if not ours and any(is_whole for _, is_whole in dumps):
            raise InputError(OTHER_EXPORT)
        for passed_over, (dump, is_whole) in enumerate(reversed(ours)):
            if is_whole:
                return self.read_dump(dump, damaged=passed_over > 0)
        raise InputError("its dump is damaged or cut short")

    def read_dump(self, dump: bytes, damaged: bool = False) -> Learned:
        """From exactly one dump of this backbone, from any export, as after `ecl_load_dump`."""
        if not _is_whole(dump):
            raise InputError("its dump is damaged or cut short")
        if START.unpack_from(dump)[:3] != (MAGIC, VERSION, self.identity):
            raise InputError(OTHER_EXPORT)
        state: dict[str, Any] = dict(zip(COUNTER_NAMES, COUNTERS.unpack_from(dump, START.size), strict=True))
        _, features, _, name_bytes, *state["solver"] = SIZES.unpack_from(dump, SIZES_AT)
        state["seed"] = f"{state['seed']:016x}"
        records_at = BODY_AT + name_bytes
        at = records_end = records_at + state.pop("examples") * self.costs.record_bytes
        try:
            if at < len(dump) - CHECKSUM_BYTES:
                state["exponent"], rank = METRIC.unpack_from(dump, at)
                at += METRIC.size
                for name, kind, shape in _metric_arrays(rank, features):
                    state[name] = np.frombuffer(dump, kind, int(np.prod(shape)), at).reshape(shape).copy()
                    at += state[name].nbytes
            if at != len(dump) - CHECKSUM_BYTES or features != self.costs.features:
                raise ValueError("its lengths do not add up")
        except (ValueError, OverflowError, struct.error) as error:
            raise InputError(f"the dump's parts do not belong together ({error})") from error
        return self._learned(state, dump[records_at:records_end], dump[BODY_AT:records_at], damaged)

    def _from_flash(self, log: FlashLog) -> Learned:
        """As `edgecl_restore` takes it. The flash has no metric, so HeadLearner solves that again."""
        exported, examples = self.state, len(log.records) // self.costs.record_bytes
        earned = exported["balance"] + log.images * self.earned_macs
        state = {
            "seed": exported["seed"],
            "images": max(exported["images"] + log.images, examples),
            "spent": exported["spent"] + log.spent,
            "balance": min(max(earned - log.spent, 0), LARGEST_COUNT) if self.macs else 0,
            "undoable": 0 if log.damaged else min(log.undoable, examples),
            "unsolved": 0,
            "peak_examples": max(exported["peak_examples"], examples),
            "solver": [self.costs.rank, self.costs.block],
        }
        return self._learned(state, log.records, log.names or self._name_table, log.damaged)

    def _learned(self, state: dict[str, Any], log: bytes, name_table: bytes, damaged: bool) -> Learned:
        records = np.frombuffer(log, record_type(self.costs.features)).copy()
        present = dict.fromkeys(records["output"].tolist())
        labels = [*dict.fromkeys([*(label for label in self.labels if label in present), *present])]
        stored_names = name_table.split(b"\0")[:-1]
        if max(labels, default=-1) >= self.costs.max_classes:
            raise InputError(f"its firmware was exported with more than {self.costs.max_classes} classes")
        output_of = {label: output for output, label in enumerate(labels)}
        records["output"] = [output_of[label] for label in records["output"].tolist()]
        state["records"] = records.view(np.uint8).reshape(-1, self.costs.record_bytes)
        try:
            decode_state(state, self.costs)
        except DoesNotFit as error:
            raise InputError(f"its firmware was exported with other limits: {error}") from error
        exported_names, names = dict(zip(self.labels, self.names, strict=False)), {}
        for label, name in enumerate(stored_names):
            if name == EXPORTED_NAME and label in exported_names:
                names[label] = exported_names[label]
            elif name not in (b"", EXPORTED_NAME):
                names[label] = name.decode(errors="replace")
        return Learned(state, labels, names, damaged)


def _metric_arrays(rank: int, features: int) -> list[tuple[str, str, tuple[int, ...]]]:
    return [
        ("scales", "<f4", (3,)),
        ("centre", "<i2", (features,)),
        ("strengths", "<f4", (rank,)),
        ("directions", "i1", (rank, features)),
    ]


def _is_whole(dump: bytes | memoryview) -> bool:
    if len(dump) < BODY_AT + CHECKSUM_BYTES or SIZES.unpack_from(dump, SIZES_AT)[0] != len(dump):
        return False
    return zlib.crc32(dump[:-CHECKSUM_BYTES]) == int.from_bytes(dump[-CHECKSUM_BYTES:], "little")


def _dumps_in(content: bytes, most: int = 64) -> Iterator[tuple[bytes, bool]]:
    """The last dumps, oldest first, and whether each is whole. Of one that is not, only the start."""
    starts: list[int] = []
    at = len(content) - START.size + len(MAGIC)
    while len(starts) < most and (at := content.rfind(MAGIC, 0, max(at, 0))) >= 0:
        if 0 < START.unpack_from(content, at)[1] < 256:  # the magic is also among the library's instructions
            starts.append(at)
    for at in reversed(starts):
        length = int.from_bytes(content[at + SIZES_AT : at + SIZES_AT + 4], "little")
        is_whole = _is_whole(memoryview(content)[at : at + length])
        yield content[at : at + (length if is_whole else START.size)], is_whole
