"""Data augmentation: random crops, flips and colour jitter."""

import numpy as np
from numpy.typing import NDArray

from edgecl.buffer.codecs import Pixels
from edgecl.support.generator import Generator

MIDDLE = 120  # the grey that contrast turns about
SATURATION = 8 / 3  # it varies this many times as far as the contrast


def augment(pixels: Pixels, crop: int, flip: bool, generator: Generator) -> None:
    """Crops and flips `pixels` (N, H, W, C) in place. The crop is from the image with mirrored padding."""
    if not crop and not flip:
        return
    _, height, width, _ = pixels.shape
    rows, columns = _padded(height, crop), _padded(width, crop)
    for image in pixels:
        top, left = generator.below(2 * crop + 1), generator.below(2 * crop + 1)
        direction = -1 if flip and generator.below(2) else 1
        moved = image.take(rows[top : top + height], axis=0)
        image[...] = moved.take(columns[left : left + width][::direction], axis=1)


def jitter(pixels: Pixels, strength: float, generator: Generator) -> None:
    """Changes each image's contrast, brightness, tint and saturation in place, (N, H, W, C)."""
    count, height, width, channels = pixels.shape
    words = np.array([generator.below(2**64) for _ in range(2 * count)], "<u8")
    draws = (words.view(np.int8).reshape(count, -1, 1) + np.float32(0.5)) * np.float32(strength / 128)
    contrast, brightness, saturation = draws[:, :1], draws[:, 1:2], draws[:, 2:3] * SATURATION
    gains = (1 + contrast) * (1 + draws[:, 3 : 3 + channels] / 4)
    offsets = MIDDLE * (1 - gains) + 255 * (brightness / 2 + draws[:, 6 : 6 + channels] / 8) + 0.5
    # As planes, since NumPy is slow along an axis of three.
    interleaved = pixels.reshape(count, height * width, channels).transpose(0, 2, 1)
    planes = interleaved.astype(np.float32, order="C")
    if channels > 1:
        grey = planes.sum(axis=1, keepdims=True)
        grey *= saturation / channels
        planes *= 1 - saturation
        planes += grey
    planes *= gains
    planes += offsets
    planes.clip(0, 255, out=planes)
    for channel in range(channels):
        interleaved[:, channel] = planes[:, channel]


def _padded(side: int, padding: int) -> NDArray[np.intp]:
    """The indices of a side with mirrored padding: 2 1 0 1 2 3 2 1, for a side of 4 and a padding of 2."""
    places: NDArray[np.intp] = np.abs(np.arange(-padding, side + padding))
    return side - 1 - np.abs(side - 1 - places)
