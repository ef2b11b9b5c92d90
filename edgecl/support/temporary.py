"""Arrays in a temporary file, for what must not take RAM."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError


@contextmanager
def blamed_on_temporary_folder() -> Iterator[None]:
    """Turns what goes wrong with a temporary file into an InputError that says where to put those instead."""
    try:
        yield
    except OSError as error:
        # Python finds the folder by writing in it, and passes over one that is full.
        cause = (
            f"{tempfile.tempdir}: {error.strerror}" if tempfile.tempdir else "every folder is full or locked"
        )
        raise InputError(
            f"could not use a temporary file: {cause}; set TMPDIR to a folder that has room"
        ) from error


class ArrayFile:
    """A temporary file that holds arrays' bytes at given offsets. Threads may share it.

    NumPy's own writing is not used, as it loses the cause of a failure, or the failure itself.
    """

    def __init__(self) -> None:
        with blamed_on_temporary_folder():
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with its last user)
        self._position = threading.Lock()
        self.close = weakref.finalize(self, self._file.close)

    def write(self, offset: int, array: NDArray[Any]) -> None:
        left = _bytes_of(np.ascontiguousarray(array))
        with self._position, blamed_on_temporary_folder():
            self._file.seek(offset)
            while left:
                left = left[self._file.write(left) :]

    def read_into(self, offset: int, array: NDArray[Any]) -> None:
        """Fills a contiguous array."""
        left = _bytes_of(array)
        with self._position, blamed_on_temporary_folder():
            self._file.seek(offset)
            while left:
                if not (count := self._file.readinto(left)):
                    raise EOFError("these bytes of the temporary file were never written")
                left = left[count:]


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
