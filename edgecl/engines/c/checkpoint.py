"""Converts a learner's state to the C library's checkpoint, and back. docs/formats.md specifies the bytes."""

import json
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.arena import COUNTER_BYTES, PAGE_BYTES
from edgecl.budget.cost import Costs
from edgecl.engines.c import flash_ring
from edgecl.engines.c.states import memory_in, prior_name
from edgecl.errors import InputError
from edgecl.models.layers import Layer
from edgecl.support.state import State

MAGIC, VERSION = b"ECLK", 1
HEAD = struct.Struct("<4s6I")  # its own checksum follows
MOST_TRIED = 8  # checkpoints in a ring share examples, so if this many are damaged the older ones are too
COUNTERS = struct.Struct("<9Q6I")


@dataclass(frozen=True)
class Head:
    magic: bytes
    version: int
    fingerprint: int
    outputs: int
    sequence: int
    body_bytes: int
    body_crc: int


@dataclass(frozen=True)
class CheckpointCounters:
    """The numbers that begin a checkpoint's body, and the arena."""

    images_received: int
    images_trained: int
    images_since_new_class: int
    balance: int
    spent: int
    replay_generator: int
    augment_generator: int
    select_generator: int
    offered: int
    classes: int
    pending: int
    examples: int
    record_bytes: int
    peak_examples: int
    peak_record_bytes: int

    @classmethod
    def at(cls, content: bytes | memoryview, offset: int = PAGE_BYTES) -> "CheckpointCounters":
        """Reads the counters at `offset`; by default, from a whole checkpoint."""
        return cls(*COUNTERS.unpack_from(content, offset))


def flat_order(layers: Sequence[Layer], frozen: bool) -> dict[str, tuple[int, ...]]:
    """The order of the tensors in the C library's flat array.

    The first layer's matrix is the last of the matrices, as only its rows are odd.
    """
    own = [layer.trained | layer.statistics for layer in reversed(layers) if layer.frozen == frozen]
    tensors = [pair for tensors in own for pair in tensors.items()]
    return dict(sorted(tensors, key=lambda pair: len(pair[1]) == 1))


def flattened(arrays: dict[str, Any], order: dict[str, tuple[int, ...]]) -> bytes:
    return b"".join(arrays[name].astype("<f4").reshape(shape).tobytes() for name, shape in order.items())


def fingerprint(state: State) -> int:
    """A number that tells one exported state from another, whatever the device and the outputs added."""
    own, recipe = state["learner"], state["recipe"]
    sizes = [state.get("buffer", {}).get(name, 0) for name in ("capacity", "slots")]
    form = [
        *own["input_shape"],
        recipe["batch"],
        recipe["prior"],
        bool(recipe["average"]),
        recipe["store"],
        *sizes,
    ]
    crc = zlib.crc32(json.dumps([own["classes"], own["images_received"], form]).encode())
    for name, array in sorted(state["weights"].items()):
        crc = zlib.crc32(array[: len(own["classes"]) if name.startswith("head.") else None].tobytes(), crc)
    return crc


def encode_checkpoint(costs: Costs, state: State, labels: Sequence[int], fingerprint: int) -> bytes:
    """The state as a checkpoint. `labels` has the device's number for each output in use."""
    own, buffer = state["learner"], state.get("buffer", {})
    header = buffer.get("header_length", 0)
    records = buffer["packed"][header:].tobytes() if buffer else b""
    counters = CheckpointCounters(
        images_received=own["images_received"],
        images_trained=state["trainer"]["images_trained"],
        images_since_new_class=state.get("average", {}).get("images_since_new_class", 0),
        balance=state["ledger"]["credit"],
        spent=state["ledger"]["spent"],
        replay_generator=int(state["replay"]["generator"], 16),
        augment_generator=int(state["augment"]["generator"], 16),
        select_generator=int(buffer.get("generator", "0"), 16),
        offered=buffer.get("offered", 0),
        classes=len(labels),
        pending=len(own["waiting_outputs"]),
        examples=len(memory_in(state, costs).exemplars or ()),
        record_bytes=len(records),
        peak_examples=buffer.get("peak_examples", 0),
        peak_record_bytes=buffer.get("peak_bytes", 0) - header,
    )
    order, shares = flat_order(costs.layers, frozen=False), state["loss"].get(prior_name(costs.recipe))
    body = b"".join(
        [
            COUNTERS.pack(*astuple(counters)),
            np.array([*labels, *own["waiting_outputs"]], "<u2").tobytes(),
            own["waiting_images"].tobytes(),
            b"" if shares is None else shares.astype("<f4").tobytes().ljust(4 * costs.outputs, b"\0"),
            *(flattened(state[part], order) for part in ("weights", "average") if part in state),
            records,
        ]
    )
    head = HEAD.pack(MAGIC, VERSION, fingerprint, costs.outputs, 0, len(body), zlib.crc32(body))
    return (head + struct.pack("<I", zlib.crc32(head))).ljust(PAGE_BYTES, b"\xff") + body


def _heads(dump: bytes) -> Iterator[tuple[Head, int]]:
    """Every whole head, wherever it lies, and the start of its body."""
    at = -1
    while 0 <= (at := dump.find(MAGIC, at + 1)) <= len(dump) - PAGE_BYTES:
        if dump.startswith(struct.pack("<I", zlib.crc32(dump[at : at + HEAD.size])), at + HEAD.size):
            head = Head(*HEAD.unpack_from(dump, at))
            if head.body_bytes != flash_ring.NOWHERE:
                yield head, at + PAGE_BYTES
            elif version := flash_ring.head_version(dump[at : at + PAGE_BYTES]):
                yield replace(head, version=version), at + PAGE_BYTES


@dataclass(frozen=True)
class Found:
    head: Head
    body: bytes
    passed_over: int  # newer checkpoints that are damaged
    lacks_examples: bool = False  # some were damaged, in all the checkpoints that were tried


def newest_checkpoint(dump: bytes, exported: State) -> Found:
    """Finds the newest whole checkpoint of this exported state, in a dump or a copy of the flash."""
    heads = list(_heads(dump))
    if not heads:
        raise InputError("holds no checkpoint; it must be the raw bytes of edgecl_dump, or of the flash")
    if (version := min(head.version for head, _ in heads)) > (known := flash_ring.VERSION):
        raise InputError(f"has checkpoints of version {version}, and this edgecl reads up to {known}")
    own = fingerprint(exported)
    ours = [(head, start) for head, start in heads if head.version <= known and head.fingerprint == own]
    if not ours:
        raise InputError(
            "its firmware was exported from another state; "
            "use the learner.ecl of that export, or its copy in earlier/"
        )
    # A copy of all of a device's flash has the exported state too, with the number 0.
    ours.sort(key=lambda pair: (-pair[0].sequence, -pair[1]))
    rings = {
        start: flash_ring.RingCheckpoint.at(dump, start - PAGE_BYTES)
        for head, start in ours[:MOST_TRIED]
        if head.version == flash_ring.VERSION
    }
    overwritten = max(head.sequence for head, _ in heads) > ours[0][0].sequence
    mended = None
    for place, (head, start) in enumerate(ours):
        if start in rings:
            if body := rings[start].body():
                return Found(head, body, place)
            if not mended and not overwritten and (body := rings[start].body(skip_damaged=True)):
                mended = Found(head, body, place, lacks_examples=True)
        elif head.version == VERSION and (head.sequence or not mended):
            body = dump[start : start + head.body_bytes]
            if len(body) == head.body_bytes and zlib.crc32(body) == head.body_crc:
                return Found(head, body, place)
    if mended:
        return mended
    raise InputError("its checkpoints are damaged or cut short")


def unchanging_parts(costs: Costs, state: State) -> State:
    """The parts of a state that no checkpoint has: frozen weights, composites and the buffer's header."""
    parts: State = {
        "weights": {name: state["weights"][name] for name in flat_order(costs.layers, frozen=True)},
        "learner": {"base_macs": state["learner"]["base_macs"]},
        **{name: dict(state[name]) for name in ("trainer", "order", "buffer", "composites") if name in state},
    }
    if buffer := parts.get("buffer"):
        buffer["packed"] = buffer["packed"][: buffer["header_length"]].copy()
    return parts


def decode_checkpoint(costs: Costs, unchanging: State, body: bytes) -> tuple[State, list[int]]:
    """An engine's state from a checkpoint's body, and the device's number for each output in use."""
    state, at = {part: dict(entries) for part, entries in unchanging.items()}, COUNTER_BYTES
    counters, recipe, (channels, height, width) = (
        CheckpointCounters.at(body, 0),
        costs.recipe,
        costs.layers[0].input_shape,
    )

    def take(kind: str, *shape: int) -> NDArray[Any]:
        nonlocal at
        array = np.frombuffer(body, kind, prod(shape), at).reshape(shape)
        at += array.nbytes
        return array

    labels, own = take("<u2", counters.classes).tolist(), state["learner"]
    own["images_received"] = counters.images_received
    own["waiting_outputs"] = take("<u2", counters.pending).tolist()
    own["waiting_images"] = take("u1", counters.pending, height, width, channels)
    state["loss"] = {prior_name(recipe): take("<f4", costs.outputs)} if recipe.prior else {}
    if recipe.average:
        state["average"] = {"images_since_new_class": counters.images_since_new_class}
    for part in (state[name] for name in ("weights", "average") if name in state):
        part |= {name: take("<f4", *shape) for name, shape in flat_order(costs.layers, frozen=False).items()}
    records = take("u1", counters.record_bytes)
    if at != len(body) or counters.pending >= recipe.batch:
        raise ValueError("its lengths do not add up")

    state["trainer"]["images_trained"] = counters.images_trained
    state["ledger"] = {"credit": counters.balance, "spent": counters.spent}
    state["replay"] = {"generator": f"{counters.replay_generator:016x}"}
    state["augment"] = {"generator": f"{counters.augment_generator:016x}"}
    if buffer := state.get("buffer"):
        buffer |= {
            "generator": f"{counters.select_generator:016x}",
            "packed": np.concatenate([buffer["packed"], records]),
            "offered": counters.offered,
            "peak_bytes": buffer["header_length"] + counters.peak_record_bytes,
            "peak_examples": counters.peak_examples,
        }
    return state, labels
