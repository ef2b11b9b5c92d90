"""A learner's state as the C library's checkpoint, and back. docs/formats.md specifies the bytes."""

import json
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.arena import COUNTER_BYTES, PAGE_BYTES
from edgecl.data.labels import Label
from edgecl.engines.c.labels import device_labels, named
from edgecl.errors import InputError
from edgecl.learner.learner import Learner, learner_from
from edgecl.models.layers import Layer
from edgecl.models.networks import MOST_CLASSES
from edgecl.support.state import State

MAGIC, VERSION = b"ECLK", 1
HEAD = struct.Struct("<4s6I")  # its own checksum follows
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
class Counters:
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
    waiting: int
    examples: int
    record_bytes: int
    peak_examples: int
    peak_record_bytes: int


def flat_order(layers: Sequence[Layer], frozen: bool) -> dict[str, tuple[int, ...]]:
    """The tensors of one flat array. The first layer's is the last matrix, as only its rows are odd."""
    own = [layer.trained | layer.statistics for layer in reversed(layers) if layer.frozen == frozen]
    tensors = [pair for tensors in own for pair in tensors.items()]
    return dict(sorted(tensors, key=lambda pair: len(pair[1]) == 1))


def flattened(arrays: dict[str, Any], order: dict[str, tuple[int, ...]]) -> bytes:
    return b"".join(arrays[name].astype("<f4").tobytes() for name in order)


def fingerprint(learner: Learner) -> int:
    """Tells one exported state from another, whatever the device and however many outputs were added."""
    state, recipe = learner._state(), learner._trainer.recipe
    sizes = [state.get("buffer", {}).get(name, 0) for name in ("capacity", "slots")]
    form = [*learner.input_shape, recipe.batch, recipe.prior, bool(recipe.average), recipe.store, *sizes]
    crc = zlib.crc32(json.dumps([learner.classes, learner._images_received, form]).encode())
    for name, array in sorted(state["weights"].items()):
        crc = zlib.crc32(array[: len(learner.classes) if name.startswith("head.") else None].tobytes(), crc)
    return crc


def with_outputs(learner: Learner, outputs: int) -> Learner:
    """A copy whose head has this many. The new ones have weights of zero."""
    state, added = learner._state(), outputs - learner._trainer.outputs
    for part, name in (
        (part, name) for part in ("weights", "average") for name in ("head.weight", "head.bias")
    ):
        if part in state:
            array = state[part][name]
            state[part][name] = np.concatenate([array, np.zeros((added, *array.shape[1:]), np.float32)])
    if "shares" in state["loss"]:
        state["loss"]["shares"] = np.pad(state["loss"]["shares"], (0, outputs - len(state["loss"]["shares"])))
    state["learner"]["outputs"] = outputs
    state["plan"]["in_c"] |= added > 0  # PyTorch may have no room for them
    return learner_from(state)


def encode_checkpoint(learner: Learner) -> bytes:
    state, trainer = learner._state(), learner._trainer
    own, buffer = state["learner"], state.get("buffer", {})
    header = buffer.get("header_length", 0)
    records = buffer["packed"][header:].tobytes() if buffer else b""
    counters = Counters(
        images_received=own["images_received"],
        images_trained=trainer.images_trained,
        images_since_new_class=trainer.average.images_since_new_class if trainer.average else 0,
        balance=trainer.budget.balance,
        spent=trainer.budget.spent,
        replay_generator=trainer.replay_generator.word,
        augment_generator=trainer.augment_generator.word,
        select_generator=int(buffer.get("generator", "0"), 16),
        offered=buffer.get("offered", 0),
        classes=len(own["classes"]),
        waiting=len(own["waiting_outputs"]),
        examples=len(trainer.memory.exemplars or ()),
        record_bytes=len(records),
        peak_examples=buffer.get("peak_examples", 0),
        peak_record_bytes=buffer.get("peak_bytes", 0) - header,
    )
    order, shares = flat_order(trainer.costs.layers, frozen=False), state["loss"].get("shares")
    body = b"".join(
        [
            COUNTERS.pack(*astuple(counters)),
            np.array([*device_labels(learner), *own["waiting_outputs"]], "<u2").tobytes(),
            own["waiting_images"].tobytes(),
            b"" if shares is None else shares.astype("<f4").tobytes().ljust(4 * trainer.outputs, b"\0"),
            *(flattened(state[part], order) for part in ("weights", "average") if part in state),
            records,
        ]
    )
    head = HEAD.pack(MAGIC, VERSION, fingerprint(learner), trainer.outputs, 0, len(body), zlib.crc32(body))
    return (head + struct.pack("<I", zlib.crc32(head))).ljust(PAGE_BYTES, b"\xff") + body


def counters_of(checkpoint: bytes) -> Counters:
    return Counters(*COUNTERS.unpack_from(checkpoint, PAGE_BYTES))


def _heads(dump: bytes) -> Iterator[tuple[Head, int]]:
    """Every whole head, wherever it lies, and the start of its body."""
    at = -1
    while 0 <= (at := dump.find(MAGIC, at + 1)) <= len(dump) - PAGE_BYTES:
        if dump.startswith(struct.pack("<I", zlib.crc32(dump[at : at + HEAD.size])), at + HEAD.size):
            yield Head(*HEAD.unpack_from(dump, at)), at + PAGE_BYTES


@dataclass(frozen=True)
class Found:
    head: Head
    body: bytes
    passed_over: int  # newer checkpoints that are damaged


def newest_checkpoint(dump: bytes, learner: Learner) -> Found:
    """In what `edgecl_dump` wrote, or a copy of the flash, of firmware that was exported from `learner`."""
    heads = list(_heads(dump))
    if not heads:
        raise InputError("holds no checkpoint; it must be the raw bytes of edgecl_dump, or of the flash")
    if (version := min(head.version for head, _ in heads)) > VERSION:
        raise InputError(f"has checkpoints of version {version}, and this edgecl reads up to {VERSION}")
    own = fingerprint(learner)
    ours = [(head, start) for head, start in heads if (head.version, head.fingerprint) == (VERSION, own)]
    if not ours:
        raise InputError(
            "its firmware was exported from another state; "
            "use the learner.ecl of that export, or its copy in earlier/"
        )
    # A copy of all of a device's flash has the exported state too, with the number 0.
    for place, (head, start) in enumerate(sorted(ours, key=lambda pair: (-pair[0].sequence, -pair[1]))):
        body = dump[start : start + head.body_bytes]
        if len(body) == head.body_bytes and zlib.crc32(body) == head.body_crc:
            return Found(head, body, place)
    raise InputError("its checkpoints are damaged or cut short")


def learned_on_device(
    learner: Learner, found: Found, names: Sequence[Label] | Mapping[int, Label] = ()
) -> Learner:
    """`names` are for the labels that `learner` had no class for: by label, or from the lowest free one."""
    try:
        if not learner._trainer.outputs <= found.head.outputs <= MOST_CLASSES:
            raise ValueError(f"{found.head.outputs} outputs")
        grown = with_outputs(learner, found.head.outputs)
        state, labels = _decoded(grown, found.body)
        if len(set(labels)) != len(labels) or not set(labels) <= set(range(found.head.outputs)):
            raise ValueError("its labels are not those of its outputs")
        if not isinstance(names, Mapping):
            free = sorted(set(range(found.head.outputs)).difference(labels[: len(learner.classes)]))
            names = dict(zip(free, names, strict=False))
        state["learner"] |= {"classes": named(labels, learner.classes, names), "device_labels": labels}
        learned = learner_from(state)
        stored = learned._trainer.memory.classes()
        if max([*stored, *learned._pending_outputs], default=-1) >= len(labels):
            raise ValueError("an example has no class")
    except InputError:
        raise
    except (LookupError, ValueError, OverflowError, OSError, struct.error) as error:
        raise InputError(f"the checkpoint's parts do not belong together ({error})") from error
    return learned


def _decoded(learner: Learner, body: bytes) -> tuple[State, list[int]]:
    """The state, and the device's label for each output."""
    state, at = learner._state(), COUNTER_BYTES
    counters = Counters(*COUNTERS.unpack_from(body))

    def take(kind: str, *shape: int) -> NDArray[Any]:
        nonlocal at
        array = np.frombuffer(body, kind, prod(shape), at).reshape(shape)
        at += array.nbytes
        return array

    labels, own = take("<u2", counters.classes).tolist(), state["learner"]
    own["images_received"], own["waiting_outputs"] = (
        counters.images_received,
        take("<u2", counters.waiting).tolist(),
    )
    own["waiting_images"] = take("u1", counters.waiting, *own["waiting_images"].shape[1:])
    if "shares" in state["loss"]:
        state["loss"]["shares"] = take("<f4", own["outputs"])
    for part in (part for part in ("weights", "average") if part in state):
        order = flat_order(learner._trainer.costs.layers, frozen=False)
        state[part] |= {name: take("<f4", *shape) for name, shape in order.items()}
    records = take("u1", counters.record_bytes)
    if (
        at != len(body)
        or counters.waiting >= learner._trainer.recipe.batch
        or len(labels) < len(own["classes"])
    ):
        raise ValueError("its lengths do not add up")

    state["trainer"]["images_trained"] = counters.images_trained
    state["ledger"] = {"credit": counters.balance, "spent": counters.spent}
    state["replay"]["generator"] = f"{counters.replay_generator:016x}"
    state["augment"]["generator"] = f"{counters.augment_generator:016x}"
    if "average" in state:
        state["average"]["images_since_new_class"] = counters.images_since_new_class
    if buffer := state.get("buffer"):
        header = buffer["packed"][: buffer["header_length"]]
        buffer |= {
            "generator": f"{counters.select_generator:016x}",
            "packed": np.concatenate([header, records]),
            "offered": counters.offered,
            "peak_bytes": len(header) + counters.peak_record_bytes,
            "peak_examples": counters.peak_examples,
        }
    return state, labels
