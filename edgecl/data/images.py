"""Checking a caller's images, and fitting photos to a network's input."""

import warnings
from collections.abc import Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from edgecl.errors import InputError
from edgecl.recipe.fields import Shape
from edgecl.support.files import blamed_on

LARGEST_PHOTO_PIXELS = 80_000_000
BACKGROUND = "white"
UNREADABLE = (ValueError, SyntaxError, EOFError, Image.DecompressionBombError)  # Pillow's, beside OSError


def show_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def why_not_bytes(pixels: NDArray[Any]) -> str:
    unfinite: bool = pixels.dtype.kind == "f" and not np.isfinite(pixels).all()
    return f"uint8 (0 to 255), not {pixels.dtype}" + ", and some are NaN or infinite" * unfinite


def fit_photo(photo: Image.Image, shape: Shape) -> NDArray[np.uint8]:
    """Fits a photo to the input (H, W, C): upright, on white if transparent, centre-cropped and resized."""
    channels, height, width = shape
    if not 0 < photo.width * photo.height <= LARGEST_PHOTO_PIXELS:
        raise InputError(
            f"a photo may have from 1 to {LARGEST_PHOTO_PIXELS:,} pixels, not {show_shape(photo.size)}"
        )
    deep = photo.mode.startswith("I;16") or (photo.mode, photo.format) == ("I", "PPM")
    if photo.mode in ("F", "I") and not deep:
        raise InputError("its pixels have 32 bits, so their range is unknown; save it with 8 or 16")
    photo = ImageOps.exif_transpose(photo)
    if deep:  # `convert` would clip 16 bits
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, BACKGROUND), photo.convert("RGBA"))
    photo = photo.convert("RGB" if channels == 3 else "L")
    fitted = ImageOps.fit(photo, (width, height), Image.Resampling.BILINEAR)
    return np.asarray(fitted).reshape(height, width, channels)


def read_photo(path: Path, shape: Shape) -> NDArray[np.uint8]:
    # Pillow warns of sizes that `fit_photo` refuses, and of odd metadata that does no harm.
    with blamed_on(path, *UNREADABLE), warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() in (".heic", ".heif"):
            if not find_spec("pillow_heif"):
                raise InputError("reading HEIC needs an extra: pip install 'edgecl[heic]'")
            import_module("pillow_heif").register_heif_opener()
        try:
            with Image.open(path) as photo:
                return fit_photo(photo, shape)
        except UnidentifiedImageError as error:
            raise InputError("not an image, or not in a format that can be read") from error


def stacked(images: Iterator[NDArray[np.uint8]], shape: Shape, count: int) -> NDArray[np.uint8]:
    """Stacks the next `count` images as (count, H, W, C), holding only one on the way."""
    return np.fromiter(images, np.dtype((np.uint8, (*shape[1:], shape[0]))), count)


class Images:
    """A caller's images, all checked before the first is used, and converted one at a time.

    Converting them all at once would make the RAM that a call needs grow with the call.
    """

    def __init__(self, images: Any, shape: Shape) -> None:
        # A generator could not be checked first without keeping every image, and may reuse one frame.
        if isinstance(images, str | bytes) or not hasattr(images, "__len__"):
            raise InputError(f"images must be an array or a list of images, not a {type(images).__name__}")
        self.shape = shape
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
            return fit_photo(image, self.shape)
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
