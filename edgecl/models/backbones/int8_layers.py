"""The layers of an int8 network as plain data, and the definition of their arithmetic.

Tensors are int8, in rows (H, W, C). Tensor 0 is the image, as `pixel - 128`, and tensor `i + 1` is the output
of layer `i`. Each channel of a tensor has a zero point, the integer that stands for 0. Its scale is folded
into the multipliers and appears nowhere else.

Below, `x` and `y` are the first and second source less their zero points, `>>` rounds toward minus infinity,
and `high(a, m) = (a * m + 2**31) >> 32`.

| Kind      | Its `value`                                                                               |
|-----------|-------------------------------------------------------------------------------------------|
| conv      | `rescale(bias + sum(weights * x))`, over the window and all channels; `x` is 0 in padding |
| depthwise | the same, each channel on its own                                                         |
| mean      | `rescale(sum(x))` over the whole tensor, which gives (1, 1, C)                            |
| multiply  | `rescale(x * y)`, where `y` is (1, 1, C): the gate of squeeze-and-excite                  |
| add       | `(x * multipliers + y * second_multipliers + 2**15) >> 16`                                |
| max       | the largest `x` of the window, padding left out                                           |
| average   | `(2 * sum(x) + n) // (2 * n)` over the `n` places of the window that are not padding      |
| lookup    | `table[source + 128] - zero_points`: any function of one value                            |

A layer's output is `clip(value + zero_points, low, high)`, which also does ReLU, ReLU6 and hard-sigmoid.

With `a = total << shift`, `rescale(total)` is `high(a, multipliers)`. A convolution or a depthwise one with
`second_multipliers` applies hard-swish, to the total itself so that it is rounded to 8 bits only once:

    gate = clip(high(a, second_multipliers) + 2048, 0, 4095)
    rescale(total) = high((a * gate) >> 16, multipliers)
"""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError

Shape = tuple[int, int, int]  # (C, H, W)

KINDS = ("conv", "depthwise", "mean", "multiply", "add", "max", "average", "lookup")  # in network.h's order
WEIGHTED, WINDOWED = ("conv", "depthwise"), ("conv", "depthwise", "max", "average")
GATE_ONE, ADD_BITS = 4096, 16
LARGEST_ADD_MULTIPLIER = 2**21
LARGEST_SIDE, MOST_CHANNELS, LARGEST_KERNEL, LARGEST_POOL = 1024, 4096, 7, 255
LARGEST_TENSOR = 2**24
BLOCK = 8  # the C pads every tensor but the image to a multiple of so many channels
ARRAYS = {
    "zero_points": np.int8,
    "weights": np.int8,
    "bias": np.int32,
    "multipliers": np.int32,
    "second_multipliers": np.int32,
    "table": np.int8,
}


@dataclass(frozen=True, eq=False)
class Int8Layer:
    """One layer. C is the number of its output's channels. Arrays that its kind does not use are None."""

    kind: str
    sources: tuple[int, ...]  # earlier tensors: two for add and multiply, else one; only conv reads the image
    zero_points: NDArray[np.int8]  # (C,), of the output
    weights: NDArray[np.int8] | None = None  # conv (C, KH, KW, source's channels); depthwise (KH, KW, C)
    bias: NDArray[np.int32] | None = None  # (C,)
    multipliers: NDArray[np.int32] | None = None  # (C,), not negative
    second_multipliers: NDArray[np.int32] | None = None  # (C,), not negative
    table: NDArray[np.int8] | None = None  # (256,)
    shift: int = 0  # `total << shift` must fit 32 bits for every input
    low: int = -128
    high: int = 127
    kernel: tuple[int, int] = (1, 1)  # rows, columns
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right; each less than the kernel

    @property
    def hard_swish(self) -> bool:
        return self.kind in WEIGHTED and self.second_multipliers is not None

    def array(self, name: str) -> NDArray[Any]:
        """One of the arrays that this layer's kind has."""
        values: NDArray[Any] = getattr(self, name)
        return values

    def output_shape(self, source: Shape) -> Shape:
        if self.kind == "mean":
            return len(self.zero_points), 1, 1
        top, bottom, left, right = self.padding
        height = (source[1] + top + bottom - self.kernel[0]) // self.stride[0] + 1
        width = (source[2] + left + right - self.kernel[1]) // self.stride[1] + 1
        return len(self.zero_points), height, width

    def macs(self, source: Shape) -> int:
        """Multiply-accumulates for one image, with those that fall on padding."""
        channels, height, width = self.output_shape(source)
        if self.kind in WEIGHTED:
            return height * width * self.array("weights").size
        return channels * height * width if self.kind == "multiply" else 0

    def largest_total(self, source: Shape) -> int:
        """A bound on what `rescale` is given, whatever the input."""
        if self.kind not in WEIGHTED:
            return 256 * (source[1] * source[2] if self.kind == "mean" else 256)
        return self._largest_weighted_total

    @cached_property
    def _largest_weighted_total(self) -> int:
        sizes = np.abs(self.array("weights").astype(np.int16))
        sums = sizes.sum(axis=(1, 2, 3) if self.kind == "conv" else (0, 1), dtype=np.int64)
        return int((256 * sums + np.abs(self.array("bias").astype(np.int64))).max())


@dataclass(frozen=True, eq=False)
class Tap:
    """A group of features: for each channel of a tensor, `float32(sum(x)) * scales`, summed over the image.

    That is one exact sum, one conversion and one multiplication, so every processor gives the same bits.
    """

    source: int  # a tensor, not the image
    scales: NDArray[np.float32]  # (C,): the channel's scale over the number of places, to give its mean


def padded(channels: int, multiple: int = BLOCK) -> int:
    return -(-channels // multiple) * multiple


def require(holds: object, fault: str) -> None:
    if not holds:
        raise InputError(f"not a valid int8 network: {fault}")


def integers_within(values: object, count: int, lowest: int, highest: int) -> bool:
    """Whether `values` is a tuple of `count` Python integers in that range."""
    if not isinstance(values, tuple) or len(values) != count:
        return False
    return all(type(value) is int and lowest <= value <= highest for value in values)


def is_array(values: object, kind: type, shape: tuple[int, ...]) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == kind and values.shape == shape


def checked_shape(layer: Int8Layer, shapes: list[Shape]) -> Shape:
    """The shape of a layer's output, given those of the tensors before it. Refuses what the C cannot run."""
    kind, where = layer.kind, f"layer {len(shapes) - 1}"
    require(kind in KINDS, f"{where} is of an unknown kind")
    count, first = 2 if kind in ("add", "multiply") else 1, 0 if kind == "conv" else 1
    require(integers_within(layer.sources, count, first, len(shapes) - 1), f"{where} has wrong sources")
    source = shapes[layer.sources[0]]
    if count == 2:
        second = source if kind == "add" else (source[0], 1, 1)
        require(shapes[layer.sources[1]] == second, f"the shapes of the sources of {where} do not match")
    _check_window(layer, where)
    _check_arrays(layer, source, where)
    limits = (layer.low, layer.high)
    require(integers_within(limits, 2, -128, 127) and layer.low <= layer.high, f"{where} has wrong limits")
    require(integers_within((layer.shift,), 1, 0, 30), f"{where} has a wrong shift")
    require(layer.largest_total(source) << layer.shift < 2**31, f"the sums of {where} could overflow")
    shape = layer.output_shape(source)
    fits = integers_within(shape[1:], 2, 1, LARGEST_SIDE) and prod(shape) <= LARGEST_TENSOR
    require(fits, f"the output of {where} would have the shape {shape}")
    return shape


def _check_window(layer: Int8Layer, where: str) -> None:
    largest = LARGEST_KERNEL if layer.kind in WEIGHTED else LARGEST_POOL if layer.kind in WINDOWED else 1
    require(integers_within(layer.kernel, 2, 1, largest), f"the kernel of {where} is not from 1 to {largest}")
    require(integers_within(layer.stride, 2, 1, largest), f"the stride of {where} is not from 1 to {largest}")
    require(
        integers_within(layer.padding, 4, 0, largest)
        and max(layer.padding[:2]) < layer.kernel[0]
        and max(layer.padding[2:]) < layer.kernel[1],
        f"the padding of {where} is not less than its kernel",
    )


def _check_arrays(layer: Int8Layer, source: Shape, where: str) -> None:
    kind = layer.kind
    channels = int(np.size(layer.zero_points)) if kind == "conv" else source[0]
    require(1 <= channels <= MOST_CHANNELS, f"{where} does not have from 1 to {MOST_CHANNELS} channels")
    shapes: dict[str, tuple[int, ...]] = {"zero_points": (channels,)}
    if kind in WEIGHTED:
        shapes["weights"] = (*((channels,) if kind == "conv" else ()), *layer.kernel, source[0])
        shapes["bias"] = (channels,)
    if kind in (*WEIGHTED, "mean", "multiply", "add"):
        shapes["multipliers"] = (channels,)
    if kind == "add" or layer.hard_swish:
        shapes["second_multipliers"] = (channels,)
    if kind == "lookup":
        shapes["table"] = (256,)
    for name, number_type in ARRAYS.items():
        values = getattr(layer, name)
        right = is_array(values, number_type, shapes[name]) if name in shapes else values is None
        require(right, f"{where} has wrong {name}")
        if name in shapes and name.endswith("multipliers"):
            largest = LARGEST_ADD_MULTIPLIER if kind == "add" else 2**31 - 1
            require(values.min() >= 0 and values.max() <= largest, f"the {name} of {where} are out of range")
