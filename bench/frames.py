"""Photos as the frames that cameras give, and the C that fits them, run on the host or under QEMU."""

import struct
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bench.network_in_c import DRIVERS, run_program
from edgecl.engines.c.toolchain import INCLUDES, LIBRARY, Toolchain
from edgecl.recipe.fields import Shape

CAMERA_SOURCE = LIBRARY / "src/camera.c"

Format = IntEnum(  # edgecl_pixel_format
    "Format",
    "GREY RGB888 BGR888 RGB565_HIGH_FIRST RGB565_LOW_FIRST YUYV YVYU UYVY "
    "YUYV_LIMITED YVYU_LIMITED UYVY_LIMITED",
)
RED, BLUE = 0.299, 0.114  # their shares of the brightness, in BT.601
LUMA = np.array([RED, 1 - RED - BLUE, BLUE])
TO_YUV = np.stack([LUMA, ([0, 0, 1] - LUMA) / (2 - 2 * BLUE), ([1, 0, 0] - LUMA) / (2 - 2 * RED)])

Bytes = NDArray[np.uint8]


def _bytes(levels: NDArray[np.floating]) -> Bytes:
    return np.asarray(np.rint(levels).clip(0, 255), np.uint8)


def _yuv_coding(form: Format) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The matrix from RGB to YUV, and the offsets."""
    gains, black = ([219, 224, 224], 16) if form.name.endswith("LIMITED") else ([255] * 3, 0)
    return (TO_YUV.T * gains / 255).astype(np.float32), np.array([black, 128, 128], np.float32)


def encoded(photo: Image.Image, form: Format) -> Bytes:
    """The frame of an RGB photo, (H, W, bytes of a pixel). YUV needs an even width."""
    pixels = np.asarray(photo)
    if form == Format.GREY:
        return np.asarray(photo.convert("L"))[..., None]
    if form in (Format.RGB888, Format.BGR888):
        return pixels[..., :: 1 if form == Format.RGB888 else -1].copy()
    if form.name.startswith("RGB565"):  # a sensor drops the low bits
        red, green, blue = pixels.astype(np.uint16).transpose(2, 0, 1)
        words = red >> 3 << 11 | green >> 2 << 5 | blue >> 3
        return np.asarray(words[..., None], ">u2" if "HIGH" in form.name else "<u2").view(np.uint8)
    matrix, offsets = _yuv_coding(form)
    yuv = pixels @ matrix + offsets
    left, right = yuv[:, 0::2], yuv[:, 1::2]
    planes = {"Y": [left[..., 0], right[..., 0]]}
    planes |= {name: [(left[..., at] + right[..., at]) / 2] for at, name in enumerate("UV", 1)}
    pairs = np.stack([planes[name].pop(0) for name in form.name[:4]], axis=2)
    return _bytes(pairs).reshape(photo.height, photo.width, 2)


def decoded(frame: Bytes, form: Format) -> Image.Image:
    """The photo that a frame holds, by the formats' definitions and in floats."""
    if form == Format.GREY:
        return Image.fromarray(frame[..., 0])
    if form in (Format.RGB888, Format.BGR888):
        return Image.fromarray(frame[..., :: 1 if form == Format.RGB888 else -1].copy())
    if form.name.startswith("RGB565"):
        words = frame.view(">u2" if "HIGH" in form.name else "<u2")
        return Image.fromarray(_bytes((words >> [11, 5, 0] & [31, 63, 31]) * (255 / np.array([31, 63, 31]))))
    (height, width, _), (matrix, offsets) = frame.shape, _yuv_coding(form)
    pairs = frame[:, : width // 2 * 2].reshape(height, -1, 4)[
        :, (np.arange(width) // 2).clip(max=width // 2 - 1)
    ]
    planes = [frame[..., form.name.index("Y")], *(pairs[..., form.name.index(name)] for name in "UV")]
    return Image.fromarray(_bytes((np.stack(planes, axis=2) - offsets) @ np.linalg.inv(matrix)))


@dataclass(frozen=True)
class Request:
    """The arguments of one call of edgecl_fit_frame_rows."""

    pixels: bytes
    width: int
    height: int
    stride: int
    form: int
    shape: Shape
    first_row: int
    rows: int

    @staticmethod
    def of(frame: Bytes, form: Format, shape: Shape, padding: int = 0) -> "Request":
        """For the whole image. `padding` bytes lie between the frame's rows, and none after the last."""
        height, width, depth = frame.shape
        pixels = (b"\xc3" * padding).join(row.tobytes() for row in frame)
        return Request(pixels, width, height, padding and width * depth + padding, form, shape, 0, shape[1])

    def packed(self) -> bytes:
        frame = (len(self.pixels), self.width, self.height, self.stride, self.form)
        image = (prod(self.shape), *self.shape, self.first_row, self.rows)
        return struct.pack("<11I", *frame, *image) + self.pixels


@dataclass(frozen=True)
class Fitted:
    status: int
    instructions: int  # 0 on the host
    stack_bytes: int
    image: Bytes  # (H, W, C)


def fitted_in_c(toolchain: Toolchain, requests: Sequence[Request]) -> list[Fitted]:
    """Builds one program, and gives it all the requests."""
    sizes = [
        f"-DFRAME_BYTES={max(len(each.pixels) for each in requests)}",
        f"-DIMAGE_BYTES={max(prod(each.shape) for each in requests)}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        parts: list[str | Path] = [*INCLUDES, *sizes, DRIVERS / "fit_frame.c", CAMERA_SOURCE]
        replies = run_program(toolchain, Path(folder), parts, b"".join(each.packed() for each in requests))
    answers, at = [], 0
    for channels, height, width in (each.shape for each in requests):
        image = np.frombuffer(replies, np.uint8, channels * height * width, at + 12)
        status, instructions, stack_bytes = struct.unpack_from("<3I", replies, at)
        answers.append(Fitted(status, instructions, stack_bytes, image.reshape(height, width, channels)))
        at += 12 + image.size
    return answers
