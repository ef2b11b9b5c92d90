"""Undoing a task that failed or was interrupted. The copy is on disk, as RAM has no room for it."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import numpy as np

from edgecl.support.files import blamed_on
from edgecl.support.interrupts import interrupts_held
from edgecl.support.state import State


@contextmanager
def undone_on_failure(current: Callable[[], State], restore: Callable[[State], None]) -> Iterator[None]:
    # Unbuffered, or NumPy would copy each array before writing it.
    with tempfile.TemporaryFile(buffering=0) as file:
        state, arrays = current(), []
        with blamed_on(tempfile.gettempdir()):
            for part, entries in state.items():
                for name in [name for name in entries if isinstance(entries[name], np.ndarray)]:
                    np.save(file, entries.pop(name), allow_pickle=False)
                    arrays.append((part, name))
        state = deepcopy(state)
        try:
            yield
        except BaseException:
            with interrupts_held():
                file.seek(0)
                for part, name in arrays:
                    state[part][name] = np.load(file, allow_pickle=False)
                restore(state)
            raise
