"""Random crop and flip."""

import numpy as np
from numpy.typing import NDArray

from edgecl.buffer.codecs import Pixels
from edgecl.generator import Generator


def augment(pixels: Pixels, crop: int, flip: bool, generator: Generator) -> None:
    """Changes `pixels` (N, H, W, C) in place. The crop is from the image padded with its mirror image."""
    if not crop and not flip:
        return
    _, height, width, _ = pixels.shape
    rows, columns = _padded(height, crop), _padded(width, crop)
    for image in pixels:
        top, left = generator.below(2 * crop + 1), generator.below(2 * crop + 1)
        direction = -1 if flip and generator.below(2) else 1
        moved = image.take(rows[top : top + height], axis=0)
        image[...] = moved.take(columns[left : left + width][::direction], axis=1)


def _padded(side: int, padding: int) -> NDArray[np.intp]:
    """2 1 | 0 1 2 3 | 2 1, for a side of 4 and a padding of 2."""
    places: NDArray[np.intp] = np.abs(np.arange(-padding, side + padding))
    return side - 1 - np.abs(side - 1 - places)
