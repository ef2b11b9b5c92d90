"""Turns a float network into an int8 one, given some images to calibrate on.

Every channel of every tensor gets a scale of its own, which is folded into the next layer's weights before
those are rounded. One scale a tensor, as converters have it, ruins MobileNetV3: the ranges of its channels
differ a hundredfold.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.float_network import ACTIVATIONS, FloatLayer, FloatNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_builder import Int8Builder, Quantisation, Reals
from edgecl.models.backbones.int8_layers import WEIGHTED, Shape

HEADROOM = 1.2  # a range over the one seen, as other photos will go beyond it
LEAST_RANGE = 0.1  # of a channel, over the median of its tensor's: one that was silent may yet speak
FINEST_STEP = 1 / 16  # of an output, over the step of what it is computed from
SIGMOID_REACH = 6.5  # beyond it, a sigmoid rounds to 0 or 1
BY_TABLE = ("sigmoid", "silu")
BOUNDS = {
    "relu": (0, np.inf),
    "relu6": (0, 6),
    "hard_swish": (-0.375, np.inf),
    "hard_sigmoid": (0, 1),
    "sigmoid": (0, 1),
    "silu": (-0.28, np.inf),
}


@dataclass
class Seen:
    """What calibration saw of a tensor. Each array is (C,)."""

    lowest: Reals
    highest: Reals
    sum_of_means: Reals
    images: int


@dataclass(frozen=True)
class RoundedLayer:
    """A layer with int8 weights and real-valued scales, which suits any size of image."""

    layer: FloatLayer  # its weights are not used
    output: Quantisation
    weights: NDArray[np.int8] | None = None
    units: Reals | None = None  # as Int8Builder.conv has them
    bias: Reals | None = None


def quantise(network: FloatNetwork, images: NDArray[np.uint8]) -> Int8Network:
    """The int8 network, calibrated on images (N, H, W, C). Some tens of varied photos are enough."""
    channels = network.input_shape[0]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != channels:
        raise InputError(
            f"the images to calibrate on must be uint8 of shape (N, H, W, {channels}), "
            f"not {images.dtype} of shape {images.shape}"
        )
    return assemble(network.name, network.input_shape, *round_layers(network, [images]), network.taps)


def round_layers(
    network: FloatNetwork, batches: Iterable[NDArray[np.uint8]]
) -> tuple[Quantisation, list[RoundedLayer]]:
    """The image's quantisation, and the layers. The batches of images may differ in height and width."""
    seen = _calibrate(network, batches)
    zero_pixels = np.clip(np.rint(network.zero_pixels), 0, 255)
    image = Quantisation(network.pixel_scales, zero_pixels - 128)
    outputs, rounded = [image], []
    for number, layer in enumerate(network.layers, start=1):
        scales = [np.asarray(outputs[source].scales, np.float64) for source in layer.sources]
        if layer.kind in WEIGHTED:
            source = seen[layer.sources[0]]
            # Padding can only stand for a whole pixel value; the bias makes up the difference.
            offset = 0 if layer.sources[0] else (zero_pixels - network.zero_pixels) * network.pixel_scales
            weights, units, bias = round_weights(
                layer, scales[0], source.sum_of_means / source.images, offset
            )
            output = _quantisation(seen[number], layer.activation, units)
            rounded.append(RoundedLayer(layer, output, weights, units, bias))
        elif layer.kind in ("max", "average"):
            rounded.append(RoundedLayer(layer, outputs[layer.sources[0]]))
        else:
            step = scales[0] * scales[1] if layer.kind == "multiply" else np.max(scales, axis=0)
            rounded.append(RoundedLayer(layer, _quantisation(seen[number], layer.activation, step)))
        outputs.append(rounded[-1].output)
    return image, rounded


def assemble(
    name: str, input_shape: Shape, image: Quantisation, layers: Sequence[RoundedLayer], taps: Sequence[int]
) -> Int8Network:
    """The network for one size of image. Layers after the last tap are left out."""
    builder, tensors = Int8Builder(input_shape, image), [0]
    for rounded in layers[: max(taps)]:
        layer, output = rounded.layer, rounded.output
        first, second = tensors[layer.sources[0]], tensors[layer.sources[-1]]
        window: dict[str, Any] = {"kernel": layer.kernel, "stride": layer.stride, "padding": layer.padding}
        if layer.activation not in (ACTIVATIONS if layer.kind in WEIGHTED else ("", "relu", "relu6")):
            raise InputError(f"an int8 {layer.kind} layer cannot have the activation {layer.activation!r}")
        if layer.kind in WEIGHTED:
            tensors.append(_add_convolution(builder, first, rounded, window))
        elif layer.kind == "mean":
            tensors.append(builder.mean(first, output))
        elif layer.kind in ("add", "multiply"):
            tensors.append((builder.add if layer.kind == "add" else builder.multiply)(first, second, output))
        else:
            tensors.append(builder.pool(layer.kind, first, **window))
    return builder.finish(name, [tensors[tap] for tap in taps])


def _add_convolution(builder: Int8Builder, source: int, rounded: RoundedLayer, window: dict[str, Any]) -> int:
    activation, output = rounded.layer.activation, rounded.output
    weights, units, bias = rounded.weights, rounded.units, rounded.bias
    assert weights is not None and units is not None and bias is not None  # noqa: PT018
    if activation == "hard_sigmoid":
        units, bias = units / 6, bias / 6 + 0.5
    if activation not in BY_TABLE:
        return builder.conv(source, weights, units, bias, output, activation == "hard_swish", **window)
    scale, zero_point = np.max(output.scales), np.max(output.zero_points)
    highest = SIGMOID_REACH if activation == "sigmoid" else max(SIGMOID_REACH, scale * (127 - zero_point))
    step = (highest + SIGMOID_REACH) / 255
    zero = np.rint(SIGMOID_REACH / step) - 128
    values = ACTIVATIONS[activation](step * (np.arange(-128, 128) - zero))
    table = np.clip(np.rint(values / scale) + zero_point, -128, 127).astype(np.int8)
    linear = builder.conv(source, weights, units, bias, Quantisation(step, zero), **window)
    return builder.lookup(linear, table, output)


def _calibrate(network: FloatNetwork, batches: Iterable[NDArray[np.uint8]]) -> dict[int, Seen]:
    seen: dict[int, Seen] = {}
    with np.errstate(all="ignore"):  # what overflows is refused below
        for images in batches:
            for number, values in network.tensors(images):
                flat = values.reshape(-1, values.shape[-1])
                so_far = seen.setdefault(number, Seen(*np.zeros((3, flat.shape[1])), 0))  # type: ignore
                np.minimum(so_far.lowest, flat.min(axis=0), out=so_far.lowest)
                np.maximum(so_far.highest, flat.max(axis=0), out=so_far.highest)
                so_far.sum_of_means += len(values) * flat.mean(axis=0)
                so_far.images += len(values)
    if not seen:
        raise InputError("quantising a network needs at least one image to calibrate on")
    if not all(np.isfinite(each.highest - each.lowest).all() for each in seen.values()):
        raise InputError("the network computes values that are not finite")
    return seen


def round_weights(
    layer: FloatLayer, scales: Reals, means: Reals, offset: Reals | int
) -> tuple[NDArray[np.int8], Reals, Reals]:
    """The weights, their units and the bias, for a source that has these scales and means."""
    assert layer.weights is not None
    within = (1, 2, 3) if layer.kind == "conv" else (0, 1)
    folded = layer.weights * scales
    units = np.maximum(np.abs(folded).max(axis=within, keepdims=True), 1e-12) / 127
    weights = np.rint(folded / units)
    # Rounding moves each output's mean a little, and the bias moves it back.
    lost = layer.weights * means - weights * units / scales * (means - offset)
    bias = lost.sum(axis=within) + (0 if layer.bias is None else layer.bias)
    return weights.astype(np.int8), units.reshape(-1), bias


def _quantisation(seen: Seen, activation: str, source_step: Reals) -> Quantisation:
    """Scales and zero points for what was seen. ReLU and its like then come from clipping to int8."""
    floor, ceiling = BOUNDS.get(activation, (-np.inf, np.inf))
    if activation.endswith("sigmoid"):
        return Quantisation(np.full_like(seen.highest, 1 / 255), np.full_like(seen.highest, -128))
    if activation in BY_TABLE:  # one table serves all channels
        seen = replace(seen, highest=np.full_like(seen.highest, seen.highest.max()))
        source_step = np.zeros_like(source_step)
    lowest = HEADROOM * seen.lowest if np.isinf(floor) else np.full_like(seen.lowest, floor)
    spans = HEADROOM * seen.highest - lowest
    least = np.maximum(max(LEAST_RANGE * np.median(spans), 1e-6), 255 * FINEST_STEP * source_step)
    wider = np.maximum(spans, least)
    if np.isinf(floor):
        lowest = lowest - (wider - spans) / 2
    scales = np.minimum(wider, ceiling - floor) / 255
    return Quantisation(scales, np.clip(np.rint(-lowest / scales), 0, 255) - 128)
