"""Undoing a task that failed or was interrupted. The copy is on disk, as RAM has no room for it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from copy import deepcopy

import numpy as np

from edgecl.support.interrupts import interrupts_held
from edgecl.support.state import State
from edgecl.support.temporary import ArrayFile


@contextmanager
def undone_on_failure(current: Callable[[], State], restore: Callable[[State], None]) -> Iterator[None]:
    with closing(ArrayFile()) as file:
        state, arrays, end = current(), [], 0
        for part, entries in state.items():
            for name in [name for name in entries if isinstance(entries[name], np.ndarray)]:
                arrays.append((part, name, end, entries[name].shape, entries[name].dtype))
                file.write(end, entries[name])
                end += entries.pop(name).nbytes
        state = deepcopy(state)
        try:
            yield
        except BaseException:
            with interrupts_held():
                for part, name, start, shape, dtype in arrays:
                    state[part][name] = np.empty(shape, dtype)
                    file.read_into(start, state[part][name])
                restore(state)
            raise
