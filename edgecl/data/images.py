"""Checking a caller's images, and fitting photos to a network's input."""

import struct
from collections.abc import Iterator, Sequence, ValuesView
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from edgecl.data.depth import ALL_LEVELS, Histogram, Levels, deep_image, raw_mode
from edgecl.errors import InputError
from edgecl.recipe.fields import Shape

LARGEST_PHOTO_PIXELS = 250_000_000
BACKGROUND = "white"
# What Pillow raises, beside OSError.
UNREADABLE = (ValueError, SyntaxError, EOFError, RuntimeError, struct.error, Image.DecompressionBombError)
KEY_GAINS = {"L;2": 85, "L;4": 17}
TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def show_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def why_not_bytes(pixels: NDArray[Any]) -> str:
    unfinite: bool = pixels.dtype.kind == "f" and not np.isfinite(pixels).all()
    return f"uint8 (0 to 255), not {pixels.dtype}" + ", and some are NaN or infinite" * unfinite


def check_pixels(photo: Image.Image) -> None:
    if not 0 < photo.width * photo.height <= LARGEST_PHOTO_PIXELS:
        raise InputError(
            f"a photo may have from 1 to {LARGEST_PHOTO_PIXELS:,} pixels, not {show_shape(photo.size)}"
        )


def fit_photo(
    photo: Image.Image, shape: Shape, levels: Levels | None = None, histogram: Histogram | None = None
) -> NDArray[np.uint8]:
    """Fits a photo to the input (H, W, C): upright, on white if transparent, centre-cropped and resized.

    A deep photo is scaled by `levels`, and its values are counted in `histogram`.
    """
    channels, height, width = shape
    check_pixels(photo)
    if deep := deep_image(photo):
        if histogram:
            histogram.add(deep)
        photo, turn = deep.scaled(levels or ALL_LEVELS), _turn_of(deep.decoded)
    else:
        # Pillow widens greys of 2 and 4 bits to 8, but not the one that is transparent.
        gain = KEY_GAINS.get(raw_mode(photo), 0)
        photo.load()
        if gain and photo.info.get("transparency", 255) * gain <= 255:
            photo.info["transparency"] *= gain
        turn = _turn_of(photo)
    if turn is not None:
        photo = photo.transpose(turn)
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, BACKGROUND), photo.convert("RGBA"))
    if photo.mode != (mode := "RGB" if channels == 3 else "L"):
        photo = photo.convert(mode)
    fitted = ImageOps.fit(photo, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(fitted).reshape(height, width, channels)


def _turn_of(photo: Image.Image) -> Image.Transpose | None:
    """What makes a photo upright. `exif_transpose` also rewrites the other tags, and fails on odd ones."""
    with suppress(OSError, TypeError, *UNREADABLE):
        return TURNS.get(photo.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def histogram_of(images: Any) -> Histogram:
    """The values of the deep PIL images among a caller's. It leaves their faults for `Images` to name."""
    histogram = Histogram()
    for image in images if isinstance(images, Sequence | ValuesView) else ():
        if isinstance(image, Image.Image):
            with suppress(OSError, *UNREADABLE):
                check_pixels(image)
                if deep := deep_image(image):
                    histogram.add(deep)
    return histogram


def stacked(images: Iterator[NDArray[np.uint8]], shape: Shape, count: int) -> NDArray[np.uint8]:
    """Stacks the next `count` images as (count, H, W, C), holding only one on the way."""
    return np.fromiter(images, np.dtype((np.uint8, (*shape[1:], shape[0]))), count)


class Images:
    """A caller's images, all checked before the first is used, and converted one at a time.

    Converting them all at once would make the RAM that a call needs grow with the call.
    """

    def __init__(self, images: Any, shape: Shape, levels: Levels | None = None) -> None:
        # A generator could not be checked first without keeping every image, and may reuse one frame.
        if isinstance(images, str | bytes) or not hasattr(images, "__len__"):
            raise InputError(f"images must be an array or a list of images, not a {type(images).__name__}")
        self.shape, self.levels = shape, levels
        self.images: Any = np.asarray(images) if hasattr(images, "__array__") else images
        if not hasattr(self.images, "__getitem__"):  # such as a dictionary's values
            self.images = list(self.images)
        alike = isinstance(self.images, np.ndarray) and self.images.dtype != object
        if alike and self.images.ndim < 3 and self.images.shape != (0,):
            raise InputError(f"images must be N x H x W or N x H x W x C, not {self.images.shape}")
        for index, image in enumerate(self.images[:1] if alike else self.images):
            try:
                self._convert(image)
            except (OSError, *UNREADABLE) as error:
                raise InputError(f"{'images' if alike else f'image {index}'}: {error}") from error

    def __len__(self) -> int:
        return len(self.images)

    def __iter__(self) -> Iterator[NDArray[np.uint8]]:
        return map(self._convert, self.images)

    def __getitem__(self, row: int) -> NDArray[np.uint8]:
        return self._convert(self.images[row])

    def take(self, rows: Sequence[int]) -> NDArray[np.uint8]:
        """A copy of the images in these rows, (len(rows), H, W, C)."""
        return stacked((self[row] for row in rows), self.shape, len(rows))

    def _convert(self, image: Any) -> NDArray[np.uint8]:
        if isinstance(image, Image.Image):
            return fit_photo(image, self.shape, self.levels)
        array = np.asarray(image)
        if array.dtype != np.uint8:
            raise InputError(f"pixels must be {why_not_bytes(array)}")
        channels, height, width = self.shape
        if array.shape != (height, width, channels) and (channels, *array.shape) != (1, height, width):
            raise InputError(
                f"each must be {height}x{width}x{channels} (height, width, channels), "
                f"not {show_shape(array.shape)}; set input_shape, or give PIL images, which are fitted"
            )
        return array.reshape(height, width, channels)
