"""A backbone as an ONNX model, from `images` (N, C, H, W), 0 to 1, to `features` (N, features).

An int8 network keeps its arithmetic, integer for integer. ONNX's quantised operators cannot do that: they
rescale in floats, have one zero point a tensor, and saturate on processors without VNNI instructions. So its
integers travel as floats, whose sums are exact below 2**24, and are rescaled in int64. The weights are stored
as int8, behind a Cast that the runtime folds when it loads the file.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from edgecl.errors import InputError
from edgecl.export.graph import VERSIONS
from edgecl.models.backbones.files.onnx_cut import PREFIX, GraphWriter, ends, rename
from edgecl.models.backbones.files.opaque import FEATURES, IMAGES, OnnxNetwork, OpaqueNetwork, refusing
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_layers import ADD_BITS, GATE_ONE, WEIGHTED, Int8Layer, Shape
from edgecl.models.backbones.windows import window_sums
from edgecl.version import __version__

EXACT_FLOAT = 2**24


def why_no_onnx(backbone: Int8Network | OpaqueNetwork) -> str:
    """Why the backbone can have no ONNX file; empty if it can."""
    if isinstance(backbone, Int8Network | OnnxNetwork):
        return ""
    return f"{backbone.name} runs only in LiteRT, so there can be no ONNX file: {backbone.why_not_in_c}"


def backbone_model(backbone: Int8Network | OpaqueNetwork, batch: int | None = None) -> onnx.ModelProto:
    """The model that computes `backbone.embed`. N is free unless `batch` fixes it.

    Every other name in it starts with `backbone.`. A user's file that needs a newer opset keeps it.
    """
    inputs, outputs = ends(backbone.input_shape, backbone.features, batch)
    if isinstance(backbone, Int8Network):
        writer = Int8Writer(backbone)
        graph = helper.make_graph(writer.nodes, "edgecl", inputs, outputs, writer.constants)
        opsets, ir_version = [helper.make_opsetid("", VERSIONS[0])], VERSIONS[1]
    elif isinstance(backbone, OnnxNetwork):
        with refusing(f"the stored network {backbone.name} is damaged"):
            stored = onnx.load_model_from_string(backbone.content)
        nodes = stored.graph.node if backbone.any_batch or batch == 1 else _image_by_image(stored.graph)
        graph = helper.make_graph(nodes, "edgecl", inputs, outputs, stored.graph.initializer)
        opsets, ir_version = list(stored.opset_import), stored.ir_version
    else:
        raise InputError(why_no_onnx(backbone))
    return helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=ir_version,
        producer_name="edgecl",
        producer_version=__version__,
    )


def _image_by_image(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Nodes that run a graph for one image on each image of a batch."""
    body = helper.make_graph(graph.node, "image", graph.input, graph.output)
    rename(body, lambda name: PREFIX + name if name in (IMAGES, FEATURES) else name)
    shape = [length.dim_value for length in graph.input[0].type.tensor_type.shape.dim]
    writer = GraphWriter(PREFIX + "each")
    singles = writer.node("Reshape", IMAGES, np.array([-1, *shape], np.int64))
    writer.node("Flatten", writer.node("Scan", singles, body=body, num_scan_inputs=1), output=FEATURES)
    graph.initializer.extend(writer.constants)
    return writer.nodes


class Int8Writer(GraphWriter):
    """Writes the arithmetic of `int8_layers`. A tensor is float32 (N, C, H, W), less its zero points."""

    def __init__(self, network: Int8Network) -> None:
        super().__init__(PREFIX)
        pixels = self.node("Round", self.node("Mul", IMAGES, np.float32(255)))
        pixels = self.node("Clip", pixels, np.float32(0), np.float32(255))
        tensors = [
            self.node("Sub", pixels, _by_channel(network.input_zero_points, np.float32) + np.float32(128))
        ]
        for layer in network.layers:
            first = layer.sources[0]
            sources = tensors[first], tensors[layer.sources[-1]]
            value = self._value(layer, *sources, network.shapes[first], network.zero_points(first))
            zero_points = _by_channel(layer.zero_points, np.float32)
            low, high = np.float32(layer.low) - zero_points, np.float32(layer.high) - zero_points
            tensors.append(self.node("Min", self.node("Max", self._floats(value), low), high))
        groups = []
        for tap in network.taps:
            sums = self._floats(self._sum_over_image(tensors[tap.source], keepdims=0))
            groups.append(self.node("Mul", sums, tap.scales))
        self.node("Concat", *groups, output=FEATURES, axis=1)

    def _floats(self, values: Any) -> str:
        return self.node("Cast", values, to=TensorProto.FLOAT)

    def _integers(self, values: Any) -> str:
        return self.node("Cast", values, to=TensorProto.INT64)

    def _sum_over_image(self, values: str, keepdims: int) -> str:
        return self.node("ReduceSum", self._integers(values), np.array([2, 3], np.int64), keepdims=keepdims)

    def _value(self, layer: Int8Layer, x: str, y: str, source: Shape, zero_points: NDArray[np.int8]) -> str:
        if layer.kind in WEIGHTED:
            return self._rescaled(layer, self._convolution(layer, x, source))
        if layer.kind == "mean":
            return self._rescaled(layer, self._sum_over_image(x, keepdims=1))
        if layer.kind == "multiply":
            return self._rescaled(layer, self._integers(self.node("Mul", x, y)))
        if layer.kind == "add":
            first = self._times(self._integers(x), layer.array("multipliers"))
            second = self._times(self._integers(y), layer.array("second_multipliers"))
            return self._shifted(self.node("Add", first, second), ADD_BITS, 1 << ADD_BITS - 1)
        if layer.kind == "max":
            return self.node("MaxPool", x, **_window(layer))
        if layer.kind == "average":
            return self._average(layer, x, source)
        places = self.node("Add", self._integers(x), _by_channel(zero_points, np.int64) + 128)
        found = self.node("Gather", self._floats(layer.array("table")), places)
        return self.node("Sub", found, _by_channel(layer.zero_points, np.float32))

    def _convolution(self, layer: Int8Layer, x: str, source: Shape) -> str:
        """The totals, as int64. Where a sum could pass 2**24, the input's channels are summed in parts."""
        weights = layer.array("weights")
        dense = layer.kind == "conv"
        weights = weights.transpose(0, 3, 1, 2) if dense else weights.transpose(2, 0, 1)[:, None]
        sizes = 255 * np.abs(weights.astype(np.int64)).sum(axis=(2, 3))  # (outputs, inputs)
        totals = self._integers(_by_channel(layer.array("bias"), np.int32))
        start = 0
        while start < sizes.shape[1]:
            end = start + int((sizes[:, start:].cumsum(axis=1).max(axis=0) <= EXACT_FLOAT).sum())
            part = x
            if end - start < sizes.shape[1]:
                part = self.node("Slice", x, *(np.array([each], np.int64) for each in (start, end, 1)))
            kernel = self._floats(np.ascontiguousarray(weights[:, start:end]))
            sums = self.node("Conv", part, kernel, group=1 if dense else source[0], **_window(layer))
            totals, start = self.node("Add", self._integers(sums), totals), end
        return totals

    def _average(self, layer: Int8Layer, x: str, source: Shape) -> str:
        ones = self._floats(np.ones((source[0], 1, *layer.kernel), np.int8))
        sums = self._integers(self.node("Conv", x, ones, group=source[0], **_window(layer)))
        counts = window_sums(np.ones((1, *source[1:], 1), np.int64), layer)[1][0, :, :, 0]
        # 256 is added to each mean and taken off again, since Div rounds toward zero.
        raised = self.node("Add", self.node("Mul", sums, np.int64(2)), (2 * 256 + 1) * counts)
        return self.node("Sub", self.node("Div", raised, 2 * counts), np.int64(256))

    def _rescaled(self, layer: Int8Layer, totals: str) -> str:
        scaled = self.node("Mul", totals, np.int64(1 << layer.shift)) if layer.shift else totals
        if layer.hard_swish:
            gate = self._shifted(self._times(scaled, layer.array("second_multipliers")), 32, 2**31)
            gate = self.node("Add", self._floats(gate), np.float32(GATE_ONE // 2))
            gate = self._integers(self.node("Clip", gate, np.float32(0), np.float32(GATE_ONE - 1)))
            scaled = self._shifted(self.node("Mul", scaled, gate), 16, 0)
        return self._shifted(self._times(scaled, layer.array("multipliers")), 32, 2**31)

    def _times(self, values: str, multipliers: NDArray[np.int32]) -> str:
        return self.node("Mul", values, self._integers(_by_channel(multipliers, np.int32)))

    def _shifted(self, values: str, bits: int, rounding: int) -> str:
        """`(values + rounding) >> bits`, within 2**62. Div rounds toward zero, so the sum is raised first."""
        raised = self.node("Add", values, np.int64(2**62 + rounding))
        return self.node("Sub", self.node("Div", raised, np.int64(1 << bits)), np.int64(1 << 62 - bits))


def _by_channel(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    """(C, 1, 1), or a single value if all are equal."""
    return (values[:1] if (values == values[0]).all() else values).astype(dtype).reshape(-1, 1, 1)


def _window(layer: Int8Layer) -> dict[str, Any]:
    top, bottom, left, right = layer.padding
    return {"kernel_shape": layer.kernel, "strides": layer.stride, "pads": [top, left, bottom, right]}
