"""Taking a class out of a learner's state."""

from typing import Any

import numpy as np

from edgecl.buffer.store import PackedStore, record
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.errors import InputError
from edgecl.support.state import State

BY_OUTPUT = ("head.weight", "head.bias", "shares", "means", "counts")  # the arrays that have a row for each


def remove_output(state: State, trainer: Trainer, output: int) -> None:
    """Later outputs move up, and the last is free again. The arrays of `state` are replaced, not written."""
    own, starts = state["learner"], trainer.task_starts
    alone = output in starts and output + 1 in (*starts, trainer.classes)
    if trainer.classes == 1 or (alone and (trainer.recipe.scenario == "task" or trainer.recipe.isolates)):
        whose = "learner" if trainer.classes == 1 else "task"
        raise InputError(
            f"{own['classes'][output]!r} is the only class of its {whose}, and cannot be removed"
        )

    for entries in state.values():
        for name in [name for name in entries if name.endswith(BY_OUTPUT)]:
            if output < len(rows := entries[name]):
                entries[name] = np.concatenate([np.delete(rows, output, axis=0), np.zeros_like(rows[:1])])
    for part, kind in (("buffer", trainer.memory.exemplars), ("composites", trainer.memory.composites)):
        if kind is not None:
            state[part]["packed"] = _without(kind.store, output)

    waiting = np.array(own["waiting_outputs"], int)
    own["waiting_images"] = own["waiting_images"][waiting != output]
    own["waiting_outputs"] = (waiting - (waiting > output))[waiting != output].tolist()
    for name in own.keys() & {"classes", "device_labels"}:
        own[name] = own[name][:output] + own[name][output + 1 :]
    state["trainer"]["task_starts"] = [start - (start > output) for start in starts]


def _without(store: PackedStore, output: int) -> Any:
    records = (
        record(label - (label > output), store.payload(slot), store.fixed_length)
        for slot, label in enumerate(store.labels[: len(store)].tolist())
        if label != output
    )
    return np.frombuffer(store.array[: store.header_length].tobytes() + b"".join(records), np.uint8)
