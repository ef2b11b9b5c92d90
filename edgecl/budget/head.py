"""The RAM, flash and MACs of a learner with a backbone, counted as the C library spends them.

The head is linear discriminant analysis (LDA). Its inverse covariance is kept as `rank` directions of 8 bits,
found `block` at a time in passes over the log. So no covariance matrix is ever held, and the RAM grows only
in proportion to the number of features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from edgecl.budget.units import BINARY, show
from edgecl.buffer.embeddings import RECORD_HEAD_BYTES, SELECTIONS, ess_window
from edgecl.errors import DoesNotFit, InputError, checked_integer

MOST_FEATURES = 4096  # the solver's 32-bit sums are safe up to here
MOST_EXAMPLES = 65_000  # a slot's number takes 16 bits
MOST_CLASSES = 10_000
MOST_EARNED = 2**36  # MACs a photo; a higher limit earns this much, so that the balance fits 64 bits
MOST_RANK, RANK_STEP = 128, 16
BLOCKS = (16, 8, 4)

STACK_BYTES = 2048  # a bound for any call, the network's included, which the tests check
CODE_BYTES = 27_648  # a bound for the instructions without the network's kernels, which the tests check
LEARNER_BYTES = PAGE_BYTES = 256
SECTOR_BYTES = 4096
NAME_BYTES = 64  # the longest name that a device can give, with its terminating zero

# The sizes of the stored formats, which edgecl/engines/c/head_dump.py and head_flash.py read.
DUMP_HEAD_BYTES, METRIC_HEAD_BYTES, CHECKSUM_BYTES = 88, 20, 4
ENTRY_BYTES, COUNTER_BYTES, SNAPSHOT_HEAD_BYTES, SEGMENT_HEAD_BYTES = 12, 16, 24, 36
SPARE_SEGMENTS = 6  # the snapshot's, the one being written, two kept free, and two for wear
SURPLUS_SEGMENTS = 1024  # of a larger region than is needed, this many more are used


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


@dataclass(frozen=True)
class HeadCosts:
    """The sizes of one learner, and what follows from them. `plan_head` makes one that fits the limits."""

    features: int
    groups: tuple[int, ...]  # the lengths of the groups that are scaled to length 1; none to scale nothing
    max_classes: int
    slots: int  # the most photos in the log
    select: str = "ess"
    rank: int = MOST_RANK
    block: int = BLOCKS[0]
    buffer_in_flash: bool = False
    backbone_macs: int = 0
    backbone_scratch_bytes: int = 0
    backbone_weight_bytes: int = 0

    @property
    def record_bytes(self) -> int:
        return RECORD_HEAD_BYTES + self.features

    @property
    def buffer_bytes(self) -> int:
        return self.slots * self.record_bytes

    @property
    def padded(self) -> int:
        """The length of a vector in RAM, which suits every core's vector instructions."""
        return round_up(self.features, 8)

    def solved_rank(self, examples: int, classes: int) -> int:
        """The directions that are sought. Photos vary about their class means in only so many."""
        return min(self.rank, round_up(min(examples - classes, self.features), self.block))

    def update_macs(self, members: int) -> int:
        """The MACs of taking one class' mean and bias again, from its `members` photos."""
        return (members + self.rank + 1) * self.features

    def solve_macs(self, examples: int, classes: int) -> int:
        """The MACs of the exact head."""
        rank, block = self.solved_rank(examples, classes), self.block
        macs = 3 * examples + classes * (rank + 1)  # the centre, the means and the spread; the biases
        if rank:
            macs += examples * (3 * rank + block + 2)  # products with the covariance
            macs += rank * (3 * rank + block + 6)  # making the directions independent
        return macs * self.features

    @property
    def least_macs(self) -> int:
        """The lowest limit for a photo: the backbone, the costliest update, and its share of a solve."""
        window = min(ess_window(self.features), self.slots) * (self.select == "ess")
        selection = window * (window + 1) // 2 * self.features
        updates = self.update_macs(self.slots) + self.update_macs(0)
        solve = max(self.solve_macs(1, 1), -(-self.solve_macs(self.slots, 1) // self.slots))
        return self.backbone_macs + selection + updates + solve

    @property
    def name_bytes(self) -> int:
        """The room for names given on the device. Each class takes at least two bytes of it.

        It is small enough that more classes seldom change a segment's size, which an update must keep.
        """
        return min(NAME_BYTES * self.max_classes, 2 * self.max_classes + 2048)

    @cached_property
    def _persistent(self) -> dict[str, dict[str, int]]:
        """Bytes by purpose, and then by their names in `ecl_head_map`."""
        classes, padded = self.max_classes, self.padded
        return {
            "head": {
                "directions": self.rank * padded,
                "strengths": 4 * self.rank,
                "centre": 2 * padded,
                "means": classes * padded,
                "mean_shifts": classes,
                "biases": 4 * classes,
            },
            "buffer index": {"places": 4 * self.slots, "labels": 2 * self.slots, "order": 2 * self.slots},
            "small arrays": {
                "class_sizes": 2 * classes,
                "names": self.name_bytes,
                "vector": 4 * padded,
                "record": self.record_bytes,
            },
        }

    @cached_property
    def _temporary(self) -> list[dict[str, int]]:
        """The arrays of each kind of work. All kinds share their bytes with the backbone's activations."""
        padded, block, window = self.padded, self.block, ess_window(self.features)
        reading = {"stored": RECORD_HEAD_BYTES + padded, "values": 2 * padded}  # the same place in every kind
        solving = reading | {"columns": 4 * block * padded, "probes": 2 * block * padded}
        after_overlaps = {"across": 2 * MOST_RANK, "units": 8 * BLOCKS[0]}
        return [
            solving | {"batch": 4 * block * padded, "projections": 4 * block * block},
            solving | {"overlaps": 4 * block * self.rank, "amounts": 2 * block * self.rank, **after_overlaps},
            reading | {"sums": 8 * padded, "distances": 4 * self.slots},
            reading | {"whitened": 4 * padded, "scores": 4 * self.max_classes},
            reading | {"window": 2 * window * padded, "nearest": 8 * window, "norms": 8 * window},
            {
                "page": PAGE_BYTES,
                "entry": max(self._snapshot_bytes, self._photo_bytes + COUNTER_BYTES),
                "tallies": 4 * self.most_segments,
                "serials": 4 * self.slots,
            },
        ]

    @cached_property
    def work_bytes(self) -> int:
        """The head's temporary arrays at their largest."""
        return max(_total(arrays) for arrays in self._temporary)

    @property
    def shared_bytes(self) -> int:
        return max(self.work_bytes, round_up(self.backbone_scratch_bytes, 8))

    @cached_property
    def offsets(self) -> dict[str, int]:
        """The arena's map.

        What a prediction needs comes first, so a copy of that part can predict. The records come last, so
        nothing else moves if they are in flash.
        """
        parts = self._persistent
        sizes = parts["head"] | parts["small arrays"] | {"scratch": self.shared_bytes} | parts["buffer index"]
        offsets = _end_to_end(sizes | {"records": 0}, LEARNER_BYTES)
        for arrays in self._temporary:
            offsets |= _end_to_end(arrays, offsets["scratch"])
        return offsets

    @property
    def buffer_ram(self) -> int:
        return 0 if self.buffer_in_flash else self.buffer_bytes

    @property
    def arena_bytes(self) -> int:
        return self.offsets["records"] + self.buffer_ram

    @property
    def predictor_bytes(self) -> int:
        """The RAM that an application lends, beside the arena, to predict from a copy of the last head."""
        scoring = self.offsets["scores"] + 4 * self.max_classes
        return round_up(max(scoring, self.offsets["scratch"] + self.backbone_scratch_bytes), 8)

    @cached_property
    def ram(self) -> dict[str, int]:
        """Bytes by purpose, without the buffer and the backbone's weights."""
        ram = {purpose: _total(arrays) for purpose, arrays in self._persistent.items()}
        ram["small arrays"] += LEARNER_BYTES
        return ram | {"activations and solver": self.shared_bytes, "stack": STACK_BYTES}

    @property
    def ram_bytes(self) -> int:
        return sum(self.ram.values())

    def exported_bytes(self, examples: int) -> int:
        """The most that the exported state takes, with this many photos in it."""
        metric = METRIC_HEAD_BYTES + 2 * self.features + self.rank * (4 + self.features)
        fixed = DUMP_HEAD_BYTES + 2 * self.max_classes + CHECKSUM_BYTES
        return round_up(fixed + (metric if examples else 0) + examples * self.record_bytes, 8)

    def program_flash(self, examples: int = 0, kernel_bytes: int = 0) -> dict[str, int]:
        """Bytes by purpose, if `examples` photos are exported and the network's code takes `kernel_bytes`."""
        flash = {
            "library": CODE_BYTES + kernel_bytes,
            "backbone weights": self.backbone_weight_bytes,
            "exported state": self.exported_bytes(examples),
        }
        return {purpose: size for purpose, size in flash.items() if size}

    @property
    def _photo_bytes(self) -> int:
        return ENTRY_BYTES + self.record_bytes

    @property
    def _snapshot_bytes(self) -> int:
        return ENTRY_BYTES + SNAPSHOT_HEAD_BYTES + -(-self.slots // 8) + self.name_bytes

    @property
    def least_segment_bytes(self) -> int:
        """Flash is reused in segments of whole sectors, which hold the longest entry, or 8 photos."""
        longest = max(self._snapshot_bytes + PAGE_BYTES, 8 * self._photo_bytes + COUNTER_BYTES)
        return max(SECTOR_BYTES, SEGMENT_HEAD_BYTES + longest)

    def _log_segments(self, segment_bytes: int) -> int:
        return -(-self.slots // ((segment_bytes - SEGMENT_HEAD_BYTES) // self._photo_bytes))

    @property
    def most_segments(self) -> int:
        return self._log_segments(self.least_segment_bytes) + SPARE_SEGMENTS + SURPLUS_SEGMENTS

    def data_flash(self, sector: int = SECTOR_BYTES) -> dict[str, int]:
        """The least region that the library writes, by purpose. A buffer in RAM can also do with none."""
        segment = round_up(self.least_segment_bytes, sector)
        return {"log": self._log_segments(segment) * segment, "spare sectors": SPARE_SEGMENTS * segment}

    def largest_buffer(self, data_flash: int, sector: int = SECTOR_BYTES) -> int:
        """The bytes of the largest buffer whose log fits in this much flash, or 0."""
        fits, too_many = 0, MOST_EXAMPLES + 1
        while too_many - fits > 1:
            middle = (fits + too_many) // 2
            if sum(replace(self, slots=middle).data_flash(sector).values()) <= data_flash:
                fits = middle
            else:
                too_many = middle
        return fits * self.record_bytes


def plan_head(
    features: int,
    groups: Sequence[int],
    max_classes: int,
    *,
    buffer_bytes: int | None = None,
    buffer_examples: int | None = None,
    select: str = "ess",
    buffer_in_flash: bool = False,
    backbone_macs: int = 0,
    backbone_scratch_bytes: int = 0,
    backbone_weight_bytes: int = 0,
    ram: int | None = None,
    macs: int | None = None,
) -> HeadCosts:
    """The head of the highest rank within the limits, or DoesNotFit with the least values that would do."""
    checked_integer("the number of features", features, 1, MOST_FEATURES)
    checked_integer("max_classes", max_classes, 1, MOST_CLASSES)
    if groups and (sum(groups) != features or min(groups) < 1):
        raise InputError(f"groups of {list(groups)} features do not add up to {features}")
    if select not in SELECTIONS:
        raise InputError(f"with a backbone, the selection is {' or '.join(SELECTIONS)}, not {select!r}")
    slots = _slots(features, max_classes, buffer_bytes, buffer_examples)
    sizes = (buffer_in_flash, backbone_macs, backbone_scratch_bytes, backbone_weight_bytes)
    options = [
        HeadCosts(features, tuple(groups), max_classes, slots, select, rank, block, *sizes)
        for rank in range(min(MOST_RANK, round_up(features, RANK_STEP)), 0, -RANK_STEP)
        for block in BLOCKS
    ]
    in_ram = [each for each in options if ram is None or each.ram_bytes <= ram]
    in_macs = [each for each in options if macs is None or each.least_macs <= macs]
    if fitting := [each for each in in_ram if each in in_macs]:
        # A small block is slow, so it serves only where a larger one costs over a quarter of the rank.
        return next(
            each
            for each in sorted(fitting, key=lambda each: -each.block)
            if 4 * each.rank >= 3 * fitting[0].rank
        )
    needed, reasons = {}, []
    if not in_ram:
        needed["ram"] = least = min(each.ram_bytes for each in options)
        reasons.append(f"{show(least, BINARY, round_up=True)} of RAM ({least:,} bytes; the limit is {ram:,})")
    if not in_macs:
        needed["macs"] = least = min(each.least_macs for each in options)
        reasons.append(f"{least:,} MACs a photo (the limit is {macs:,})")
    raise DoesNotFit(f"this backbone and its head need at least {' and '.join(reasons)}", needed)


def _slots(features: int, max_classes: int, buffer_bytes: int | None, buffer_examples: int | None) -> int:
    """The most photos in the log. Each class must have room for one."""
    record = RECORD_HEAD_BYTES + features
    if buffer_bytes is None and buffer_examples is None:
        raise InputError("the buffer needs a size, in bytes or in examples")
    slots = MOST_EXAMPLES if buffer_bytes is None else min(MOST_EXAMPLES, buffer_bytes // record)
    if buffer_examples is not None:
        slots = min(slots, buffer_examples)
    elif buffer_bytes is not None:
        # Of very short vectors a buffer would hold so many that their index filled the RAM.
        slots = min(slots, max(4096, max_classes, buffer_bytes // 128))
    if slots < max_classes:
        least = max_classes * record
        raise DoesNotFit(
            f"the buffer must hold a photo of each of {max_classes} classes: {least:,} bytes",
            {"buffer": least},
        )
    return slots


def _total(arrays: dict[str, int]) -> int:
    return sum(round_up(size, 8) for size in arrays.values())


def _end_to_end(sizes: dict[str, int], start: int) -> dict[str, int]:
    starts = accumulate((round_up(size, 8) for size in sizes.values()), initial=start)
    return dict(zip(sizes, starts, strict=False))
