"""The int8 MobileNetV3-Small that ships with edgecl, cut after any of several blocks, for any size of image.

One file serves them all. It has int8 weights and real-valued scales, and the integer multipliers are worked out
for the size that is asked for.
"""

import json
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.float_network import FloatLayer, FloatNetwork
from edgecl.models.backbones.int8 import Int8Network, Shape
from edgecl.models.backbones.int8_builder import Quantisation
from edgecl.models.backbones.int8_layers import LARGEST_SIDE
from edgecl.models.backbones.quantise import RoundedLayer, assemble, round_weights

NAME, FILE = "mobilenetv3-small", Path(__file__).parent / "weights" / "mobilenetv3-small.npz"
SMALLEST_SIDE = 16

# A cut is named by its last block, "4.0" for timm's `blocks[4][0]`, and its features are the means of these blocks.
# "+" adds part of the layer that comes next: its EXTRA_CHANNELS channels that differ most from photo to photo. They
# are the only features taken after an activation, and add accuracy for few weights.
CUTS = {
    "2.2+": ("1.1", "2.2"),
    "3.1+": ("1.1", "2.2", "3.1"),
    "4.0": ("0.0", "1.1", "2.2", "3.1", "4.0"),
    "4.0+": ("1.1", "2.2", "3.1", "4.0"),
    "4.2+": ("1.1", "2.2", "3.1", "4.0", "4.2"),
}
EXTRA_CHANNELS = {"2.2+": 120, "3.1+": 160, "4.0+": 160, "4.2+": 160}
DEFAULT_CUT, DEFAULT_INPUT = "4.0+", (3, 96, 96)


@dataclass(frozen=True)
class Contents:
    """What the file holds."""

    image: Quantisation
    layers: list[RoundedLayer]
    blocks: dict[str, int]  # the tensor that each block ends in
    extra: dict[str, list[int]]  # for each cut with "+", its channels of the next layer


@dataclass(frozen=True)
class Choice:
    """A cut and the side of its square input."""

    cut: str
    side: int

    def network(self, channels: int = 3) -> Int8Network:
        return shipped(self.cut, (channels, self.side, self.side))


RANKED = (Choice("4.2+", 160), Choice("4.0+", 128), Choice("4.0+", 96), Choice("3.1+", 96), Choice("2.2+", 64))


@lru_cache(maxsize=32)
def shipped(cut: str = DEFAULT_CUT, input_shape: Shape = DEFAULT_INPUT) -> Int8Network:
    """One of `CUTS`, for grey or RGB images of the shape (C, H, W)."""
    if cut not in CUTS:
        raise InputError(f"{NAME} has the cuts {', '.join(CUTS)}, not {cut!r}")
    channels, height, width = map(int, input_shape)
    if channels not in (1, 3) or min(height, width) < SMALLEST_SIDE or max(height, width) > LARGEST_SIDE:
        raise InputError(
            f"{NAME} takes 1 or 3 channels and sides of {SMALLEST_SIDE} to {LARGEST_SIDE} pixels, "
            f"not {channels}x{height}x{width}"
        )
    contents = unpack(FILE)
    image, layers, taps = contents.image, [*contents.layers], [contents.blocks[name] for name in CUTS[cut]]
    if channels == 1:
        image, layers[0] = _grey_stem(image, layers[0])
    if cut in contents.extra:
        layers[taps[-1]] = _some_channels(layers[taps[-1]], contents.extra[cut])
        taps.append(taps[-1] + 1)
    return assemble(NAME, (channels, height, width), image, layers, taps)


def _some_channels(conv: RoundedLayer, channels: list[int]) -> RoundedLayer:
    scales, zero_points, weights, units, bias = (
        np.asarray(values)[channels]
        for values in (conv.output.scales, conv.output.zero_points, conv.weights, conv.units, conv.bias)
    )
    return RoundedLayer(conv.layer, Quantisation(scales, zero_points), weights, units, bias)


def _grey_stem(image: Quantisation, stem: RoundedLayer) -> tuple[Quantisation, RoundedLayer]:
    weights = np.asarray(stem.weights) * np.reshape(np.asarray(stem.units), (-1, 1, 1, 1))
    layer = replace(stem.layer, weights=weights, bias=np.asarray(stem.bias, np.float32))
    zero_pixels = np.asarray(image.zero_points, np.float32) + 128
    grey = FloatNetwork(NAME, DEFAULT_INPUT, np.ones(3, np.float32), zero_pixels, (layer,), ()).for_grey()
    rounded = round_weights(grey.layers[0], np.ones(1), np.zeros(1), 0)
    return Quantisation(1, grey.zero_pixels - 128), RoundedLayer(stem.layer, stem.output, *rounded)


def pack(contents: Contents) -> dict[str, NDArray[Any]]:
    """The arrays of the file: a description in JSON, and all int8 and all real values end to end."""
    integers, reals, described = [contents.image.zero_points], [contents.image.scales], []
    for each in contents.layers:
        layer, shape = each.layer, None if each.weights is None else each.weights.shape
        integers += [each.output.zero_points, *([] if each.weights is None else [each.weights])]
        reals += [each.output.scales, *(values for values in (each.units, each.bias) if values is not None)]
        settings = [layer.kind, layer.sources, layer.activation, layer.stride, layer.padding]
        described.append([*settings, np.size(each.output.scales), shape])
    description = {"layers": described, "blocks": contents.blocks, "extra": contents.extra}
    return {
        "description": np.frombuffer(json.dumps(description).encode(), np.uint8),
        "integers": np.concatenate([np.ravel(values) for values in integers]).astype(np.int8),
        "reals": np.concatenate([np.ravel(values) for values in reals]).astype(np.float32),
    }


@cache
def unpack(path: Path) -> Contents:
    """The inverse of `pack`."""
    with np.load(path) as file:
        description = json.loads(file["description"].tobytes())
        left = {"integers": file["integers"], "reals": file["reals"].astype(np.float64)}

    def take(name: str, count: int) -> NDArray[Any]:
        taken, left[name] = np.split(left[name], [count])
        return taken

    image, layers = Quantisation(take("reals", 3), take("integers", 3)), []
    for kind, sources, activation, stride, padding, channels, shape in description["layers"]:
        layer = FloatLayer(
            kind, tuple(sources), None, None, activation, (1, 1), tuple(stride), tuple(padding)
        )
        output = Quantisation(take("reals", channels), take("integers", channels))
        if shape:
            weights = take("integers", prod(shape)).reshape(shape)
            layers.append(
                RoundedLayer(layer, output, weights, take("reals", channels), take("reals", channels))
            )
        else:
            layers.append(RoundedLayer(layer, output))
    return Contents(image, layers, description["blocks"], description["extra"])
