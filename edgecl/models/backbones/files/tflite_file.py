"""Reading a TFLite file with LiteRT's schema, and cutting it at its features."""

from copy import copy
from importlib import import_module
from math import inf, prod
from typing import Any

import numpy as np

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import (
    Graph,
    Node,
    Quantisation,
    Tensor,
    check_sizes,
    dequantise,
    same_padding,
    weight_options,
)
from edgecl.models.backbones.files.inputs import Scaling, image_input, only_input
from edgecl.models.backbones.files.opaque import TfliteNetwork, litert, refusing, tflite_interpreter
from edgecl.recipe.fields import Shape

KINDS = {
    "ADD": "add",
    "SUB": "sub",
    "MUL": "mul",
    "DIV": "div",
    "QUANTIZE": "same",
    "DEQUANTIZE": "same",
    "RESHAPE": "reshape",
    "SQUEEZE": "reshape",
    "EXPAND_DIMS": "reshape",
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
    "HARD_SWISH": "hard_swish",
    "SOFTMAX": "softmax",
    "LOG_SOFTMAX": "softmax",
}
CLIPS = {"RELU": (0, inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
POOLS = {"AVERAGE_POOL_2D": "average_pool", "MAX_POOL_2D": "max_pool"}


class TfliteFile:
    """Runs the file once on a blank image, which gives every tensor's shape and every constant's value."""

    def __init__(self, content: bytes, wanted: Shape | None) -> None:
        if content[4:8] != b"TFL3":
            raise InputError("not a TFLite file")
        self.schema = litert("schema_py_generated")
        with refusing("it is damaged or cut short, or this LiteRT cannot read it"):
            tflite_interpreter(content)  # checks that all offsets lie within the file
            self.model = self.schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in self.model.buffers:
            if buffer.offset > 1:  # its bytes come after the tables
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self.main = self.model.subgraphs[0]
        self.names = _unique_names(self.main.tensors)
        entry = self.main.tensors[self.names.index(only_input(self._named(self.main.inputs)))]
        lengths = _listed(entry.shapeSignature) or _listed(entry.shape)
        stored = _listed(entry.shape)
        if not wanted:  # a free size may still have a usual value
            lengths = [usual if usual > 1 else length for length, usual in zip(lengths, stored, strict=True)]
        dtype = self._enum("TensorType", entry.type).lower()
        self.image = image_input(
            [length if length > 0 else None for length in lengths], dtype, wanted, "nhwc"
        )
        entry.shape, entry.shapeSignature = list(self.image.file_shape), None
        check_sizes(zip(self.names, (_listed(tensor.shape) for tensor in self.main.tensors), strict=True))
        self.graph = self._trace()

    def _enum(self, enumeration: str, value: int) -> str:
        names = {number: name for name, number in vars(getattr(self.schema, enumeration)).items()}
        return str(names.get(value, f"number {value}"))

    def _named(self, indices: Any) -> list[str]:
        return [self.names[index] if index >= 0 else "" for index in _listed(indices)]

    def _operator(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        if code.customCode:
            return str(code.customCode.decode(errors="replace"))
        return self._enum("BuiltinOperator", max(code.builtinCode, code.deprecatedBuiltinCode))

    def _trace(self) -> Graph:
        with refusing("LiteRT cannot run it"):
            interpreter = tflite_interpreter(_packed(self.model), keep_tensors=True)
            interpreter.allocate_tensors()
            interpreter.set_tensor(self.main.inputs[0], np.zeros(self.image.file_shape, self.image.dtype))
            interpreter.invoke()
        varying, operators = set(self._named(self.main.inputs)), []
        for operator in self.main.operators or []:
            if varying.intersection(self._named(operator.inputs)) and self._operator(operator) != "SHAPE":
                varying.update(self._named(operator.outputs))
                operators.append(operator)
        shapes = {each["index"]: tuple(each["shape"].tolist()) for each in interpreter.get_tensor_details()}
        self.tensors = {
            name: self._tensor(interpreter, index, shapes.get(index, ()), name not in varying)
            for index, name in enumerate(self.names)
        }
        (entry,) = self._named(self.main.inputs)
        self.tensors[entry].axes = self.image.axes
        nodes = [self._node(operator) for operator in operators]
        return Graph(nodes, self.tensors, entry, self._named(self.main.outputs), "nhwc")

    def _tensor(self, interpreter: Any, index: int, shape: tuple[int, ...], constant: bool) -> Tensor:
        stored = self.main.tensors[index]
        tensor = Tensor(shape, self._enum("TensorType", stored.type).lower(), constant=constant)
        numbers = stored.quantization
        scales = _listed(numbers.scale) if numbers and "int" in tensor.dtype else []
        zero_points = (scales and _listed(numbers.zeroPoint)) or [0]
        if not constant:
            if len(scales) == 1 and scales[0] != 0:
                tensor.quantisation = Quantisation(scales[0], zero_points[0], tensor.dtype)
        elif tensor.dtype in ("float16", "float32", "int8", "uint8", "int16", "int32", "int64"):
            try:
                tensor.value = interpreter.get_tensor(index) if stored.sparsity is None else None
            except ValueError:  # it is empty, or nothing uses it
                return tensor
            if any(scales) and tensor.value is not None:
                dequantise(tensor, tensor.value, scales, zero_points, numbers.quantizedDimension)
        return tensor

    def _node(self, operator: Any) -> Node:
        name, stored = self._operator(operator), operator.builtinOptions
        node = Node(
            KINDS.get(name, "other"), name, self._named(operator.inputs), self._named(operator.outputs)
        )
        source, second, third = [self.tensors.get(each) for each in [*node.inputs, "", ""][:3]]
        assert source is not None
        values = prod(self.tensors[node.outputs[0]].shape)
        constant = None if second is None else second.value
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D") and second:
            dense = name == "CONV_2D"
            dilation = (stored.dilationHFactor, stored.dilationWFactor)
            node.options = weight_options(second, third, (0, 1, 2, 3) if dense else (3, 1, 2, 0))
            node.kind = "conv" if node.options else "other"
            node.options |= self._window(stored, source, second.shape[1:3])
            node.options |= {
                "groups": source.shape[3] // (second.shape[3] if dense else 1),
                "dilation": dilation,
            }
            node.options["macs"] = values * prod(second.shape[1 : 4 if dense else 3])
        elif name == "FULLY_CONNECTED" and second:
            node.options = {} if stored and stored.weightsFormat else weight_options(second, third, (0, 1))
            node.kind = "dense" if node.options else "other"
            node.options["macs"] = values * second.shape[-1]
        elif name == "BATCH_MATMUL":
            node.options["macs"] = values * source.shape[-2 if stored and stored.adjX else -1]
        elif name == "TRANSPOSE_CONV" and second and third:
            node.options["macs"] = prod(third.shape) * prod(second.shape[:3])
        elif name in POOLS:
            node.kind = POOLS[name]
            node.options = self._window(stored, source, (stored.filterHeight, stored.filterWidth))
        elif name in CLIPS:
            node.kind, node.options = "clip", dict(zip(("low", "high"), CLIPS[name], strict=True))
        elif name in ("MINIMUM", "MAXIMUM") and constant is not None and constant.size == 1:
            node.kind, node.options = "clip", {"high" if name == "MINIMUM" else "low": constant.item()}
        elif name == "CAST" and self.tensors[node.outputs[0]].dtype.startswith("float"):
            node.kind = "other" if source.quantisation else "same"
        elif name in ("MEAN", "PAD", "TRANSPOSE") and constant is not None:
            node.kind = name.lower()
            listed = constant.tolist() if name == "PAD" else (constant.ravel() % len(source.shape)).tolist()
            node.options = {{"MEAN": "axes", "PAD": "amounts", "TRANSPOSE": "order"}[name]: listed}
        fused = self._enum("ActivationFunctionType", getattr(stored, "fusedActivationFunction", 0))
        if fused in CLIPS:
            node.options["low"], node.options["high"] = CLIPS[fused]
        elif fused != "NONE":
            node.kind, node.operator = "other", f"{name} with {fused}"
        return node

    def _window(self, stored: Any, source: Tensor, kernel: tuple[int, ...]) -> dict[str, Any]:
        stride = (stored.strideH, stored.strideW)
        same = stored.padding == self.schema.Padding.SAME
        padding = same_padding(source.shape[1:3], kernel, stride) if same else (0, 0, 0, 0)
        return {"kernel": kernel, "stride": stride, "padding": padding}

    def cut(self, tensor: str) -> bytes:
        """The file with `tensor` as its one output, and without what that does not need."""
        model, main = copy(self.model), copy(self.main)
        main.outputs, main.operators = [self.names.index(tensor)], []
        needed = set(main.outputs)
        for operator in reversed(self.main.operators):
            if needed.intersection(_listed(operator.outputs)):
                needed.update(
                    _listed(operator.inputs), _listed(operator.outputs), _listed(operator.intermediates)
                )
                main.operators.insert(0, operator)
        main.tensors = [copy(each) for each in main.tensors]
        for index, each in enumerate(main.tensors):
            each.name, each.quantization = None, copy(each.quantization)
            if index not in needed:
                each.buffer, each.shape, each.quantization, each.sparsity = 0, [1], None, None
            elif each.quantization:
                each.quantization.min = each.quantization.max = None
        model.subgraphs = [main, *model.subgraphs[1:]]
        used = {each.buffer for subgraph in model.subgraphs for each in subgraph.tensors or []}
        model.buffers = [it if at in used else self.schema.BufferT() for at, it in enumerate(model.buffers)]
        model.description = model.metadata = model.metadataBuffer = model.signatureDefs = None
        return _packed(model)

    def opaque(self, tensor: str, scaling: Scaling, **description: Any) -> TfliteNetwork:
        axes = "" if self.graph.is_vector(tensor) else self.graph.tensors[tensor].axes
        return TfliteNetwork(
            **description,
            content=self.cut(tensor),
            gain=scaling.gain,
            offset=scaling.offset,
            channels_first=self.image.axes == "nchw",
            pooled_axes=tuple(at for at, axis in enumerate(axes) if axis in "hw"),
        )


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(np.asarray(values).tolist())


def _unique_names(tensors: list[Any]) -> list[str]:
    """A tensor that has no name, or an earlier one's, gets its index after a `#`."""
    names: dict[str, None] = {}
    for index, tensor in enumerate(tensors):
        name = (tensor.name or b"").decode(errors="replace")
        while not name or name in names:
            name += f"#{index}"
        names[name] = None
    return list(names)


def _packed(model: Any) -> bytes:
    builder = import_module("flatbuffers").Builder(1024)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
