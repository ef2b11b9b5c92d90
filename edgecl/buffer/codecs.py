"""How an image becomes a payload, and back. Images are uint8 (H, W, C)."""

import io
from math import ceil, prod
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from edgecl.recipe import Recipe, Shape

Pixels = NDArray[np.uint8]

START_OF_SCAN = 0xDA
END_OF_IMAGE = b"\xff\xd9"
BLOCK_MACS = 2 * 8 * 64  # an 8x8 DCT, rows then columns
COLOUR_MACS = 9  # a pixel times a 3x3 matrix
PILLOW_OUTPUT_BYTES = 65_536  # the least that Pillow sets aside to encode into


class Codec(Protocol):
    layout: tuple[int, int, int]  # height, width, channels
    header: bytes  # shared by all payloads, and stored once
    fixed_length: int | None  # of every payload, if they are alike
    longest: int  # a longer payload is not stored
    roomy: int  # holds any likely payload: what a buffer must have at the least
    lean: int  # payloads are rarely shorter on average; it sets how many slots the index has
    macs: int  # to encode one image, or to decode one
    scratch_bytes: int

    def encode(self, image: Pixels) -> bytes: ...

    def decode(self, payload: bytes) -> Pixels: ...


class Raw:
    header = b""
    macs = 0

    def __init__(self, shape: Shape) -> None:
        self.layout = (shape[1], shape[2], shape[0])
        self.fixed_length: int | None = prod(shape)
        self.longest = self.roomy = self.lean = self.scratch_bytes = prod(shape)

    def encode(self, image: Pixels) -> bytes:
        return image.tobytes()

    def decode(self, payload: bytes) -> Pixels:
        return np.frombuffer(payload, np.uint8).reshape(self.layout)


class Jpeg:
    """Baseline JPEG, 4:2:0, with the standard Huffman tables. A payload is the scan data alone.

    A small image's header is three times its scan, and the same for all of them.
    `header + payload + END_OF_IMAGE` is a whole JPEG file.
    """

    fixed_length: int | None = None

    def __init__(self, shape: Shape, quality: int, header: bytes | None = None) -> None:
        channels, height, width = shape
        self.layout = (height, width, channels)
        self.mode, self.size = "RGB" if channels == 3 else "L", (width, height)
        self.header = header or self._header(quality)
        # Tables come from the header, so a stored buffer does not depend on what a library means by quality.
        described = JpegImagePlugin.JpegImageFile(io.BytesIO(self.header))
        self.tables = [list(table) for table in described.quantization.values()]

        if channels == 3:
            blocks = 6 * ceil(height / 16) * ceil(width / 16)
            self.macs = blocks * BLOCK_MACS + height * width * COLOUR_MACS
        else:
            blocks = ceil(height / 8) * ceil(width / 8)
            self.macs = blocks * BLOCK_MACS
        # Pure noise takes about 30 bytes a block at quality 50, and 105 at quality 100.
        self.roomy, self.longest = (40 * blocks, 64 * blocks) if quality <= 50 else (128 * blocks,) * 2
        # Larger pictures are smoother, and take fewer bits a pixel.
        self.lean = ceil(min(height * width / 12, 70 + height * width / 64) * min(1, (quality + 10) / 35))
        self.scratch_bytes = max(PILLOW_OUTPUT_BYTES, 4 * width) + 2 * max(self.longest, prod(shape))

    def _header(self, quality: int) -> bytes:
        """Everything before the scan data, less the JFIF segment, which says nothing that is needed."""
        file = io.BytesIO()
        Image.new(self.mode, self.size).save(file, "JPEG", quality=quality, subsampling=self._subsampling())
        whole = file.getvalue()
        return whole[:2] + b"".join(part for part in _segments(whole) if part[1] != 0xE0)

    def _subsampling(self) -> str:
        return "4:2:0" if self.mode == "RGB" else "4:4:4"

    def encode(self, image: Pixels) -> bytes:
        file = io.BytesIO()
        picture = Image.frombytes(self.mode, self.size, image.tobytes())
        picture.save(file, "JPEG", qtables=self.tables, subsampling=self._subsampling())
        whole = file.getvalue()
        return whole[2 + sum(map(len, _segments(whole))) : -len(END_OF_IMAGE)]

    def decode(self, payload: bytes) -> Pixels:
        whole = self.header + payload + END_OF_IMAGE
        picture = Image.frombytes(self.mode, self.size, whole, "jpeg", self.mode, "")
        return np.frombuffer(picture.tobytes(), np.uint8).reshape(self.layout)


def _segments(file: bytes) -> list[bytes]:
    """A JPEG file's marker segments, up to and with the one that starts the scan."""
    segments, at = [], 2
    while True:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4], "big")
        segments.append(file[at:end])
        if file[at + 1] == START_OF_SCAN:
            return segments
        at = end


def make_codec(recipe: Recipe, shape: Shape, header: bytes | None = None) -> Codec:
    return Jpeg(shape, recipe.quality, header) if recipe.store.endswith("jpeg") else Raw(shape)
