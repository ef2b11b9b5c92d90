"""A float network as plain data: what the readers of users' files make, and the quantiser takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.models.backbones.int8_layers import WEIGHTED, Shape
from edgecl.models.backbones.windows import convolve, window_sums, windows

Floats = NDArray[np.float32]

ACTIVATIONS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(x / 2)),
}
IMAGES_AT_ONCE = 4


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """A layer of one of Int8Layer's kinds other than lookup, with any batch normalisation folded in.

    A convolution or a depthwise one may have any activation, an addition "relu" or "relu6", the others none.
    An activation on its own is a 1x1 depthwise convolution whose weights are 1.
    """

    kind: str
    sources: tuple[int, ...]  # tensor 0 is the image, which only conv reads; i + 1 is the output of layer i
    weights: Floats | None = None  # conv (C, KH, KW, source's channels); depthwise (KH, KW, C)
    bias: Floats | None = None  # (C,)
    activation: str = ""
    kernel: tuple[int, int] = (1, 1)  # of a pooling; the weights give a convolution's
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right

    def __post_init__(self) -> None:
        if self.weights is not None:
            object.__setattr__(self, "kernel", self.weights.shape[-3:-1])

    def __call__(self, *sources: Floats) -> Floats:
        """The output (N, H, W, C) for the sources (N, H, W, C)."""
        return ACTIVATIONS[self.activation](self._value(sources[0], sources[-1]))

    def _value(self, x: Floats, y: Floats) -> NDArray[Any]:
        if self.kind in WEIGHTED:
            assert self.weights is not None
            return np.asarray(convolve(x, self, self.weights) + (0 if self.bias is None else self.bias))
        if self.kind == "mean":
            return np.asarray(x.mean(axis=(1, 2), keepdims=True))
        if self.kind == "max":
            return np.asarray(windows(x, self, -np.inf).max(axis=(3, 4)))
        if self.kind == "average":
            return np.asarray(np.divide(*window_sums(x, self)))
        return x * y if self.kind == "multiply" else x + y


@dataclass(frozen=True, eq=False)
class FloatNetwork:
    """Its input is `(pixel - zero_pixels) * pixel_scales`, and its features are the means of its taps."""

    name: str
    input_shape: Shape  # (C, H, W)
    pixel_scales: Floats  # (C,)
    zero_pixels: Floats  # (C,)
    layers: tuple[FloatLayer, ...]
    taps: tuple[int, ...]  # tensors

    def tensors(self, images: NDArray[np.uint8]) -> Iterator[tuple[int, Floats]]:
        """Yields each tensor's number and values, for a few of the images (N, H, W, C) at a time."""
        last_use = {source: index for index, layer in enumerate(self.layers) for source in layer.sources}
        for at in range(0, len(images), IMAGES_AT_ONCE):
            scaled = (images[at : at + IMAGES_AT_ONCE] - self.zero_pixels) * self.pixel_scales
            tensors = {0: scaled.astype(np.float32)}
            yield 0, tensors[0]
            for index, layer in enumerate(self.layers):
                tensors[index + 1] = layer(*(tensors[source] for source in layer.sources))
                yield index + 1, tensors[index + 1]
                tensors = {key: values for key, values in tensors.items() if last_use.get(key, 0) > index}

    def embed(self, images: NDArray[np.uint8]) -> Floats:
        """The features (N, features) that the int8 network approximates."""
        means: dict[int, list[Floats]] = {tap: [] for tap in self.taps}
        for number, values in self.tensors(images):
            if number in means:
                means[number].append(values.mean(axis=(1, 2)))
        return np.hstack([np.vstack(means[tap]) for tap in self.taps])

    def for_grey(self) -> "FloatNetwork":
        """The network for images of one channel, each pixel of which stands for three equal colours."""
        stem, zero = self.layers[0], self.zero_pixels.mean(keepdims=True).round()
        assert stem.weights is not None
        weights = stem.weights * self.pixel_scales
        bias = stem.bias + (weights * (zero - self.zero_pixels)).sum(axis=(1, 2, 3))
        layers = (replace(stem, weights=weights.sum(axis=3, keepdims=True), bias=bias), *self.layers[1:])
        return FloatNetwork(
            self.name, (1, *self.input_shape[1:]), np.ones_like(zero), zero, layers, self.taps
        )
