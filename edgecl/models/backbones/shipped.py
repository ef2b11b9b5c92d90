"""The int8 MobileNetV3-Small that ships with edgecl, cut after any of several blocks, for any size of image.

One file serves them all. It has int8 weights and real-valued scales, from which the integer multipliers are
worked out.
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
from edgecl.models.backbones.int8_builder import Int8Builder, Quantisation
from edgecl.models.backbones.int8_layers import ARRAYS, LARGEST_SIDE, Int8Layer
from edgecl.models.backbones.quantise import RoundedLayer, assemble, round_weights

NAME, FILE = "mobilenetv3-small", Path(__file__).parent / "weights" / "mobilenetv3-small.npz"
SMALLEST_SIDE = 16
EXTRA_LAYERS = 2  # that a cut takes of the next block: its first convolution, and the depthwise one


@dataclass(frozen=True)
class Cut:
    """Where the network ends, and which of its tensors are averaged into features.

    It goes on into the block after the last, as far as the depthwise convolution, for only some channels:
    those that differ most from photo to photo. They take few weights, and add as much accuracy as the whole
    rest of the network would.
    """

    blocks: tuple[str, ...]  # whose outputs are features; "4.0" is timm's `blocks[4][0]`
    extra_channels: int


CUTS = {
    "1.1+": Cut(("0.0", "1.1"), 96),
    "2.0+": Cut(("1.1", "2.0"), 96),
    "3.1+": Cut(("1.1", "2.2", "3.1"), 128),
    "4.0+": Cut(("1.1", "2.2", "4.0"), 208),
    "4.0++": Cut(("1.1", "2.2", "4.0"), 304),
}
DEFAULT_CUT, DEFAULT_INPUT = "4.0+", (3, 96, 96)


@dataclass(frozen=True)
class Contents:
    """What the file holds."""

    image: Quantisation
    layers: list[RoundedLayer]
    blocks: dict[str, int]  # the tensor that each block ends in
    extra: dict[str, list[int]]  # for each cut's last block: the next one's channels, the most varied first


@dataclass(frozen=True)
class Choice:
    """A cut and the side of its square input."""

    cut: str
    side: int

    def network(self, channels: int = 3) -> Int8Network:
        return shipped(self.cut, (channels, self.side, self.side))


# The most accurate first, as `python -m bench cuts` finds on validation photos.
RANKED = (
    Choice("4.0++", 224),
    Choice("4.0+", 160),
    Choice("4.0+", 128),
    Choice("4.0+", 96),
    Choice("3.1+", 128),
    Choice("3.1+", 96),
    Choice("4.0+", 80),
    Choice("3.1+", 64),
    Choice("2.0+", 96),
    Choice("2.0+", 64),
    Choice("4.0+", 48),
    Choice("2.0+", 48),
    Choice("1.1+", 96),
    Choice("1.1+", 64),
    Choice("2.0+", 32),
    Choice("1.1+", 48),
    Choice("1.1+", 32),
)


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
    contents, (image, whole) = unpack(FILE), _whole_network(channels)
    last_block, taps = CUTS[cut].blocks[-1], [contents.blocks[name] for name in CUTS[cut].blocks]
    end, kept = taps[-1] + EXTRA_LAYERS, sorted(contents.extra[last_block][: CUTS[cut].extra_channels])
    builder = Int8Builder((channels, height, width), image)
    for index, (layer, rounded) in enumerate(zip(whole.layers[:end], contents.layers, strict=False)):
        if layer.kind == "mean":  # the only kind that depends on the image's size
            builder.mean(layer.sources[0], rounded.output)
        elif index < taps[-1]:
            builder.repeat(layer, np.asarray(rounded.output.scales))
        else:
            builder.repeat(_some_channels(layer, kept), np.asarray(rounded.output.scales)[kept])
    return builder.finish(NAME, [*taps, end])


@cache
def _whole_network(channels: int) -> tuple[Quantisation, Int8Network]:
    """All cuts and sizes share its layers, so that trying many of them is quick."""
    contents = unpack(FILE)
    image, (stem, *rest) = contents.image, contents.layers
    if channels == 1:
        image, stem = _grey_stem(image, stem)
    return image, assemble(NAME, (channels, *DEFAULT_INPUT[1:]), image, [stem, *rest], [1 + len(rest)])


def _some_channels(layer: Int8Layer, channels: list[int]) -> Int8Layer:
    axis = 0 if layer.kind == "conv" else -1
    names = [name for name in ARRAYS if getattr(layer, name) is not None]
    arrays: dict[str, Any] = {name: layer.array(name).take(channels, axis) for name in names}
    return replace(layer, **arrays)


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
