"""Making an int8 network from a file's steps, or a float one that is still to be quantised."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import Graph
from edgecl.models.backbones.files.inputs import Scaling
from edgecl.models.backbones.files.steps import (
    NotConvertible,
    Reals,
    Step,
    clip_limits,
    fused,
    named_activation,
)
from edgecl.models.backbones.files.translate import translate
from edgecl.models.backbones.float_network import FloatLayer, FloatNetwork
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_builder import Int8Builder, Quantisation
from edgecl.models.backbones.int8_layers import WEIGHTED, Shape


def convert(name: str, graph: Graph, tensor: str, scaling: Scaling) -> Int8Network | FloatNetwork:
    """A file that has every tensor in 8 bits keeps its own scales. Raises NotConvertible."""
    last = translate(graph, tensor, scaling)
    shape = graph.map_shape(graph.input)
    steps = fused(last, quantised=True)
    if all(step.quantisation for step in steps if step.kind != "image"):
        return _int8_network(name, shape, steps)
    return _float_network(name, shape, fused(last, quantised=False))


def _pixels(steps: list[Step], channels: int) -> tuple[Reals, Reals]:
    """The image's scales, and the pixel values that stand for 0, which need not be whole."""
    first, *others = [step for step in steps if step.kind == "image"]
    if not all(np.allclose(first.gain, it.gain) and np.allclose(first.offset, it.offset) for it in others):
        raise NotConvertible("it scales its input in two ways, and the C library has one")
    if not (first.gain > 0).all():
        raise NotConvertible("it inverts its input, which the C library does not")
    return np.broadcast_to(first.gain, channels), np.broadcast_to(-first.offset / first.gain, channels)


def _real_weights(step: Step) -> tuple[Reals, Reals]:
    """The weights (C, KH, KW, channels in) and the bias (C,). A function is a depthwise layer of ones."""
    weights = np.ones((step.channels, 1, 1, 1)) if step.weights is None else step.weights
    if not np.isfinite(weights).all():
        raise InputError("its weights hold NaN or infinity")
    return weights * step.gain.reshape(-1, 1, 1, 1), np.broadcast_to(step.offset, step.channels)


def _laid_out(weights: NDArray[Any], step: Step) -> NDArray[Any]:
    return np.ascontiguousarray(weights if step.kind == "conv" else weights[..., 0].transpose(1, 2, 0))


def _float_network(name: str, shape: Shape, steps: list[Step]) -> FloatNetwork:
    numbers = {step: 0 for step in steps if step.kind == "image"}
    layers = []
    for step in (step for step in steps if step.kind != "image"):
        if (spelling := named_activation(step.function)) is None:
            raise NotConvertible(
                f"the C library does not have the activation that ends in its {step.operator}"
            )
        activation, gain, offset = spelling
        sources = tuple(numbers[source] for source in step.sources)
        if step.kind in (*WEIGHTED, "function"):
            weights, bias = _real_weights(step)
            arrays = (_laid_out(weights * gain, step), bias * gain + offset)
            kernel, biases = (array.astype(np.float32) for array in arrays)
            kind = "conv" if step.kind == "conv" else "depthwise"
            layers.append(FloatLayer(kind, sources, kernel, biases, activation, **step.window))
        else:
            layers.append(FloatLayer(step.kind, sources, activation=activation, **step.window))
        numbers[step] = len(layers)
    scales, zero_pixels = (array.astype(np.float32) for array in _pixels(steps, shape[0]))
    return FloatNetwork(name, shape, scales, zero_pixels, tuple(layers), (len(layers),))


def _int8_network(name: str, shape: Shape, steps: list[Step]) -> Int8Network:
    scales, zero_pixels = _pixels(steps, shape[0])
    whole = np.clip(np.rint(zero_pixels), 0, 255)
    builder = Int8Builder(shape, Quantisation(scales, whole - 128))
    numbers = {step: 0 for step in steps if step.kind == "image"}
    for step in (step for step in steps if step.kind != "image"):
        try:
            sources = [numbers[source] for source in step.sources]
            numbers[step] = _add(builder, step, sources, (whole - zero_pixels) * scales)
        except InputError as error:
            cause = str(error).removeprefix("not a valid int8 network: ")
            raise NotConvertible(f"the C library cannot run its {step.operator}: {cause}") from error
    return builder.finish(name, [numbers[steps[-1]]])


def _add(builder: Int8Builder, step: Step, sources: list[int], pixel_offsets: Reals) -> int:
    """`pixel_offsets` is what the image's real values exceed those of its whole zero points by."""
    assert step.quantisation is not None
    scale = step.quantisation.scale
    zero_point = step.quantisation.zero_point - 128 * (step.quantisation.dtype == "uint8")

    def rounded(values: Any) -> NDArray[np.int8]:
        return np.asarray(np.clip(np.rint(np.asarray(values) / scale) + zero_point, -128, 127), np.int8)

    limits = clip_limits(step.function)
    output = Quantisation(scale, zero_point, *rounded(limits or (-np.inf, np.inf)).tolist())
    source = sources[0]
    if step.kind == "function" and len(step.gain) == len(step.offset) == 1:
        real = builder.scales[source][0] * (np.arange(-128, 128) - int(builder.zero_points[source][0]))
        real = real * step.gain + step.offset
        return builder.lookup(source, rounded(step.function(real) if step.function else real), output)
    if step.kind in (*WEIGHTED, "function"):
        if not limits and named_activation(step.function) != ("hard_swish", 1, 0):
            raise InputError("it is an activation that differs by channel")
        weights, bias = _real_weights(step)
        if source == 0:
            bias = bias + (weights * pixel_offsets).sum(axis=(1, 2, 3))
        scales = builder.scales[source]
        steps = None if step.weight_steps is None else step.weight_steps * np.abs(step.gain) * scales[0]
        integers, units = _integer_weights(weights * (scales if step.kind == "conv" else scales[0]), steps)
        return builder.conv(source, _laid_out(integers, step), units, bias, output, not limits, **step.window)
    if step.kind == "mean":
        return builder.mean(source, output)
    if step.kind in ("add", "multiply"):
        return (builder.add if step.kind == "add" else builder.multiply)(source, sources[1], output)
    return builder.pool(step.kind, source, **step.window)


def _integer_weights(weights: Reals, steps: Reals | None) -> tuple[NDArray[np.int8], Reals]:
    """int8 weights, and each output channel's unit.

    A channel keeps the file's integers if they fit int8. Those of a uint8 file can reach 255 once their
    zero point is taken off, and such a channel is rounded again, with the unit that loses the least.
    """
    rows = weights.reshape(len(weights), -1)
    units = np.maximum(np.abs(rows).max(axis=1), 1e-20) / 127
    candidates = [] if steps is None else [np.maximum(steps, 1e-30)]
    least = np.full(len(rows), np.inf)
    for candidate in (*candidates, *(units * np.linspace(1, 1.25, 26)[:, None])):
        integers = np.clip(np.rint(rows / candidate[:, None]), -128, 127)
        # The error of their sum counts too, as a layer's inputs are mostly positive and alike.
        errors = integers * candidate[:, None] - rows
        loss = np.square(errors).sum(axis=1) + np.square(errors.sum(axis=1))
        units, least = np.where(loss < least, candidate, units), np.minimum(loss, least)
        if (least <= 1e-8 * np.square(units)).all():
            break
    return np.clip(np.rint(weights / units.reshape(-1, 1, 1, 1)), -128, 127).astype(np.int8), units
