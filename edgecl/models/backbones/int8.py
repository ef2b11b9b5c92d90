"""A frozen int8 network as plain data, which NumPy and the C library run with equal results.

`int8_layers` defines the arithmetic. `int8_builder` makes a network from real-valued scales.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.int8_layers import (
    ARRAYS,
    BLOCK,
    LARGEST_SIDE,
    Int8Layer,
    Shape,
    Tap,
    checked_shape,
    integers_within,
    is_array,
    padded,
    require,
)
from edgecl.models.backbones.int8_numpy import NumpyNetwork

__all__ = ["Int8Layer", "Int8Network", "Shape", "Tap"]

FORMAT = 1
MOST_LAYERS, MOST_TAPS = 1000, 32
SETTINGS = ("kind", "sources", "shift", "low", "high", "kernel", "stride", "padding")
# The sizes of network.h's structures, and the zeros after the last weights, which wide loads may touch.
NETWORK_BYTES, LAYER_BYTES, TAP_BYTES, BLOCK_BYTES, SPARE_BYTES = 64, 40, 12, 104, 96


@dataclass(frozen=True, eq=False)
class Int8Network:
    """Layers, and the taps that give the features. Making one checks it, and raises InputError."""

    name: str
    input_shape: Shape  # (C, H, W), with C from 1 to 4
    input_zero_points: NDArray[np.int8]  # (C,): the pixel value that padding stands for, less 128
    layers: tuple[Int8Layer, ...]
    taps: tuple[Tap, ...]
    shapes: tuple[Shape, ...] = field(init=False)  # (C, H, W) of each tensor, the image first

    def __post_init__(self) -> None:
        require(isinstance(self.name, str), "its name is not text")
        fits = integers_within(self.input_shape, 3, 1, LARGEST_SIDE) and self.input_shape[0] <= 4
        require(fits, f"its input must have 1 to 4 channels, and sides of 1 to {LARGEST_SIDE}")
        require(is_array(self.input_zero_points, np.int8, self.input_shape[:1]), "wrong input zero points")
        require(1 <= len(self.layers) <= MOST_LAYERS, f"it must have from 1 to {MOST_LAYERS} layers")
        require(1 <= len(self.taps) <= MOST_TAPS, f"it must have from 1 to {MOST_TAPS} taps")
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(checked_shape(layer, shapes))
        for tap in self.taps:
            require(integers_within((tap.source,), 1, 1, len(self.layers)), "a tap has a wrong source")
            require(is_array(tap.scales, np.float32, shapes[tap.source][:1]), "a tap has wrong scales")
            # No feature is then infinite, or so small that some processors would flush it to zero.
            require(((tap.scales >= 1e-30) & (tap.scales <= 1e9)).all(), "a tap's scales are out of range")
        object.__setattr__(self, "shapes", tuple(shapes))

    @property
    def feature_groups(self) -> tuple[int, ...]:
        """The lengths of the consecutive parts of the features. The head scales each to length 1."""
        return tuple(len(tap.scales) for tap in self.taps)

    @property
    def features(self) -> int:
        return sum(self.feature_groups)

    @cached_property
    def macs(self) -> int:
        """Multiply-accumulates for one image."""
        return sum(layer.macs(self.shapes[layer.sources[0]]) for layer in self.layers)

    @cached_property
    def weight_bytes(self) -> int:
        """All of its constants in the C: weights, multipliers, and the tables of layers and taps."""
        total = NETWORK_BYTES + SPARE_BYTES + len(self.taps) * TAP_BYTES
        total += sum(4 * padded(length) for length in self.feature_groups)
        for layer in self.layers:
            channels = padded(len(layer.zero_points))
            total += LAYER_BYTES + channels // BLOCK * BLOCK_BYTES + 256 * (layer.kind == "lookup")
            if layer.kind == "conv":
                total += channels * self.window_length(layer)
            elif layer.kind == "depthwise":
                total += channels * prod(layer.kernel)
        return total

    def window_length(self, conv: Int8Layer) -> int:
        """The number of weights that the C has for each output channel of a convolution, with padding."""
        channels = self.shapes[conv.sources[0]][0]
        return padded(prod(conv.kernel) * (padded(channels) if conv.sources[0] else channels), 4)

    def zero_points(self, tensor: int) -> NDArray[np.int8]:
        return self.layers[tensor - 1].zero_points if tensor else self.input_zero_points

    def embed(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        """The features (N, features) of images (N, H, W, C). The groups are not yet scaled to length 1."""
        channels, height, width = self.input_shape
        if images.dtype != np.uint8 or images.shape[1:] != (height, width, channels):
            raise InputError(
                f"{self.name} takes uint8 images of shape (N, {height}, {width}, {channels}), "
                f"not {images.dtype} of shape {images.shape}"
            )
        return self._in_numpy.embed(images)

    @cached_property
    def _in_numpy(self) -> NumpyNetwork:
        return NumpyNetwork(self.input_zero_points, self.layers, self.taps, self.shapes)

    def state(self) -> dict[str, Any]:
        """JSON data, and three arrays that hold all of the network's arrays end to end."""
        parts: dict[str, list[NDArray[Any]]] = {"int8": [self.input_zero_points], "int32": []}
        layers = []
        for layer in self.layers:
            arrays = {name: layer.array(name) for name in ARRAYS if getattr(layer, name) is not None}
            for values in arrays.values():
                parts[values.dtype.name].append(values.reshape(-1))
            settings = [getattr(layer, name) for name in SETTINGS]
            shapes = [list(arrays[name].shape) if name in arrays else None for name in ARRAYS]
            layers.append([list(each) if isinstance(each, tuple) else each for each in settings] + shapes)
        return {
            "format": FORMAT,
            "name": self.name,
            "input_shape": list(self.input_shape),
            "layers": layers,
            "taps": [[tap.source, len(tap.scales)] for tap in self.taps],
            "float32": np.concatenate([tap.scales for tap in self.taps]),
        } | {kind: np.concatenate(arrays) for kind, arrays in parts.items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Int8Network":
        """The inverse of `state`. A damaged state raises InputError."""
        try:
            require(state["format"] == FORMAT, f"this edgecl reads only its format {FORMAT}")
            left = {kind: state[kind] for kind in ("int8", "int32", "float32")}

            def take(kind: type, shape: list[int]) -> NDArray[Any]:
                name = np.dtype(kind).name
                require(len(shape) <= 4 and integers_within(tuple(shape), len(shape), 1, 2**16), "bad sizes")
                taken, left[name] = left[name][: prod(shape)], left[name][prod(shape) :]
                return np.array(taken).reshape(shape)

            zero_points = take(np.int8, state["input_shape"][:1])
            layers = []
            for entry in state["layers"]:
                settings = zip(SETTINGS, entry[: len(SETTINGS)], strict=True)
                values: dict[str, Any] = {
                    name: tuple(each) if isinstance(each, list) else each for name, each in settings
                }
                for (name, kind), shape in zip(ARRAYS.items(), entry[len(SETTINGS) :], strict=True):
                    values[name] = None if shape is None else take(kind, shape)
                layers.append(Int8Layer(**values))
            taps = tuple(Tap(source, take(np.float32, [length])) for source, length in state["taps"])
            require(not any(map(len, left.values())), "its arrays are too long")
            return cls(state["name"], tuple(state["input_shape"]), zero_points, tuple(layers), taps)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise InputError("not a valid int8 network: its description is damaged") from error
