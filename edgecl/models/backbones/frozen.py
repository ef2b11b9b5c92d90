"""A frozen backbone as a learner sees it: from an input to its features, whatever network is behind it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError, checked_integer
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.files.opaque import OpaqueNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.network_file import network_from_state
from edgecl.recipe.backbone import LARGEST_ENLARGEMENT

Network = Int8Network | OpaqueNetwork
Pixels = NDArray[np.uint8]

FEWEST_CALIBRATION_IMAGES, MOST_CALIBRATION_IMAGES = 32, 64


@dataclass(frozen=True, eq=False)
class FrozenBackbone:
    """With no `network`, the inputs are the features already, and `input_shape` is (features,)."""

    input_shape: Any  # (channels, height, width)
    network: Network | None = None
    enlarge: int = 1  # an image is enlarged so many times before the network sees it
    notes: tuple[str, ...] = ()  # sentences for the user about how the network was read
    quantise: Callable[[Pixels], Network] | None = None  # until a float network has been given photos

    @property
    def features(self) -> int:
        return self.network.features if self.network else int(self.input_shape[0])

    @property
    def groups(self) -> tuple[int, ...]:
        """The lengths of the parts of the features that are scaled to length 1. A user's stay as given."""
        return self.network.feature_groups if self.network else ()

    @property
    def enlarged_bytes(self) -> int:
        return int(prod(self.input_shape)) * self.enlarge**2 if self.enlarge > 1 else 0

    @property
    def macs(self) -> int:
        """Multiply-accumulates for one image. An enlarged pixel is a weighted sum of four."""
        return self.network.macs + 4 * self.enlarged_bytes if self.network else 0

    @property
    def weight_bytes(self) -> int:
        return self.network.weight_bytes if self.network else 0

    @property
    def why_not_in_c(self) -> str:
        """Why the C library cannot run it; empty if it can."""
        return self.network.why_not_in_c if isinstance(self.network, OpaqueNetwork) else ""

    def check_runs_in_c(self) -> None:
        if self.why_not_in_c:
            hint = (
                "" if "features" in self.why_not_in_c else "; run it yourself, with the backbone `features`"
            )
            raise InputError(f"the C library cannot run this backbone: {self.why_not_in_c}{hint}")

    def embed(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        """The features (N, features) of images (N, H, W, C), or of vectors, which are their own."""
        return self.network.embed(enlarged(inputs, self.enlarge)) if self.network else inputs

    def calibrated(self, photos: Any) -> "FrozenBackbone":
        """The backbone quantised on some of these images, if it still waits for any.

        Drawn images make up for too few, whose range would be too narrow for later photos.
        """
        if not self.quantise or not self.network or not len(photos):
            return self
        rows = np.linspace(0, len(photos) - 1, min(len(photos), MOST_CALIBRATION_IMAGES)).round().astype(int)
        drawn = probe_images(self.network.input_shape, max(0, FEWEST_CALIBRATION_IMAGES - len(rows)))
        chosen = enlarged(np.stack([photos[row] for row in rows.tolist()]), self.enlarge)
        network = self.quantise(np.concatenate([chosen, drawn]))
        # One that rounds too badly on these photos comes back unconverted, and was not planned for.
        kept = network if isinstance(network, Int8Network) else self.network
        return replace(self, network=kept, quantise=None)

    @cached_property
    def checksum(self) -> int:
        """32 bits that change with the weights, to tell one backbone's features from another's."""
        arrays = [value for _, value in sorted(self.state().items()) if isinstance(value, np.ndarray)]
        sizes = np.array([*self.input_shape, self.enlarge], "<u4")
        return zlib.crc32(b"".join(array.tobytes() for array in (sizes, *arrays)))

    def state(self) -> dict[str, Any]:
        """The whole network, so that a state needs neither the user's file nor the shipped weights."""
        return self.network.state() if self.network else {}

    @classmethod
    def from_state(cls, state: dict[str, Any], input_shape: list[int], enlarge: int) -> "FrozenBackbone":
        if not state:
            (features,) = input_shape
            return cls((checked_integer("the number of features", features, 1, 2**31),))
        network, (channels, height, width) = network_from_state(state), input_shape
        enlarge = checked_integer("enlarge", enlarge, 1, LARGEST_ENLARGEMENT)
        if network.input_shape != (channels, height * enlarge, width * enlarge):
            raise ValueError("the backbone takes another size of image")
        return cls((channels, height, width), network, enlarge)


def enlargement(length: int, factor: int) -> NDArray[np.float32]:
    """The weights (length * factor, length) of bilinear enlargement: integers whose sum is 2 * factor."""
    places = np.clip(2 * np.arange(length * factor) + 1 - factor, 0, 2 * factor * (length - 1))
    distances = np.abs(places[:, None] - 2 * factor * np.arange(length))
    weights: NDArray[np.float32] = np.maximum(2 * factor - distances, 0).astype(np.float32)
    return weights


def enlarged(images: Pixels, factor: int) -> Pixels:
    """(N, H, W, C) -> (N, H * factor, W * factor, C). The sums are exact, so C and ONNX give the same."""
    if factor == 1:
        return images
    rows, columns = (enlargement(length, factor) for length in images.shape[1:3])
    sums = rows @ images.transpose(0, 3, 1, 2).astype(np.float32) @ columns.T
    pixels = (sums.astype(np.int32) + 2 * factor**2) // (4 * factor**2)
    return np.ascontiguousarray(pixels.transpose(0, 2, 3, 1), np.uint8)
