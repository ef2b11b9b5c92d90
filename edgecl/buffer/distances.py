"""Exact squared distances between stored examples, as whole images or as thumbnails."""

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
        """Learns of the image that was just stored in `slot`. It costs as much as one distance."""
        if self.geometry.thumbnails:
            self.thumbnails[slot] = thumbnail(image).ravel()
        vector = self._widened(np.array([slot]))
        self.norms[slot] = np.vecdot(vector, vector).sum(dtype=np.int64)

    def move(self, source: int, target: int) -> None:
        self.norms[target], self.thumbnails[target] = self.norms[source], self.thumbnails[source]

    def between(self, slot: int, others: NDArray[np.intp]) -> NDArray[np.int64]:
        """From one example to each of `others`, as |a|^2 + |b|^2 - 2ab."""
        query, rows = self._widened(np.array([slot])), self.geometry.chunk_rows
        squared = self.norms[others]
        squared += self.norms[slot]
        for at in range(0, len(others), rows):
            products = np.vecdot(self._widened(others[at : at + rows]), query)
            squared[at : at + rows] -= 2 * products.sum(axis=1, dtype=np.int64)
        return squared

    def _widened(self, slots: NDArray[np.intp]) -> NDArray[np.float32]:
        """(len(slots), pieces, values a piece), padded with zeros."""
        geometry = self.geometry
        widened = np.empty((len(slots), geometry.macs), np.float32)
        widened[:, geometry.length :] = 0
        if geometry.thumbnails:
            widened[:, : geometry.length] = self.thumbnails[slots]
        else:
            widened[:, : geometry.length] = self.windows[self.store.ends[slots] - geometry.length]
        return widened.reshape(len(slots), geometry.pieces, -1)


def thumbnail(image: Pixels) -> Pixels:
    """(H, W, C) -> (4, 4, C): the mean of each cell of a grid, rounded down."""
    sums, sizes = image, []
    for axis, side in enumerate(image.shape[:2]):
        cells = min(side, THUMBNAIL_SIDE)
        edges = np.arange(cells + 1) * side // cells
        sums = np.add.reduceat(sums, edges[:-1], axis=axis, dtype=np.uint32)
        sizes.append(edges[1:] - edges[:-1])
    return np.asarray(sums // (sizes[0][:, None] * sizes[1])[:, :, None], np.uint8)
