"""The domain scenario's image transformations: what a camera may meet while its classes stay the same."""

from collections.abc import Callable
from zlib import crc32

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Pixels = NDArray[np.uint8]  # (N, H, W, C)

LEVELS = np.arange(256)
NOISE_DEVIATION = 32
BLURS_PER_SIDE = 28  # the radius grows with the image, so that a large one is blurred as visibly


def _toned(levels: NDArray[np.integer]) -> Callable[[Pixels], Pixels]:
    table = levels.clip(0, 255).astype(np.uint8)
    return lambda images: table[images]


def _blurred(images: Pixels) -> Pixels:
    blur = ImageFilter.GaussianBlur(max(1, min(images.shape[1:3]) / BLURS_PER_SIDE))
    blurred = np.empty_like(images)
    for row, channel in np.ndindex(len(images), images.shape[3]):
        blurred[row, ..., channel] = np.asarray(Image.fromarray(images[row, ..., channel]).filter(blur))
    return blurred


def _noisy(images: Pixels) -> Pixels:
    noisy = np.empty_like(images)
    for row, image in enumerate(images):
        # Seeded by the image, so that test images do not repeat the training images' noise.
        noise = np.random.default_rng(crc32(image.tobytes())).normal(0, NOISE_DEVIATION, image.shape)
        noisy[row] = (image + noise).round().clip(0, 255)
    return noisy


# In the order of the tasks. None turns an image by a quarter, which would change a non-square one's shape.
DOMAINS: dict[str, Callable[[Pixels], Pixels]] = {
    "unchanged": lambda images: images,
    "upside down": lambda images: images[:, ::-1].copy(),
    "dim light": _toned(LEVELS // 4),
    "blurred": _blurred,
    "negative": _toned(255 - LEVELS),
    "noisy": _noisy,
    "low contrast": _toned(LEVELS // 4 + 128),
    "overexposed": _toned(2 * LEVELS + 64),
}
