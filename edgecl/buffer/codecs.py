"""The codecs that turn an image into stored bytes, and back.

Images are uint8 (H, W, C), and latents float32.
"""

import io
import re
from math import ceil, prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from edgecl.buffer.quantise import pack, packed_length, unpack
from edgecl.recipe.fields import Recipe, Shape

Pixels = NDArray[np.uint8]
Example = NDArray[Any]  # pixels, or a latent

START_OF_SCAN = 0xDA
END_OF_IMAGE = b"\xff\xd9"
RESTART = re.compile(b"\xff[\xd0-\xd7]")
STRIP_VALUES = 32_768
BLOCK_MACS = 2 * 8 * 64  # an 8x8 DCT, rows then columns
FLAT_STEP = 21  # of a block's mean, at quality 50
COLOUR_MACS = 9  # a pixel times a 3x3 matrix
PILLOW_OUTPUT_BYTES = 65_536  # the least that Pillow sets aside to encode into


class Codec(Protocol):
    """Encodes examples as payloads, and decodes them, at a known cost."""

    layout: tuple[int, int, int]  # height, width, channels
    header: bytes  # shared by all payloads, and stored once
    fixed_length: int | None  # of every payload, if they are alike
    longest: int  # a longer payload is not stored
    roomy: int  # holds any likely payload: what a buffer must have at the least
    lean: int  # payloads are rarely shorter on average; it sets how many slots the index has
    macs: int  # to encode one image, or to decode one
    scratch_bytes: int

    def encode(self, images: Example) -> list[bytes]:
        """A payload for each of `images` (N, H, W, C)."""

    def decode(self, payload: bytes) -> Example: ...


class Raw:
    """A codec that stores the pixels as they are."""

    header = b""
    macs = 0

    def __init__(self, shape: Shape) -> None:
        self.layout = (shape[1], shape[2], shape[0])
        self.fixed_length: int | None = prod(shape)
        self.longest = self.roomy = self.lean = self.scratch_bytes = prod(shape)

    def encode(self, images: Pixels) -> list[bytes]:
        return [image.tobytes() for image in images]

    def decode(self, payload: bytes) -> Pixels:
        return np.frombuffer(payload, np.uint8).reshape(self.layout)


class Latent:
    """A codec for latents, the frozen blocks' output, which it quantises to a few bits a value."""

    header = b""
    macs = 0

    def __init__(self, shape: Shape, bits: int) -> None:
        self.layout, self.bits = (shape[1], shape[2], shape[0]), bits
        self.longest = self.roomy = self.lean = packed_length(1, prod(shape), bits)
        self.fixed_length: int | None = self.longest
        self.scratch_bytes = 12 * prod(shape)  # three copies as floats

    def encode(self, images: Example) -> list[bytes]:
        return [pack(latent.reshape(1, -1), self.bits) for latent in images]

    def decode(self, payload: bytes) -> Example:
        return unpack(np.frombuffer(payload, np.uint8), 1, prod(self.layout), self.bits).reshape(self.layout)


class Jpeg:
    """Baseline JPEG, 4:2:0, with the standard Huffman tables. A payload is the scan data alone.

    A small image's header is three times its scan, and the same for all of them.
    `header + payload + END_OF_IMAGE` is a whole JPEG file.
    """

    fixed_length: int | None = None

    def __init__(self, shape: Shape, quality: int, header: bytes | None = None, flat: bool = False) -> None:
        channels, height, width = shape
        self.layout = (height, width, channels)
        self.mode, self.size = "RGB" if channels == 3 else "L", (width, height)
        self.canvas = Image.new(self.mode, self.size)
        self.header = header or self._header(quality, flat)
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

    def _header(self, quality: int, flat: bool) -> bytes:
        """Everything before the scan data, less the JFIF segment, which says nothing that is needed."""
        file = io.BytesIO()
        tables = {"qtables": [flat_table(quality)]} if flat else {"quality": quality}
        self.canvas.save(file, "JPEG", subsampling=self._subsampling(), **tables)
        whole = file.getvalue()
        return whole[:2] + b"".join(part for part in marker_segments(whole) if part[1] != 0xE0)

    def _subsampling(self) -> str:
        return "4:2:0" if self.mode == "RGB" else "4:4:4"

    def encode(self, images: Pixels) -> list[bytes]:
        """Encodes images (N, H, W, C), several at a time as one tall strip.

        Setting the coder up takes five times as long as a small image. Where each image is whole rows of
        blocks, the scans between restart markers are those of the single images.
        """
        rows, ragged = divmod(self.layout[0], 16 if self.mode == "RGB" else 8)
        together = 1 if ragged else max(1, STRIP_VALUES // prod(self.layout))
        strips = (images[start : start + together] for start in range(0, len(images), together))
        return [payload for strip in strips for payload in self._scans(strip, rows * (len(strip) > 1))]

    def _scans(self, strip: Pixels, restart_rows: int) -> list[bytes]:
        file, (width, height) = io.BytesIO(), self.size
        picture = Image.frombytes(self.mode, (width, len(strip) * height), np.ascontiguousarray(strip))
        picture.save(
            file,
            "JPEG",
            qtables=self.tables,
            subsampling=self._subsampling(),
            restart_marker_rows=restart_rows,
        )
        whole = file.getvalue()
        return RESTART.split(whole[2 + sum(map(len, marker_segments(whole))) : -len(END_OF_IMAGE)])

    def decode(self, payload: bytes) -> Pixels:
        self.canvas.frombytes(self.header + payload + END_OF_IMAGE, "jpeg", self.mode, "")
        return np.frombuffer(self.canvas.tobytes(), np.uint8).reshape(self.layout)


class Scored:
    """A codec that wraps another, and leaves room for a selection's score after each payload."""

    def __init__(self, codec: Codec, score_bytes: int) -> None:
        self.score_bytes = score_bytes
        self.codec, self.layout, self.header, self.macs = codec, codec.layout, codec.header, codec.macs
        self.fixed_length = codec.fixed_length and codec.fixed_length + score_bytes
        self.longest, self.roomy, self.lean = (
            size + score_bytes for size in (codec.longest, codec.roomy, codec.lean)
        )
        self.scratch_bytes = codec.scratch_bytes + self.longest

    def encode(self, images: Example) -> list[bytes]:
        return [payload + bytes(self.score_bytes) for payload in self.codec.encode(images)]

    def decode(self, payload: bytes) -> Example:
        return self.codec.decode(payload[: -self.score_bytes])


def flat_table(quality: int) -> list[int]:
    """A nearly flat JPEG quantisation table, whose steps grow by a tenth with each frequency.

    It serves for brightness and colour alike. The standard tables blur what an eye would miss in a large
    picture, which in a small one is the subject.
    """
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality  # as libjpeg scales its own
    steps = (FLAT_STEP * (10 + row + column) * percent for row in range(8) for column in range(8))
    return [min(max((step + 500) // 1000, 1), 255) for step in steps]


def marker_segments(file: bytes) -> list[bytes]:
    """A JPEG file's marker segments, up to and with the one that starts the scan."""
    segments, at = [], 2
    while True:
        end = at + 2 + int.from_bytes(file[at + 2 : at + 4], "big")
        segments.append(file[at:end])
        if file[at + 1] == START_OF_SCAN:
            return segments
        at = end


def make_codec(recipe: Recipe, shape: Shape, header: bytes | None = None) -> Codec:
    """The recipe's codec, for stored examples of this `shape`."""
    if recipe.store == "latent":
        return Latent(shape, recipe.bits)
    flat = recipe.tables == "flat"
    codec: Codec = Jpeg(shape, recipe.quality, header, flat) if recipe.store.endswith("jpeg") else Raw(shape)
    score_bytes = recipe.selection.score_bytes if recipe.selection else 0
    return Scored(codec, score_bytes) if score_bytes else codec
