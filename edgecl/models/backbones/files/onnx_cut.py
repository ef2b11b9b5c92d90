"""Cutting an ONNX model at its features, and giving it the input that every edgecl ONNX file has."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper, version_converter

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import Graph
from edgecl.models.backbones.files.inputs import ImageInput, Scaling, probe_images
from edgecl.models.backbones.files.opaque import FEATURES, IMAGES, OnnxNetwork, refusing

OPSET, IR_VERSION = 14, 7  # as in edgecl's other ONNX files; a newer file keeps its own
PREFIX = "backbone."
# Where an operator has its weights and their zero points among its inputs.
WEIGHTS_AT = {
    "DequantizeLinear": (0, 2),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
}
Message = TypeVar("Message")


def messages(root: Any, kind: type[Message]) -> Iterator[Message]:
    """Every protobuf message of a kind, at any depth: also in subgraphs, attributes and functions."""
    if isinstance(root, kind):
        yield root
    for field in root.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(root, field.name)
            single = hasattr(value, "DESCRIPTOR")
            for child in ([value] if root.HasField(field.name) else []) if single else value:
                yield from messages(child, kind)


def names_read(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and then all that its subgraphs read."""
    bodies = [body for each in node.attribute for body in (each.g, *each.graphs)]
    return [*node.input, *(name for body in bodies for inner in body.node for name in names_read(inner))]


def set_ir_version(model: onnx.ModelProto) -> None:
    """The lowest that its operators allow, since exporters' defaults outrun ONNX Runtime."""
    standard = [each for each in model.opset_import if each.domain in ("", "ai.onnx")]
    with suppress(ValueError):  # an opset that is newer than this library
        model.ir_version = max(IR_VERSION, helper.find_min_ir_version_for(standard, ignore_unknown=True))


class GraphWriter:
    """Collects nodes and constants, and names them."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._known: dict[tuple[Any, ...], str] = {}

    def node(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Adds a node, and returns its output. An input is a name, or a NumPy value for a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = output or f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = f"{self.prefix}c{len(self.constants)}"
            self.constants.append(numpy_helper.from_array(array, self._known[key]))
        return self._known[key]


def ends(shape: tuple[int, ...], features: int, batch: int | None) -> tuple[list[Any], list[Any]]:
    """The inputs and the outputs of a backbone's graph."""
    size = batch or "batch"
    return (
        [helper.make_tensor_value_info(IMAGES, TensorProto.FLOAT, [size, *shape])],
        [helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, [size, features])],
    )


def opaque_network(
    model: onnx.ModelProto, graph: Graph, image: ImageInput, tensor: str, scaling: Scaling, description: Any
) -> OnnxNetwork:
    """The most general form that gives the file's own features: a free batch, and at least opset 14."""

    def network(any_batch: bool, upgrade: bool) -> OnnxNetwork:
        writer = GraphWriter(PREFIX + "end")
        _write_input(writer, graph, image, scaling, 1 if any_batch else image.batch)
        _write_cut(writer, model, graph, tensor)
        _write_output(writer, graph, tensor, any_batch)
        inputs, outputs = ends(image.shape, description["features"], None if any_batch else 1)
        body = helper.make_graph(writer.nodes, "edgecl", inputs, outputs, writer.constants)
        domains = {""} | {node.domain for node in messages(body, onnx.NodeProto)}
        versions = {it.domain.removeprefix("ai.onnx") and it.domain: it.version for it in model.opset_import}
        opsets = [helper.make_opsetid(*pair) for pair in versions.items() if pair[0] in domains]
        cut = helper.make_model(body, opset_imports=opsets, ir_version=model.ir_version)
        if upgrade and versions[""] < OPSET:
            cut = version_converter.convert_version(cut, OPSET)
        _anonymise(cut)
        return OnnxNetwork(**description, content=cut.SerializeToString(), any_batch=any_batch)

    images = probe_images(image.shape)[:3]
    with refusing(f"it cannot be cut at {tensor!r}"):
        plain = network(any_batch=False, upgrade=False)
    expected = plain.embed(images)
    for any_batch, upgrade in list(product((True, False), repeat=2))[:-1]:
        with suppress(InputError), refusing("this form does not run"):
            general = network(any_batch, upgrade)
            results = [general.embed(images), *([general.run(images)] if any_batch else [])]
            if all(np.abs(each - expected).max() <= 1e-5 * np.abs(expected).max() for each in results):
                return general
    return plain


def _write_input(writer: GraphWriter, graph: Graph, image: ImageInput, scaling: Scaling, copies: int) -> None:
    """From `images` to the file's own input, with operators that every opset from 8 has in one form."""
    gain, offset = 255 * np.array(scaling.gain), np.array(scaling.offset)
    integers = np.issubdtype(image.dtype, np.integer)
    if quantisation := graph.tensors[graph.input].quantisation:
        gain, offset = gain / quantisation.scale, offset / quantisation.scale + quantisation.zero_point
    values = IMAGES
    if not np.allclose(gain, 1, rtol=1e-9):
        values = writer.node("Mul", values, gain.astype(np.float32).reshape(-1, 1, 1))
    if integers or offset.any():
        values = writer.node("Add", values, (offset + 0.5 * integers).astype(np.float32).reshape(-1, 1, 1))
    if integers:
        limits = np.iinfo(image.dtype)
        values = writer.node("Max", writer.node("Floor", values), np.float32(limits.min))
        values = writer.node("Min", values, np.float32(limits.max))
    if image.axes == "nhwc":
        values = writer.node("Transpose", values, perm=[0, 2, 3, 1])
    if copies > 1:
        values = writer.node("Tile", values, np.array([copies, 1, 1, 1], np.int64))
    writer.node(
        "Cast", values, output=_inner(graph.input), to=helper.np_dtype_to_tensor_dtype(np.dtype(image.dtype))
    )


def _inner(name: str) -> str:
    """Keeps the file's names apart from `images` and `features`."""
    return name and f"file/{name}"


def _write_cut(writer: GraphWriter, model: onnx.ModelProto, graph: Graph, tensor: str) -> None:
    nodes = helper.make_graph(model.graph.node, "copy", [], []).node
    constants = [*model.graph.initializer, *_make_weights_unsigned(nodes, graph)]
    needed, kept = {tensor}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(filter(None, names_read(node)))
            kept.append(node)
    part = helper.make_graph(kept[::-1], "part", [], [], [each for each in constants if each.name in needed])
    rename(part, _inner)
    writer.nodes += part.node
    writer.constants += part.initializer


def _make_weights_unsigned(nodes: Iterable[onnx.NodeProto], graph: Graph) -> list[TensorProto]:
    """Gives the nodes uint8 weights in place of int8 ones, and returns the new constants.

    On x86 processors without VNNI instructions, ONNX Runtime saturates sums of uint8 times int8. It has an
    option against that, but whoever runs an exported file would not know to set it.
    """
    added: dict[str, TensorProto] = {}
    for node in nodes:
        if node.op_type not in WEIGHTS_AT:
            continue
        at, zero_at = WEIGHTS_AT[node.op_type]
        inputs = [*node.input, *[""] * (zero_at + 1 - len(node.input))]
        weights, signed_source = graph.tensors[inputs[at]].value, graph.tensors[inputs[0]].dtype == "int8"
        if weights is None or weights.dtype != np.int8 or weights.ndim < 2 or (at and signed_source):
            continue
        scales = graph.tensors[inputs[1]].value if at == 0 else 0
        zero_points = graph.tensors[inputs[zero_at]].value if inputs[zero_at] else np.zeros_like(scales)
        if zero_points is not None:
            for place, values in ((at, weights), (zero_at, zero_points)):
                inputs[place] = f"{inputs[place] or node.output[0]} (unsigned)"
                unsigned = np.asarray(values.astype(np.int16) + 128, np.uint8)
                added[inputs[place]] = numpy_helper.from_array(unsigned, inputs[place])
            node.input[:] = inputs
    return list(added.values())


def _write_output(writer: GraphWriter, graph: Graph, tensor: str, any_batch: bool) -> None:
    found = graph.tensors[tensor]
    values = writer.node("Cast", _inner(tensor), to=TensorProto.FLOAT)
    if found.quantisation:
        values = writer.node("Sub", values, np.float32(found.quantisation.zero_point))
        values = writer.node("Mul", values, np.float32(found.quantisation.scale))
    if not graph.is_vector(tensor):
        if found.axes != "nchw":
            values = writer.node("Transpose", values, perm=[found.axes.index(axis) for axis in "nchw"])
        values = writer.node("GlobalAveragePool", values)
    shape = np.array([-1, graph.map_shape(tensor)[0]], np.int64)
    if graph.batch > 1 and not any_batch:
        writer.node("Gather", writer.node("Reshape", values, shape), np.zeros(1, np.int64), output=FEATURES)
    else:
        writer.node("Reshape", values, shape, output=FEATURES)


def rename(root: Any, new_name: Any) -> None:
    for graph in messages(root, onnx.GraphProto):
        for named in (*graph.input, *graph.output, *graph.initializer):
            named.name = new_name(named.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(new_name, node.input)), list(map(new_name, node.output))


def _anonymise(model: onnx.ModelProto) -> None:
    """Drops the exporter's names and notes, which can hold the paths of the user's machine."""
    names = {"": "", IMAGES: IMAGES, FEATURES: FEATURES}
    rename(model, lambda name: names.setdefault(name, f"{PREFIX}{len(names)}"))
    for message in list(messages(model, object)):
        if isinstance(message, onnx.NodeProto):
            message.ClearField("name")
        for field in ("doc_string", "metadata_props", "value_info", "quantization_annotation"):
            if field in message.DESCRIPTOR.fields_by_name:  # type: ignore[attr-defined]
                message.ClearField(field)  # type: ignore[attr-defined]
        if isinstance(message, onnx.AttributeProto) and message.HasField("t"):
            message.t.ClearField("name")
        if isinstance(message, onnx.GraphProto):
            message.name = "edgecl"
