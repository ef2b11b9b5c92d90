"""Makes an Int8Network from real-valued scales, a layer at a time, and works out its integer multipliers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_layers import (
    ADD_BITS,
    GATE_ONE,
    LARGEST_ADD_MULTIPLIER,
    Int8Layer,
    Shape,
    Tap,
    checked_shape,
    require,
)

Reals = NDArray[np.float64]
LARGEST_BIAS = 2**21  # in steps of the total; weights beside a larger one lose bits, which do not matter


@dataclass(frozen=True)
class Quantisation:
    """What a tensor's integers stand for: `real = scales * (integer - zero_points)`.

    Each is one number, or one for each channel. For a uint8 tensor, take 128 from its zero point.
    """

    scales: ArrayLike
    zero_points: ArrayLike
    low: int = -128  # the layer that makes the tensor clips it to these, which is how it applies a ReLU
    high: int = 127


class Int8Builder:
    """Each method adds a layer, and returns the number of its output tensor. The image is tensor 0.

    `window` is any of Int8Layer's `kernel`, `stride` and `padding`. What is wrong raises InputError.
    """

    def __init__(self, input_shape: Shape, image: Quantisation) -> None:
        """`image` tells the real value of `pixel - 128`."""
        self.shapes = [input_shape]
        scales, zero_points = _for_each_channel(image, input_shape[0])
        self.scales, self.zero_points = [scales], [zero_points]
        self.layers: list[Int8Layer] = []

    def conv(
        self,
        source: int,
        weights: NDArray[np.int8],
        units: ArrayLike,
        bias: ArrayLike,
        output: Quantisation,
        hard_swish: bool = False,
        **window: Any,
    ) -> int:
        """A convolution whose real result is `units * sum(weights * x) + bias`, `x` less its zero points.

        `weights` is (C, KH, KW, channels in), or (KH, KW, C) for a depthwise one. `units` is the source's
        scale times the weights', and `bias` is real; each is one number, or (C,).
        """
        dense = weights.ndim == 4
        channels = weights.shape[0 if dense else -1]
        unit, offsets = _reals(units, channels), _reals(bias, channels)
        require((unit > 0).all(), "a scale is not positive")
        coarser = np.maximum(1, np.abs(offsets) / unit / LARGEST_BIAS)
        weights = np.rint(weights / (coarser.reshape(-1, 1, 1, 1) if dense else coarser)).astype(np.int8)
        unit = unit * coarser
        scales, zero_points = _for_each_channel(output, channels)
        window["kernel"] = weights.shape[-3:-1]
        layer = Int8Layer(
            "conv" if dense else "depthwise",
            (source,),
            zero_points,
            weights,
            np.rint(offsets / unit).astype(np.int32),
            **window,
        )
        if hard_swish:
            return self._rescaled(layer, output, unit / scales * 2**16 / GATE_ONE, unit * GATE_ONE / 6)
        return self._rescaled(layer, output, unit / scales)

    def mean(self, source: int, output: Quantisation) -> int:
        """The mean of each channel over the image."""
        channels, height, width = self.shapes[source]
        scales, zero_points = _for_each_channel(output, channels)
        factors = self.scales[source] / scales / (height * width)
        return self._rescaled(Int8Layer("mean", (source,), zero_points), output, factors)

    def multiply(self, source: int, gate: int, output: Quantisation) -> int:
        """Each channel of `source` times its one value in `gate`."""
        require(self.shapes[gate] == (self.shapes[source][0], 1, 1), "a gate is not one value a channel")
        scales, zero_points = _for_each_channel(output, self.shapes[source][0])
        factors = self.scales[source] * self.scales[gate] / scales
        return self._rescaled(Int8Layer("multiply", (source, gate), zero_points), output, factors)

    def add(self, first: int, second: int, output: Quantisation) -> int:
        require(self.shapes[first] == self.shapes[second], "it adds tensors of different shapes")
        scales, zero_points = _for_each_channel(output, self.shapes[first][0])
        factors = np.rint([self.scales[source] / scales * 2**ADD_BITS for source in (first, second)])
        require(factors.max() <= LARGEST_ADD_MULTIPLIER, "the scale of a sum is far below its terms' scales")
        one, other = factors.astype(np.int32)
        layer = Int8Layer("add", (first, second), zero_points, multipliers=one, second_multipliers=other)
        return self._append(layer, output)

    def pool(self, kind: str, source: int, low: int = -128, high: int = 127, **window: Any) -> int:
        """Pooling of the kind "max" or "average". The output has the source's scales and zero points."""
        output = Quantisation(self.scales[source], self.zero_points[source], low, high)
        return self._append(Int8Layer(kind, (source,), self.zero_points[source], **window), output)

    def lookup(self, source: int, table: NDArray[np.int8], output: Quantisation) -> int:
        """`table` (256,) has the output for each of the source's integers, from -128 up."""
        zero_points = _for_each_channel(output, self.shapes[source][0])[1]
        return self._append(Int8Layer("lookup", (source,), zero_points, table=table), output)

    def repeat(self, layer: Int8Layer, scales: Reals) -> int:
        """A finished layer of another network, whose output has these scales (C,). `finish` checks it."""
        self.shapes.append(layer.output_shape(self.shapes[layer.sources[0]]))
        self.scales.append(scales)
        self.zero_points.append(layer.zero_points)
        self.layers.append(layer)
        return len(self.layers)

    def finish(self, name: str, tapped: Sequence[int]) -> Int8Network:
        """The network whose features are the real means of the channels of the `tapped` tensors."""
        taps = tuple(
            Tap(it, (self.scales[it] / (self.shapes[it][1] * self.shapes[it][2])).astype(np.float32))
            for it in tapped
        )
        layers = tuple(self.layers[: max(tapped, default=0)])
        return Int8Network(name, self.shapes[0], self.zero_points[0], layers, taps)

    def _rescaled(
        self, layer: Int8Layer, output: Quantisation, factors: Reals, gates: Reals | None = None
    ) -> int:
        """Adds a layer that multiplies its totals by `factors`, with the least shift that holds them."""
        room = max(0, 31 - layer.largest_total(self.shapes[layer.sources[0]]).bit_length())
        largest = factors.max() if gates is None else max(factors.max(), gates.max())
        shift = max(0, int(np.floor(np.log2(largest * 1.001))) + 2)
        require(shift <= room, f"the scale of layer {len(self.layers)} is too small for its input's")
        if gates is not None:  # the gate has four bits fewer than the product drops
            shift = max(shift, min(4, room))
            layer = replace(layer, second_multipliers=np.rint(gates * 2.0 ** (32 - shift)).astype(np.int32))
        multipliers = np.rint(factors * 2.0 ** (32 - shift)).astype(np.int32)
        return self._append(replace(layer, multipliers=multipliers, shift=shift), output)

    def _append(self, layer: Int8Layer, output: Quantisation) -> int:
        layer = replace(layer, low=int(output.low), high=int(output.high))
        checked_shape(layer, self.shapes)
        return self.repeat(layer, _reals(output.scales, len(layer.zero_points)))


def _reals(values: ArrayLike, channels: int) -> Reals:
    flat = np.asarray(values, np.float64).reshape(-1)
    require(len(flat) in (1, channels), f"a layer of {channels} channels has {len(flat)} scales or biases")
    require(np.isfinite(flat).all(), "a scale or a bias is not finite")
    return np.broadcast_to(flat, channels)


def _for_each_channel(tensor: Quantisation, channels: int) -> tuple[Reals, NDArray[np.int8]]:
    scales, zero_points = _reals(tensor.scales, channels), np.rint(_reals(tensor.zero_points, channels))
    require((scales > 0).all(), "a scale is not positive")
    require(zero_points.min() >= -128 and zero_points.max() <= 127, "a zero point is outside int8")
    return scales, zero_points.astype(np.int8)
