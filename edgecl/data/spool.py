"""Fitted photos in a temporary file, so that memory does not grow with a folder."""

import tempfile
import weakref
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.support.files import blamed_on

LARGEST_IN_MEMORY = 16_000_000  # bytes


class _File:
    def __init__(self) -> None:
        self.handle = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with its last user)
        weakref.finalize(self, self.handle.close)


class Spool:
    """An array (N, H, W, C) in a temporary file. Indexing reads it, and `part` does not."""

    dtype, ndim = np.dtype(np.uint8), 4

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._file, self._rows, self._layout = _File(), np.arange(shape[0]), shape[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._layout

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return (self[row] for row in range(len(self)))

    def __setitem__(self, row: int, image: NDArray[np.uint8]) -> None:
        with blamed_on(tempfile.gettempdir()):
            self._file.handle.seek(int(self._rows[row]) * image.size)
            image.tofile(self._file.handle)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        chosen = self._rows[rows]
        images = np.empty((*chosen.shape, *self._layout), np.uint8)
        for row, image in zip(chosen.ravel(), images.reshape(-1, prod(self._layout)), strict=True):
            self._file.handle.seek(int(row) * image.size)
            self._file.handle.readinto(image.data)
        return images

    def part(self, rows: NDArray[Any]) -> "Spool":
        part = Spool.__new__(Spool)
        vars(part).update(vars(self), _rows=self._rows[rows])
        return part

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it as a plain array, for another process."""
        return np.asarray, (self[:],)


def room_for(shape: tuple[int, ...]) -> Any:
    return Spool(shape) if prod(shape) > LARGEST_IN_MEMORY else np.empty(shape, np.uint8)
