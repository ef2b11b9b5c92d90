"""Exact squared distances between stored examples, as whole images or as thumbnails."""

from functools import cache
from math import ceil, prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgecl.buffer.codecs import Pixels
from edgecl.buffer.store import PackedStore

THUMBNAIL_SIDE = 4
EXACT_TERMS = 256  # float32 holds a sum of this many products of two bytes exactly
CHUNK_VALUES = 24_576  # widened at a time: it stays in the CPU's cache, and bounds the scratch
CHUNK_ROWS = 256


class Geometry:
    """The sizes of the vectors that are compared.

    Raw images are compared whole, where they lie in the store. JPEG ones are compared by cached
    thumbnails, since decoding a class for each incoming image would cost more than learning it.
    """

    def __init__(self, layout: tuple[int, int, int], thumbnails: bool, slots: int) -> None:
        self.thumbnails, self.slots = thumbnails, slots
        height, width, channels = layout
        thumbnail = channels * min(height, THUMBNAIL_SIDE) * min(width, THUMBNAIL_SIDE)
        self.length = thumbnail if thumbnails else prod(layout)
        self.pieces = ceil(self.length / EXACT_TERMS)
        self.macs = self.pieces * ceil(self.length / self.pieces)  # one distance; padded to equal pieces
        self.chunk_rows = min(slots, CHUNK_ROWS, max(1, CHUNK_VALUES // self.macs))
        self.cache_bytes = slots * (8 + (self.length if thumbnails else 0))
        # A chunk as bytes and as floats with its partial sums, the query, and a thumbnail's column sums.
        self.scratch_bytes = (self.chunk_rows + 1) * (5 * self.macs + 12 * self.pieces + 32)
        self.scratch_bytes += 4 * prod(layout) if thumbnails else 0


class Distances:
    def __init__(self, geometry: Geometry, store: PackedStore) -> None:
        self.geometry, self.store = geometry, store
        self.norms = np.zeros(geometry.slots, np.int64)
        self.thumbnails = np.zeros((geometry.slots, geometry.length if geometry.thumbnails else 0), np.uint8)
        self.windows = sliding_window_view(store.array, 1 if geometry.thumbnails else geometry.length)

    def note(self, slot: int, image: Pixels) -> None:
        """Caches the norm and thumbnail of the image just stored in `slot`.

        It costs as much as one distance.
        """
        if self.geometry.thumbnails:
            self.thumbnails[slot] = thumbnail(image).ravel()
        vector = self._widened(slice(slot, slot + 1))
        self.norms[slot] = self._products(vector, vector)[0]

    def move(self, source: int, target: int) -> None:
        self.norms[target], self.thumbnails[target] = self.norms[source], self.thumbnails[source]

    def between(self, slot: int, others: NDArray[np.intp]) -> NDArray[np.int64]:
        """The squared distances from one example to each of `others`, as |a|^2 + |b|^2 - 2ab."""
        query, rows = self._widened(slice(slot, slot + 1)), self.geometry.chunk_rows
        query *= -2
        squared = self.norms.take(others)
        squared += self.norms[slot]
        for at in range(0, len(others), rows):
            squared[at : at + rows] += self._products(self._widened(others[at : at + rows]), query)
        return squared

    def _products(self, rows: NDArray[np.float32], query: NDArray[np.float32]) -> NDArray[np.int64]:
        if self.geometry.thumbnails:  # one piece, so one call of the matrix library
            return np.asarray(np.matmul(rows, query.T)[:, 0], np.int64)
        products: NDArray[np.int64] = np.vecdot(rows, query).sum(axis=1, dtype=np.int64)
        return products

    def _widened(self, slots: NDArray[np.intp] | slice) -> NDArray[np.float32]:
        """The vectors as floats: thumbnails (slots, values), or padded images (slots, pieces, values)."""
        geometry, thumbnails = self.geometry, self.thumbnails
        if geometry.thumbnails:
            return (thumbnails[slots] if isinstance(slots, slice) else thumbnails.take(slots, 0)).astype(
                np.float32
            )
        starts = self.store.ends[slots] - geometry.length
        widened = np.empty((len(starts), geometry.macs), np.float32)
        widened[:, geometry.length :] = 0
        widened[:, : geometry.length] = self.windows[starts]
        return widened.reshape(len(starts), geometry.pieces, -1)


def thumbnail(image: Pixels) -> Pixels:
    """Shrinks an image, (H, W, C) -> (4, 4, C), to the mean of each cell of a grid, rounded down."""
    (tops, lefts), areas = _grid(*image.shape[:2])
    if len(image) % len(tops):
        bands = np.add.reduceat(image, tops, axis=0, dtype=np.uint32)
    else:  # several times quicker
        bands = np.add.reduce(image.reshape(len(tops), -1, *image.shape[1:]), axis=1, dtype=np.uint32)
    return np.asarray(np.add.reduceat(bands, lefts, axis=1) // areas, np.uint8)


@cache
def _grid(height: int, width: int) -> tuple[list[NDArray[np.intp]], NDArray[np.uint32]]:
    """Where the cells start along each side, and their areas (4, 4, 1)."""
    cells = {side: min(side, THUMBNAIL_SIDE) for side in (height, width)}
    edges = [np.arange(cells[side] + 1) * side // cells[side] for side in (height, width)]
    areas = np.outer(*map(np.diff, edges))[:, :, None]
    return [each[:-1] for each in edges], areas.astype(np.uint32)
