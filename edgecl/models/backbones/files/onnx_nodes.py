"""Translating ONNX's operators, float and quantised, into the nodes of a Graph."""

from math import inf, prod
from typing import Any

import numpy as np
import onnx
from onnx import helper

from edgecl.models.backbones.files.graph import (
    Node,
    Quantisation,
    Tensor,
    dequantise,
    same_padding,
    weight_options,
)
from edgecl.models.backbones.files.onnx_cut import names_read

KINDS = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Div": "div",
    "Identity": "same",
    "Dropout": "same",
    "QuantizeLinear": "same",
    "DequantizeLinear": "same",
    "DynamicQuantizeLinear": "same",
    "Reshape": "reshape",
    "Flatten": "reshape",
    "Squeeze": "reshape",
    "Unsqueeze": "reshape",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "HardSwish": "hard_swish",
    "Softmax": "softmax",
    "LogSoftmax": "softmax",
}
# The operators on integers: the float one that each stands for, the places among its inputs of each
# operand with its scale and zero point, and the place of the output's scale, which its zero point follows.
ONE, TWO = ((0, 1, 2),), ((0, 1, 2), (3, 4, 5))
ON_INTEGERS: dict[str, tuple[str, tuple[tuple[int, int, int], ...], int]] = {
    "QLinearConv": ("Conv", TWO, 6),
    "QLinearMatMul": ("MatMul", TWO, 6),
    "QGemm": ("Gemm", TWO, 7),
    "QLinearAdd": ("Add", TWO, 6),
    "QLinearMul": ("Mul", TWO, 6),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", ONE, 3),
    "QLinearAveragePool": ("AveragePool", ONE, 3),
    "QLinearSigmoid": ("Sigmoid", ONE, 3),
    "QLinearSoftmax": ("Softmax", ONE, 3),
    "QLinearLeakyRelu": ("LeakyRelu", ONE, 3),
    "QLinearConcat": ("Concat", (), 0),
    "ConvInteger": ("Conv", ((0, -1, 2), (1, -1, 3)), -1),
    "MatMulInteger": ("MatMul", ((0, -1, 2), (1, -1, 3)), -1),
}
BIASES = {"QLinearConv": 8, "QGemm": 6}
KEEP_INTEGERS = ("reshape", "transpose", "max_pool", "pad", "same")


class NodeReader:
    def __init__(self, graph: onnx.GraphProto, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        for node in graph.node:
            if node.op_type == "DequantizeLinear" and tensors[node.input[0]].constant:
                integers, scale, zero_point = (self._value(node, at) for at in range(3))
                if integers is not None and scale is not None and scale.ndim <= 1:
                    zero_point = 0 if zero_point is None else zero_point
                    axis = _attributes(node).get("axis", 1)
                    dequantise(tensors[node.output[0]], integers, scale, zero_point, axis)

    def read(self, stored: list[onnx.NodeProto]) -> list[Node]:
        nodes = []
        for each in stored:
            if not self._skip_dynamic_scale(each):
                nodes.append(self._node(each))
                self._note_quantisation(each, nodes[-1])
        return nodes

    def _value(self, node: onnx.NodeProto, at: int) -> Any:
        """The value of one of the node's inputs; None if it is left out, or is not a constant."""
        return self.tensors[node.input[at]].value if 0 <= at < len(node.input) and node.input[at] else None

    def _skip_dynamic_scale(self, node: onnx.NodeProto) -> bool:
        """Reads a dynamically quantised tensor as the real one, by taking its scale for 1."""
        if node.op_type == "DynamicQuantizeLinear":
            for name, value in zip(node.output[1:], (1.0, 0.0), strict=True):
                self.tensors[name].constant, self.tensors[name].value = True, np.array(value)
        elif node.op_type == "Mul" and all(self._value(node, at) is not None for at in (0, 1)):
            product = self.tensors[node.output[0]]
            product.constant, product.value = True, self._value(node, 0) * self._value(node, 1)
            return True
        return False

    def _note_quantisation(self, stored: onnx.NodeProto, node: Node) -> None:
        def note(name: str, scale_at: int) -> None:
            tensor, scale, zero_point = (
                self.tensors[name],
                *(self._value(stored, scale_at + n) for n in (0, 1)),
            )
            if scale is not None and scale.size == 1 and "int" in tensor.dtype:
                zero = 0 if zero_point is None else int(zero_point.item())
                tensor.quantisation = Quantisation(float(scale.item()), zero, tensor.dtype)

        source, output = (self.tensors[names[0]] for names in (node.inputs, node.outputs))
        if stored.op_type in ON_INTEGERS:
            _, operands, output_at = ON_INTEGERS[stored.op_type]
            if output_at >= 0:
                note(stored.output[0], output_at)
                for at, scale_at, _ in operands:
                    if not self.tensors[stored.input[at]].constant:
                        note(stored.input[at], scale_at)
        elif stored.op_type in ("QuantizeLinear", "DequantizeLinear"):
            note(stored.output[0] if stored.op_type == "QuantizeLinear" else stored.input[0], 1)
        elif node.kind in KEEP_INTEGERS and source.dtype == output.dtype:
            output.quantisation = source.quantisation

    def _operands(self, node: onnx.NodeProto) -> list[str]:
        """An integer operator's inputs as the float one would have them, with its constants dequantised."""
        operator, operands, _ = ON_INTEGERS[node.op_type]
        names, units = [], np.ones(())
        for at, scale_at, zero_at in operands:
            scale, zero_point = self._value(node, scale_at), self._value(node, zero_at)
            scale, zero_point = 1.0 if scale is None else scale, 0 if zero_point is None else zero_point
            by_rows = operator == "Conv" or _attributes(node).get("transB", 0)
            names.append(self._real(node, at, scale, zero_point, 0 if by_rows else -1))
            units = units * np.asarray(scale, np.float64)
        if self._value(node, bias_at := BIASES.get(node.op_type, -1)) is not None:
            names.append(self._real(node, bias_at, units, 0, -1))
        return names or list(node.input)

    def _real(self, node: onnx.NodeProto, at: int, scale: Any, zero_point: Any, axis: int) -> str:
        if (integers := self._value(node, at)) is None:
            return str(node.input[at])
        name = f"{node.output[0]} (input {at})"
        self.tensors[name] = Tensor(integers.shape, "float64", constant=True)
        dequantise(self.tensors[name], integers, scale, zero_point, axis)
        return name

    def _node(self, stored: onnx.NodeProto) -> Node:
        operator, inputs, attributes = stored.op_type, names_read(stored), _attributes(stored)
        if operator in ON_INTEGERS:
            operator, inputs = ON_INTEGERS[operator][0], self._operands(stored)
        node = Node(KINDS.get(operator, "other"), stored.op_type, inputs, [it for it in stored.output if it])
        if stored.op_type == "DynamicQuantizeLinear":
            node.outputs = node.outputs[:1]
        if operator in ("Conv", "Gemm", "MatMul", "ConvTranspose"):
            self._read_weighted(node, operator, attributes)
        elif not attributes.get("channels_last"):
            self._read_other(node, operator, attributes)
        return node

    def _read_weighted(self, node: Node, operator: str, attributes: dict[str, Any]) -> None:
        source, weights = (self.tensors[name] for name in node.inputs[:2])
        bias = self.tensors.get(node.inputs[2]) if len(node.inputs) > 2 else None
        output = self.tensors[node.outputs[0]]
        if operator == "ConvTranspose":
            macs = prod(source.shape) * prod(weights.shape[1:])
        elif operator == "Conv":
            macs = prod(output.shape) * prod(weights.shape[1:])
            if options := weight_options(weights, bias, (0, 2, 3, 1)):
                node.kind, node.options = (
                    "conv",
                    options | _window(attributes, source, output, weights.shape[2:]),
                )
                node.options["groups"] = attributes.get("group", 1)
        else:
            macs = prod(output.shape) * source.shape[0 if attributes.get("transA") else -1]
            plain = attributes.get("alpha", 1) == attributes.get("beta", 1) == 1 and not attributes.get(
                "transA"
            )
            options = weight_options(weights, bias, (0, 1) if attributes.get("transB") else (1, 0))
            if options and plain:
                node.kind, node.options = "dense", options
        node.options["macs"] = macs

    def _read_other(self, node: Node, operator: str, attributes: dict[str, Any]) -> None:
        def argument(name: str, at: int, default: Any) -> Any:
            """Older opsets have as attributes what newer ones have as inputs."""
            given = at < len(node.inputs) and node.inputs[at]
            value = self.tensors[node.inputs[at]].value if given else attributes.get(name, default)
            return default if value is None else value

        source, output = self.tensors[node.inputs[0]], self.tensors[node.outputs[0]]
        rank = len(source.shape)
        if any(name and self.tensors[name].value is None for name in node.inputs[1:]):
            return  # what follows takes one tensor, and constants
        match operator:
            case "Relu" | "Clip" if source.dtype.startswith("float"):
                low, high = (
                    (0, inf) if operator == "Relu" else (argument("min", 1, -inf), argument("max", 2, inf))
                )
                node.kind, node.options = (
                    "clip",
                    {"low": np.asarray(low).item(), "high": np.asarray(high).item()},
                )
            case "HardSigmoid":
                node.kind = "hard_sigmoid"
                node.options = {"slope": attributes.get("alpha", 0.2), "offset": attributes.get("beta", 0.5)}
            case "LeakyRelu":
                node.kind, node.options = "leaky_relu", {"slope": attributes.get("alpha", 0.01)}
            case "BatchNormalization" if rank > 1 and not attributes.get("training_mode"):
                scale, bias, mean, variance = (np.float64(argument("", at, 0)) for at in range(1, 5))
                gain = scale / np.sqrt(variance + attributes.get("epsilon", 1e-5))
                shape = (-1, *[1] * (rank - 2))
                node.kind = "norm"
                node.options = {
                    "gain": np.reshape(gain, shape),
                    "offset": np.reshape(bias - mean * gain, shape),
                }
            case "GlobalAveragePool" | "ReduceMean" if rank:
                axes = range(2, rank) if operator != "ReduceMean" else argument("axes", 1, range(rank))
                node.kind, node.options = "mean", {"axes": [int(axis) % rank for axis in axes]}
            case "GlobalMaxPool" if rank == 4:
                node.kind, node.options = "max_pool", _window({}, source, output, source.shape[2:])
            case "MaxPool" | "AveragePool" if rank == 4:
                node.kind = "max_pool" if operator == "MaxPool" else "average_pool"
                node.options = _window(attributes, source, output, attributes["kernel_shape"])
                if attributes.get("count_include_pad"):  # which leaves out the last window's overhang
                    within = _window(
                        attributes | {"ceil_mode": 0}, source, output, attributes["kernel_shape"]
                    )
                    node.options["counted_padding"] = within["padding"]
            case "Pad" if attributes.get("mode", b"constant") == b"constant" and len(node.inputs) <= 3:
                zero = source.quantisation.zero_point if source.quantisation else 0
                if np.all(argument("value", 2, 0) == zero):
                    amounts = np.reshape(argument("pads", 1, [0] * 2 * rank), (2, rank)).T.tolist()
                    node.kind, node.options = "pad", {"amounts": amounts}
            case "Transpose":
                node.kind, node.options = "transpose", {"order": attributes.get("perm", range(rank)[::-1])}
            case "Cast" if output.dtype.startswith("float") and not source.quantisation:
                node.kind = "same"


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _window(attributes: dict[str, Any], source: Tensor, output: Tensor, kernel: Any) -> dict[str, Any]:
    stride, automatic = attributes.get("strides", (1, 1)), attributes.get("auto_pad", b"NOTSET")
    padding = list(attributes.get("pads", (0, 0, 0, 0)))
    if automatic.startswith(b"SAME"):
        padding = list(same_padding(source.shape[2:], kernel, stride, automatic == b"SAME_LOWER"))
    for axis in (0, 1) if attributes.get("ceil_mode") else ():  # the last window may overhang
        covered = (output.shape[2 + axis] - 1) * stride[axis] + kernel[axis]
        padding[2 + axis] = max(padding[2 + axis], covered - source.shape[2 + axis] - padding[axis])
    return {
        "kernel": tuple(kernel),
        "stride": tuple(stride),
        "padding": tuple(padding),
        "dilation": tuple(attributes.get("dilations", (1, 1))),
    }
