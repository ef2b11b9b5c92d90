"""Fitted photos in a temporary file, so that memory does not grow with a folder."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.support.temporary import ArrayFile

LARGEST_IN_MEMORY = 16_000_000  # bytes


class Spool:
    """An array (N, H, W, C) in a temporary file. Indexing reads it, and `part` does not."""

    dtype, ndim = np.dtype(np.uint8), 4

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._file, self._rows, self._layout = ArrayFile(), np.arange(shape[0]), shape[1:]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._layout

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return (self[row] for row in range(len(self)))

    def __setitem__(self, row: int, image: NDArray[np.uint8]) -> None:
        self._file.write(int(self._rows[row]) * image.size, image)

    def __getitem__(self, rows: Any) -> NDArray[np.uint8]:
        chosen = self._rows[rows]
        images = np.empty((*chosen.shape, *self._layout), np.uint8)
        for row, image in zip(chosen.ravel(), images.reshape(-1, prod(self._layout)), strict=True):
            self._file.read_into(int(row) * image.size, image)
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
