"""The C engine: the library that goes on a device, run in this process."""

import ctypes

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.arena import PAGE_BYTES, RECORD_HEAD_BYTES, Arena, check_arena_size, fit_in_c
from edgecl.budget.cost import Costs
from edgecl.budget.limits import Limits
from edgecl.budget.method_costs import TaskSize
from edgecl.buffer.capacity import BufferCapacity
from edgecl.buffer.codecs import Pixels
from edgecl.data.images import Images
from edgecl.data.labels import Label
from edgecl.engines.base import TaskOptions, stream_task
from edgecl.engines.c.checkpoint import (
    CheckpointCounters,
    decode_checkpoint,
    encode_checkpoint,
    unchanging_parts,
)
from edgecl.engines.c.engine import CEngine, check_status
from edgecl.engines.c.library import Library
from edgecl.engines.c.states import initial_state, with_outputs
from edgecl.engines.c.tables import hosted_source
from edgecl.models.weights import Arrays
from edgecl.support.generator import Generator
from edgecl.support.interrupts import interrupts_held
from edgecl.support.state import State


class HostEngine(CEngine):
    """The `Engine` that runs the C library in this process. A class's label in the library is its output."""

    def __init__(self, costs: Costs, limits: Limits, seed: int, state: State | None) -> None:
        costs = fit_in_c(costs, limits)
        state = state or initial_state(costs, seed)
        super().__init__(Arena(costs), limits, state)
        self._order = Generator(seed, "order")
        self._order.load_state_dict(state["order"])
        self._start(self.arena, state)

    def _start(self, arena: Arena, state: State) -> None:
        """Builds the library for `arena`, and gives it the state. If that fails, nothing has changed."""
        check_arena_size(arena)
        checkpoint = encode_checkpoint(arena.costs, state, range(self.classes), fingerprint=0)
        library = Library(*hosted_source(arena, self.limits, state), arena.size)
        library.calls.ecl_host_start.restype = ctypes.c_bool
        padded = checkpoint + bytes(RECORD_HEAD_BYTES)  # a record's head is read at its longest
        if not library.calls.ecl_host_start(library.learner, padded, len(checkpoint) - PAGE_BYTES):
            raise ValueError("the C library finds that its lengths do not add up")
        self.arena, self._library, self._unchanging = arena, library, unchanging_parts(arena.costs, state)

    def _call(self, name: str, *arguments: object) -> None:
        check_status(name, getattr(self._library.calls, f"edgecl_{name}")(self._library.learner, *arguments))

    @property
    def threads(self) -> int:
        return self._library.threads

    def load_weights(self, arrays: Arrays) -> None:
        state = self.state()
        for part in (state[name] for name in ("weights", "average") if name in state):
            part |= {name: arrays[name] for name in part.keys() & arrays.keys()}
        self._start(self.arena, state)

    def add_class(self, label: Label) -> None:
        if self.classes == self.costs.outputs:
            grown = self.costs.with_outputs(self.classes + 1)
            self._start(Arena(grown), with_outputs(self.state(), grown.outputs))
        self._library.calls.ecl_host_add_class(self._library.learner)
        self.classes += 1

    def learn(self, image: Pixels, output: int) -> None:
        self._call("learn", image.tobytes(), output)

    def flush(self) -> None:
        self._call("flush")

    def rehearse(self, steps: int) -> int:
        """Rehearses one batch's steps at a time, so that Ctrl-C is soon answered."""
        done, each, taken = 0, self.costs.recipe.steps, ctypes.c_uint32(1)
        with interrupts_held() as interrupted:
            while done + each <= steps and taken.value and not interrupted:
                self._call("rehearse", each, ctypes.byref(taken))
                done += taken.value
        return done

    def begin_task(self, size: TaskSize, capacity: BufferCapacity | None) -> None:
        self.flush()
        self.task_starts.append(self.classes)

    def learn_task(self, images: Images, outputs: list[int], size: TaskSize, options: TaskOptions) -> None:
        stream_task(self, images, outputs, self._order, options.progress)

    def logits(self, images: Pixels, task: int | None) -> NDArray[np.float32]:
        logits, label = np.empty((len(images), self.costs.outputs), np.float32), ctypes.c_uint32()
        for image, row in zip(images, logits, strict=True):
            self._call(
                "predict", image.tobytes(), ctypes.byref(label), None, ctypes.c_void_p(row.ctypes.data)
            )
        return logits[:, : self.classes]

    def checkpoint_counters(self) -> CheckpointCounters:
        return CheckpointCounters.at(self._library.arena.data, 0)  # the arena begins with them

    def state(self) -> State:
        with interrupts_held():  # an exception cannot pass through the C that calls back
            status, dump = self._library.dump()
        check_status("dump", status)
        state, _ = decode_checkpoint(self.costs, self._unchanging, dump[PAGE_BYTES:])
        state["trainer"]["task_starts"], state["order"] = list(self.task_starts), self._order.state_dict()
        return state
