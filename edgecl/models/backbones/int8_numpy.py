"""The arithmetic of `int8_layers` in NumPy.

A tensor is held less its zero points, as float32. Sums of products then go through BLAS, and are exact in any
order as long as they stay below 2**24. A layer whose sums could be larger uses float64.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.models.backbones.int8_layers import ADD_BITS, GATE_ONE, WEIGHTED, Int8Layer, Shape, Tap
from edgecl.models.backbones.windows import convolve, window_sums, windows

Centred = NDArray[np.float32]  # (N, H, W, C)
VALUES_AT_ONCE = 200_000  # in a batch's largest tensor, so that the passes over it stay in the cache


class NumpyLayer:
    """A layer with its arrays converted once."""

    def __init__(self, layer: Int8Layer, source: Shape, source_zero_points: NDArray[np.int8]) -> None:
        self.layer, self.source_zero_points = layer, source_zero_points
        self.low, self.high = (end - layer.zero_points.astype(np.float32) for end in (layer.low, layer.high))
        if layer.kind in WEIGHTED:
            exact = np.float32 if layer.largest_total(source) <= 2**24 else np.float64
            self.weights, self.bias = layer.array("weights").astype(exact), layer.array("bias").astype(exact)

    def __call__(self, *sources: Centred) -> Centred:
        values: Centred = self._value(sources[0], sources[-1]).astype(np.float32)
        np.maximum(values, self.low, out=values)
        return np.minimum(values, self.high, out=values)

    def _value(self, x: Centred, y: Centred) -> NDArray[Any]:
        layer = self.layer
        if layer.kind in WEIGHTED:
            totals = convolve(x, layer, self.weights)
            totals += self.bias
            return self._rescaled(totals)
        if layer.kind == "mean":
            return self._rescaled(x.sum(axis=(1, 2), keepdims=True, dtype=np.float64))
        if layer.kind == "multiply":
            return self._rescaled(x * y)
        if layer.kind == "add":
            first, second = layer.array("multipliers"), layer.array("second_multipliers")
            totals = x.astype(np.int32) * first + y.astype(np.int32) * second
            return np.asarray((totals + (1 << ADD_BITS - 1)) >> ADD_BITS)
        if layer.kind == "max":
            return np.asarray(windows(x, layer, -np.inf).max(axis=(3, 4)))
        if layer.kind == "average":
            sums, counts = window_sums(x.astype(np.int32), layer)
            return np.asarray((2 * sums + counts) // (2 * counts))
        found = layer.array("table")[x.astype(np.int16) + self.source_zero_points + 128]
        return np.asarray(found.astype(np.int16) - layer.zero_points)

    def _rescaled(self, totals: NDArray[Any]) -> NDArray[np.int64]:
        layer, values = self.layer, totals.astype(np.int64)
        multipliers = layer.array("multipliers").astype(np.int64)
        if layer.hard_swish:
            gate = values * (layer.array("second_multipliers").astype(np.int64) << layer.shift)
            gate += 2**31 + (GATE_ONE // 2 << 32)
            gate >>= 32
            values *= np.clip(gate, 0, GATE_ONE - 1, out=gate)
            values = values << layer.shift - 16 if layer.shift > 16 else values >> 16 - layer.shift
            values *= multipliers
        else:
            values *= multipliers << layer.shift
        values += 2**31
        values >>= 32
        return values


class NumpyNetwork:
    """Runs a network's layers on a few images at a time, and frees each tensor after its last use."""

    def __init__(
        self,
        input_zero_points: NDArray[np.int8],
        layers: Sequence[Int8Layer],
        taps: Sequence[Tap],
        shapes: Sequence[Shape],
    ) -> None:
        zero_points = [input_zero_points, *(layer.zero_points for layer in layers)]
        self._black = 128 + input_zero_points.astype(np.float32)
        self._layers = [NumpyLayer(it, shapes[it.sources[0]], zero_points[it.sources[0]]) for it in layers]
        self._taps = taps
        self._last_use = {source: index for index, it in enumerate(layers) for source in it.sources}
        self._last_use |= {tap.source: len(layers) for tap in taps}
        self._batch = max(1, VALUES_AT_ONCE // max(map(prod, shapes)))

    def embed(self, images: NDArray[np.uint8]) -> NDArray[np.float32]:
        features = np.empty((len(images), sum(len(tap.scales) for tap in self._taps)), np.float32)
        for at in range(0, len(images), self._batch):
            tensors = {0: images[at : at + self._batch] - self._black}
            for index, step in enumerate(self._layers):
                tensors[index + 1] = step(*(tensors[source] for source in step.layer.sources))
                tensors = {key: it for key, it in tensors.items() if self._last_use.get(key, 0) > index}
            features[at : at + self._batch] = np.hstack(
                [
                    tensors[tap.source].sum(axis=(1, 2), dtype=np.float64).astype(np.float32) * tap.scales
                    for tap in self._taps
                ]
            )
        return features
