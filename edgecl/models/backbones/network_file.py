"""A user's `.onnx` or `.tflite` file as a backbone."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import LARGEST_FILE_BYTES
from edgecl.models.backbones.files.inputs import check_scaling, probe_images
from edgecl.models.backbones.files.opaque import OnnxNetwork, OpaqueNetwork, TfliteNetwork
from edgecl.models.backbones.files.reading import (
    LARGEST_ERROR,
    NOTABLE_ERROR,
    Request,
    read_apart,
    relative_error,
)
from edgecl.models.backbones.float_network import FloatNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.quantise import quantise
from edgecl.recipe.fields import Shape
from edgecl.support.files import blamed_on

ENDINGS = (".onnx", ".tflite")
MOST_CALIBRATION_IMAGES = 64

Images = NDArray[np.uint8]  # (N, H, W, C)
Calibration = Images | Callable[[Shape], Images]


@dataclass(frozen=True, eq=False)
class ConvertedNetwork(Int8Network):
    """A user's network that the C runs. Its state is that of any Int8Network."""

    notes: tuple[str, ...] = ()  # sentences for the user: what was chosen, and what looks wrong
    wants_photos: bool = False  # it was calibrated on drawn images, and photos would do better
    why_not_in_c: str = ""


def is_network_file(source: str | os.PathLike[str]) -> bool:
    return Path(source).suffix.lower() in ENDINGS


def open_network_file(
    path: str | os.PathLike[str],
    input_shape: Shape | None = None,
    scaling: str | None = None,
    tensor: str | None = None,
    calibration: Calibration | None = None,
) -> ConvertedNetwork | OpaqueNetwork:
    """The file up to its features: converted for the C if it can be, or else for its own runtime.

    `input_shape` (C, H, W) sets the sizes that the file leaves free, and must match the others. A float file
    is quantised on `calibration`: images, or a function that gives them once the shape is known. Without
    any it is quantised on drawn images, and has the same shapes and costs.
    """
    path = Path(path)
    check_scaling(scaling)
    if tensor is not None and not isinstance(tensor, str):
        raise InputError(f"a tensor's name must be text, not {tensor!r}")
    with blamed_on(path):
        _check_file(path)
        reading = read_apart(Request(path, input_shape, scaling, tensor))
    if reading.converted is None:
        return _outside_the_c(reading.opaque, reading.opaque.why_not_in_c)
    if isinstance(reading.converted, Int8Network):
        return _converted(reading.converted, reading.opaque.notes)
    photos = _calibration_images(calibration, reading.converted.input_shape)
    return _quantised(reading.converted, photos, reading.opaque)


def _quantised(
    exact: FloatNetwork, photos: Images | None, opaque: OpaqueNetwork
) -> ConvertedNetwork | OpaqueNetwork:
    images = probe_images(exact.input_shape) if photos is None else photos
    try:
        network = quantise(exact, images)
    except InputError as refusal:
        cause = str(refusal).removeprefix("not a valid int8 network: ")
        return _outside_the_c(opaque, f"the C library cannot run it in int8: {cause}")
    sample = images[:: max(1, len(images) // 4)]
    error = relative_error(network.embed(sample), exact.embed(sample))
    if error > LARGEST_ERROR:
        return _outside_the_c(
            opaque, f"the C library runs int8, which would move its features by {error:.0%}"
        )
    warnings = [f"Rounding it to int8 moves its features by {error:.0%}."] if error > NOTABLE_ERROR else []
    return _converted(network, (*opaque.notes, *warnings), wants_photos=photos is None)


def _converted(network: Int8Network, notes: tuple[str, ...], wants_photos: bool = False) -> ConvertedNetwork:
    parts = (network.name, network.input_shape, network.input_zero_points, network.layers, network.taps)
    return ConvertedNetwork(*parts, notes=notes, wants_photos=wants_photos)


def _outside_the_c(network: OpaqueNetwork, reason: str) -> OpaqueNetwork:
    advice = "on a device, run the network yourself and pass its vectors to the backbone `features`"
    return replace(network, why_not_in_c=f"{reason}; {advice}")


def network_from_state(state: dict[str, Any]) -> Int8Network | OpaqueNetwork:
    """The inverse of `state()`, for all that `open_network_file` returns and for any Int8Network."""
    if "runtime" not in state:
        return Int8Network.from_state(state)
    kind = TfliteNetwork if str(state["runtime"]) == TfliteNetwork.RUNTIME else OnnxNetwork
    return kind.from_state(state)


def _check_file(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file() or not is_network_file(path):
        raise InputError(f"not a network file: that is an ordinary file that ends in {' or '.join(ENDINGS)}")
    if size > LARGEST_FILE_BYTES:
        raise InputError(f"a network file may have at most {LARGEST_FILE_BYTES:,} bytes, and it has {size:,}")
    path.open("rb").close()  # so that a lack of permission is reported as that


def _calibration_images(calibration: Calibration | None, shape: Shape) -> Images | None:
    """Some of the images, evenly spread, so that every class of a sorted set has its share."""
    images = calibration(shape) if callable(calibration) else calibration
    if images is None or not len(images):
        return None
    channels, height, width = shape
    if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
        raise InputError(
            f"calibration images must be uint8 of shape (N, {height}, {width}, {channels}), "
            f"not {images.dtype} of shape {images.shape}"
        )
    rows = np.linspace(0, len(images) - 1, min(len(images), MOST_CALIBRATION_IMAGES))
    return np.asarray(images[rows.round().astype(int)])
