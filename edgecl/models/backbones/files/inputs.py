"""What a network file takes: the size and layout of its images, and the scaling of their pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import Quantisation
from edgecl.recipe.fields import Shape

DEFAULT_SIDE = 96  # where the file leaves the size free
LARGEST_SIDE = 1024
LARGEST_BATCH = 64
DTYPES = ("float32", "float16", "float64", "uint8", "int8", "int16")

# The network sees (pixel / 255 - mean) / deviation.
SCALINGS = {
    "0..1": ((0.0,), (1.0,)),
    "-1..1": ((0.5,), (0.5,)),
    "0..255": ((0.0,), (1 / 255,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}


@dataclass(frozen=True)
class ImageInput:
    shape: Shape
    axes: str  # "nchw" or "nhwc"
    batch: int
    dtype: str

    @property
    def file_shape(self) -> tuple[int, ...]:
        lengths = dict(zip("nchw", (self.batch, *self.shape), strict=True))
        return tuple(lengths[axis] for axis in self.axes)


@dataclass(frozen=True)
class Scaling:
    """The network sees `gain * pixel + offset`, with pixels from 0 to 255 and a pair for each channel."""

    name: str
    gain: tuple[float, ...]
    offset: tuple[float, ...]

    def apply(self, images: NDArray[np.uint8]) -> NDArray[np.float64]:
        """`images` is (N, H, W, C), and so is the result."""
        return np.asarray(images * np.array(self.gain) + np.array(self.offset))


def only_input(names: Sequence[str]) -> str:
    if len(names) != 1:
        listed = f" ({', '.join(map(repr, names[:4]))})" if names else ""
        raise InputError(f"it has {len(names)} inputs{listed}, and a backbone takes one, the image")
    return names[0]


def image_input(
    lengths: Sequence[int | None], dtype: str, wanted: Shape | None, usual_axes: str
) -> ImageInput:
    """Reads the input's shape, in which None is a free length. `wanted` is the caller's (C, H, W)."""
    shown = "x".join("?" if length is None else str(length) for length in lengths) or "without a shape"
    layouts = [usual_axes, *{"nchw", "nhwc"} - {usual_axes}] if len(lengths) == 4 else []
    fitting = [axes for count in (3, 1, None) for axes in layouts if lengths[axes.index("c")] == count]
    if not fitting or dtype not in DTYPES:
        raise InputError(
            f"its input is {dtype} {shown}, which is not an image: a backbone takes floats or bytes, "
            "as N x C x H x W or N x H x W x C with 1 or 3 channels"
        )
    batch, *fixed = (lengths[fitting[0].index(axis)] for axis in "nchw")
    defaults = wanted or (3, DEFAULT_SIDE, DEFAULT_SIDE)
    channels, height, width = (length or default for length, default in zip(fixed, defaults, strict=True))
    if wanted and tuple(wanted) != (channels, height, width):
        asked = "x".join(map(str, wanted))
        raise InputError(f"it takes images of {channels}x{height}x{width}, so the input cannot be {asked}")
    if min(height, width) < 2 or max(height, width) > LARGEST_SIDE or channels not in (1, 3):
        raise InputError(
            f"its images would be {channels}x{height}x{width}, and a backbone's have 1 or 3 channels "
            f"and sides from 2 to {LARGEST_SIDE:,}"
        )
    if (batch or 1) > LARGEST_BATCH:
        raise InputError(f"it takes {batch:,} images at once, and the limit is {LARGEST_BATCH}")
    return ImageInput((channels, height, width), fitting[0], batch or 1, dtype)


def check_scaling(name: str | None) -> None:
    if name is not None and (not isinstance(name, str) or name not in SCALINGS):
        raise InputError(f"the scaling must be one of {', '.join(SCALINGS)}, not {name!r}")


def named_scaling(name: str, channels: int) -> Scaling:
    mean, deviation = (np.array(values) for values in SCALINGS[name])
    if channels == 1:
        mean, deviation = mean.mean(), deviation.mean()
    gain, offset = (np.broadcast_to(part, channels) for part in (1 / 255 / deviation, -mean / deviation))
    return Scaling(name, tuple(gain.tolist()), tuple(offset.tolist()))


def scaling_that_spans(quantisation: Quantisation) -> str | None:
    """The named scaling whose range is within 5% of a quantised tensor's, if there is one."""
    low, high = quantisation.span
    for name in SCALINGS:
        ends = named_scaling(name, 3).apply(np.array([[0], [255]], np.uint8))
        if max(abs(ends.min() - low), abs(ends.max() - high)) < 0.05 * np.ptp(ends):
            return name
    return None


def choose_scaling(name: str | None, image: ImageInput, quantisation: Quantisation | None) -> Scaling:
    """The user's scaling, or else the default for this input.

    A converter spreads the 256 integers over the values that the network was trained on. So black is the
    lowest integer and white the highest, whichever scaling that was. ImageNet's alone differs by channel,
    and is known by its range.
    """
    channels = image.shape[0]
    if image.dtype.startswith("float"):
        return named_scaling(name or "0..1", channels)
    if quantisation is None:
        if name not in (None, "0..255"):
            raise InputError(f"its input is {image.dtype} without a scale, so it cannot be scaled to {name}")
        return Scaling("bytes", (1.0,) * channels, (-128.0 * (image.dtype == "int8"),) * channels)
    if image.dtype == "int16":  # always symmetric about 0, so its range says little
        return named_scaling(name or "0..1", channels)
    if name or scaling_that_spans(quantisation) == "imagenet":
        return named_scaling(name or "imagenet", channels)
    return Scaling("bytes", (quantisation.scale,) * channels, (quantisation.span[0],) * channels)


def probe_images(shape: Shape, count: int = 16) -> NDArray[np.uint8]:
    """Drawn images (count, H, W, C) of discs and bars, always the same, for when there are no photos."""
    channels, height, width = shape
    random = np.random.RandomState(0)  # its stream is the same in every version of NumPy
    rows, columns = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    images = np.empty((count, height, width, channels), np.uint8)
    for image in images:
        canvas = np.zeros(image.shape) + random.uniform(0, 255, channels)
        for radius in np.geomspace(0.6, 0.03, 24):
            y, x, angle = random.uniform(0, (1, 1, np.pi))
            across = (rows - y) * np.sin(angle) + (columns - x) * np.cos(angle)
            disc = np.hypot(rows - y, columns - x) < radius
            inside = disc if random.rand() < 0.6 else np.abs(across) < radius / 4
            canvas[inside] = random.uniform(0, 170) + random.uniform(0, 85, channels)
        image[:] = np.clip(canvas + random.normal(0, 6, (height, width, 1)), 0, 255)
    return images
