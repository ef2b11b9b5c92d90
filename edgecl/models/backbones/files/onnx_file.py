"""Reading an ONNX file, with its external data, and tracing it in ONNX Runtime."""

from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, inliner, numpy_helper

from edgecl.errors import InputError
from edgecl.models.backbones.files.graph import LARGEST_FILE_BYTES, Graph, Tensor, check_sizes
from edgecl.models.backbones.files.inputs import Scaling, image_input, only_input
from edgecl.models.backbones.files.onnx_cut import messages, names_read, opaque_network, set_ir_version
from edgecl.models.backbones.files.onnx_nodes import NodeReader
from edgecl.models.backbones.files.opaque import OnnxNetwork, onnx_session, refusing
from edgecl.recipe.fields import Shape

DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}  # NumPy's names for the others are the same
RARE = ("int4", "int2", "float8", "float4", "bfloat16")  # ONNX Runtime cannot hand these to NumPy


class OnnxFile:
    """Runs the file once on a blank image, which gives every tensor's shape and every constant's value.

    ONNX's own shape inference knows neither ONNX Runtime's quantised operators nor computed shapes.
    """

    def __init__(self, content: bytes, folder: Path, wanted: Shape | None) -> None:
        try:
            self.model = onnx.load_model_from_string(content)
        except Exception as error:  # protobuf's errors depend on its implementation
            raise InputError("not an ONNX file, or one that is damaged or cut short") from error
        if not self.model.graph.node or not self.model.opset_import:
            raise InputError("not an ONNX file, or one that is damaged or cut short")
        _load_external_data(self.model, folder, LARGEST_FILE_BYTES - len(content))
        if self.model.functions:
            self.model = inliner.inline_local_functions(self.model)
        set_ir_version(self.model)
        self._fix_input(wanted)
        self._check_sizes()
        self.graph = self._trace(bool(wanted))

    def _fix_input(self, wanted: Shape | None) -> None:
        graph = self.model.graph
        stored = {each.name for each in graph.initializer}
        stored |= {each.values.name for each in graph.sparse_initializer}
        entries = [each for each in graph.input if each.name not in stored]  # old files list weights too
        name = only_input([each.name for each in entries])
        given = entries[0].type.tensor_type
        lengths = [each.dim_value if each.dim_value > 0 else None for each in given.shape.dim]
        dtype = TensorProto.DataType.Name(given.elem_type)
        self.free_size = None in lengths[1:]
        self.image = image_input(lengths, DTYPES.get(dtype, dtype.lower()), wanted, "nchw")
        entry = helper.make_tensor_value_info(name, given.elem_type, self.image.file_shape)
        outputs = [onnx.ValueInfoProto(name=each.name) for each in graph.output]
        del graph.input[:], graph.output[:], graph.value_info[:]  # their shapes may be for another size
        graph.input.append(entry)
        graph.output.extend(outputs)

    def _check_sizes(self) -> None:
        check_sizes((each.name, each.dims) for each in messages(self.model, TensorProto))
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            graph = onnx.shape_inference.infer_shapes(self.model).graph
            check_sizes(
                (each.name, [length.dim_value for length in each.type.tensor_type.shape.dim])
                for each in (*graph.value_info, *graph.output)
            )

    def _trace(self, size_given: bool) -> Graph:
        graph = self.model.graph
        entry, outputs = graph.input[0].name, [each.name for each in graph.output]
        names = [name for node in graph.node for name in node.output if name]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
        blank = np.zeros(self.image.file_shape, self.image.dtype)
        with refusing("ONNX Runtime cannot load it"):
            session = onnx_session(self.model.SerializeToString(), optimised=False)
        size = "x".join(map(str, self.image.shape))
        guessed = f" on images of {size}; give the input size that it was made for"
        with refusing(f"ONNX Runtime cannot run it{guessed if self.free_size and not size_given else ''}"):
            names = [it.name for it in session.get_outputs() if not any(word in it.type for word in RARE)]
            values = dict(zip(names, session.run(names, {entry: blank}), strict=True))
        values |= {each.name: numpy_helper.to_array(each) for each in graph.initializer} | {entry: blank}
        varying, nodes = {entry}, []
        for node in graph.node:
            if varying.intersection(names_read(node)) and node.op_type not in ("Shape", "Size"):
                varying.update(name for name in node.output if name)
                nodes.append(node)
        tensors = {name: _tensor(values.get(name), name not in varying) for name in _all_names(graph)}
        tensors[entry].axes = self.image.axes
        return Graph(NodeReader(graph, tensors).read(nodes), tensors, entry, outputs, "nchw")

    def opaque(self, tensor: str, scaling: Scaling, **description: Any) -> OnnxNetwork:
        return opaque_network(self.model, self.graph, self.image, tensor, scaling, description)


def _all_names(graph: onnx.GraphProto) -> set[str]:
    names = {name for node in graph.node for name in (*names_read(node), *node.output)}
    return (names | {each.name for each in (*graph.input, *graph.output)}) - {""}


def _tensor(value: Any, constant: bool) -> Tensor:
    if not isinstance(value, np.ndarray):  # a sequence or a map, or a name within a subgraph
        return Tensor((), "object", constant=constant)
    return Tensor(value.shape, value.dtype.name, constant=constant, value=value if constant else None)


def _load_external_data(model: onnx.ModelProto, folder: Path, room: int) -> None:
    """Moves weights from other files into the model. Only files within `folder` are read."""
    for tensor in messages(model, TensorProto):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        path = (folder / location).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise InputError(f"its weights are in {location!r}, which is outside its folder and is not read")
        if not path.is_file():
            raise InputError(
                f"its weights are in {location!r}, which is missing; keep the two files together"
            )
        offset, size = int(entries.get("offset", 0)), path.stat().st_size
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size or (length == 0 and prod(tensor.dims)):
            raise InputError(f"its weights are in {location!r}, which is cut short")
        if (room := room - length) < 0:
            raise InputError(
                f"a network file may have at most {LARGEST_FILE_BYTES:,} bytes, with its weights"
            )
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
