"""Images of more than 8 bits a value: reading their values, and the scaling that makes bytes of them."""

import io
import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from edgecl.errors import InputError, checked_integer

Levels = tuple[int, int]  # the 16-bit values that become black and white

LARGEST_VALUE = 2**16 - 1
ALL_LEVELS = (0, LARGEST_VALUE)
SENSOR_BITS = (8, 10, 12, 14, 16)
OUTLIERS = 0.001  # the share of values at each end that may be dead or hot pixels
FEW_GREYS = 16
MUCH_CLIPPED = 0.05
MOST_COUNTED = 250_000  # values of one image
WHITE_IS_ZERO = 0  # a TIFF's PhotometricInterpretation
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]|LA;16B")  # Pillow's raw modes, of which it keeps the high bytes


@dataclass(frozen=True)
class DeepImage:
    values: NDArray[np.uint16]  # (H, W) or (H, W, 3)
    alpha: NDArray[np.uint8] | None  # (H, W)
    decoded: Image.Image  # has the metadata

    def scaled(self, levels: Levels) -> Image.Image:
        black, white = levels
        table = ((np.arange(LARGEST_VALUE + 1) - black) * 256 // (white - black + 1)).clip(0, 255)
        image = Image.fromarray(table.astype(np.uint8)[self.values])
        if self.alpha is not None:
            image.putalpha(Image.fromarray(self.alpha))
        return image


def raw_mode(photo: Image.Image) -> str:
    """How a file packs its pixels, in Pillow's words. It is known only until they are decoded."""
    tiles = getattr(photo, "tile", None) if photo.format in ("PNG", "TIFF") else None
    return "" if not tiles else str(tiles[0].args if photo.format == "PNG" else tiles[0].args[0])


def deep_image(photo: Image.Image) -> DeepImage | None:
    """A photo's values on the scale of 16 bits, with 0 as black; None if it has 8 bits or fewer."""
    alpha, key = None, photo.info.get("transparency")
    if DEEP_COLOUR.fullmatch(packing := raw_mode(photo)):
        if packing.startswith("LA"):
            photo = _decoded_as(photo, "RGBA")  # the same four bytes a pixel
            values, alpha = np.asarray(photo).view(">u2")[..., 0], np.asarray(photo)[..., 2]
        else:
            is_big = packing.endswith("B") or (packing.endswith("N") and sys.byteorder == "big")
            low = np.asarray(_decoded_as(photo, packing[:-1] + ("L" if is_big else "B")))
            high = np.asarray(photo := _decoded_as(photo, packing))
            values = high[..., :3].astype(np.uint16) << 8 | low[..., :3]
            alpha = high[..., 3] if photo.mode == "RGBA" else None
    elif photo.mode.startswith("I;16") or (photo.mode, photo.format) == ("I", "PPM"):
        values, tags = np.asarray(photo).astype(np.uint16), getattr(photo, "tag_v2", {})
        if tags.get(ExifTags.Base.BitsPerSample) == (12,):
            values = values << 4 | values >> 8
        if tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO:
            values = ~values
    elif photo.mode in ("F", "I"):
        raise InputError("its pixels are signed or have 32 bits; save it with 8 or 16, unsigned")
    else:
        return None
    if key is not None:
        alpha = np.where(np.atleast_3d(values != key).any(axis=2), 255, 0).astype(np.uint8)
    return DeepImage(values, alpha, photo)


def _decoded_as(photo: Any, packing: str) -> Image.Image:
    """Decodes a photo's file as if it had another raw mode. The other byte order gives the low bytes."""
    photo.fp.seek(0)
    copy: Any = Image.open(io.BytesIO(photo.fp.read()))
    copy.seek(photo.tell())
    copy.tile = [
        tile._replace(args=packing if copy.format == "PNG" else (packing, *tile.args[1:]))
        for tile in copy.tile
    ]
    copy.load()
    return copy  # type: ignore[no-any-return]


def checked_levels(levels: Any) -> Levels | None:
    if levels is None:
        return None
    if not isinstance(levels, tuple | list) or len(levels) != 2:
        raise InputError(f"levels must be the values of black and white, such as (0, 4095), not {levels!r}")
    black = checked_integer("the level of black", levels[0], 0, LARGEST_VALUE - 1)
    return black, checked_integer("the level of white", levels[1], black + 1, LARGEST_VALUE)


class Histogram:
    """How often each 16-bit value occurs in a data set's deep images."""

    def __init__(self) -> None:
        self.images = 0
        self._counts = np.zeros(0, np.int64)  # most data sets have no deep image

    def add(self, image: DeepImage) -> None:
        step = int((image.values.size / MOST_COUNTED) ** 0.5) + 1
        values = image.values[::step, ::step]
        if image.alpha is not None:
            values = values[image.alpha[::step, ::step] > 0]
        if values.size:
            counts = np.bincount(values.ravel(), minlength=LARGEST_VALUE + 1)
            self._counts = counts + self._counts if self.images else counts
            self.images += 1

    def _range(self) -> Levels:
        below = np.cumsum(self._counts)
        outliers = int(OUTLIERS * below[-1])
        low, high = np.searchsorted(below, [outliers + 1, below[-1] - outliers])
        return int(low), int(high)

    def levels(self) -> Levels | None:
        """The range of a sensor's bits if the values fill a quarter of it, and otherwise their own range."""
        if not self.images:
            return None
        low, high = self._range()
        if low == high:  # one flat colour tells nothing of the sensor
            return ALL_LEVELS
        top = next(2**bits - 1 for bits in SENSOR_BITS if high < 2**bits)
        return (0, top) if 4 * (high - low) >= top else (low, high)

    def misfit(self, levels: Levels) -> str:
        """A warning if these levels lose most of the images' contrast, and otherwise an empty string."""
        if not self.images:
            return ""
        (low, high), (black, white) = self._range(), levels
        clipped = 1 - self._counts[black : white + 1].sum() / self._counts.sum()
        greys = (high - low) * 256 // (white - black + 1) + 1
        if clipped > MUCH_CLIPPED:
            loss = f"{clipped:.0%} of them are clipped"
        elif greys <= FEW_GREYS and high - low > 2 * greys:
            loss = f"they come to only {greys} of 256 greys"
        else:
            return ""
        return (
            f"these 16-bit images have values from {low} to {high}, and the levels are {black} to {white}, "
            f"so {loss}; a new learner can be given other levels"
        )
