"""A learner with a backbone as one ONNX model: the enlargement, the network, and the head."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edgecl.export.backbone_graph import backbone_model
from edgecl.export.graph import LOGITS, VERSIONS
from edgecl.learner.backbone_view import BackboneView
from edgecl.models.backbones.files.opaque import FEATURES, IMAGES
from edgecl.models.backbones.frozen import FrozenBackbone, enlargement
from edgecl.version import __version__

ENLARGED = "enlarge.images"


class _Steps:
    """Nodes one after another, with their constants."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.nodes, self.constants = prefix, list[onnx.NodeProto](), list[onnx.TensorProto]()

    def add(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input that is not a tensor's name is a constant. Gives the output's name."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{self.prefix}.{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def _constant(self, values: Any) -> str:
        name = f"{self.prefix}.constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, np.float32), name))
        return name


def head_model(view: BackboneView, metadata: dict[str, Any], batch: int | None) -> onnx.ModelProto:
    """`images` (N, C, H, W), or `features` (N, features) where the user runs the network -> `logits`."""
    backbone, size = view.plan.backbone, batch or "batch"
    nodes, constants, opsets, ir_version = [], [], [helper.make_opsetid("", VERSIONS[0])], VERSIONS[1]
    if backbone.network:
        network = backbone_model(backbone.network, batch)
        nodes, constants = [*network.graph.node], [*network.graph.initializer]
        opsets, ir_version = [*network.opset_import], network.ir_version
    if backbone.enlarge > 1:
        for node in nodes:
            node.input[:] = [ENLARGED if name == IMAGES else name for name in node.input]
        first = _enlarging(backbone)
        nodes, constants = first.nodes + nodes, first.constants + constants
    last = _scoring(view)
    entry = IMAGES if backbone.network else FEATURES
    graph = helper.make_graph(
        nodes + last.nodes,
        "edgecl",
        [helper.make_tensor_value_info(entry, TensorProto.FLOAT, [size, *backbone.input_shape])],
        [helper.make_tensor_value_info(LOGITS, TensorProto.FLOAT, [size, len(view.classes)])],
        constants + last.constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=ir_version,
        producer_name="edgecl",
        producer_version=__version__,
    )
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
    return model


def _enlarging(backbone: FrozenBackbone) -> _Steps:
    """The pixels of `frozen.enlarged`. ONNX's Resize would round them differently."""
    steps, factor = _Steps("enlarge"), backbone.enlarge
    rows, columns = (enlargement(length, factor) for length in backbone.input_shape[1:])
    pixels = steps.add("Round", steps.add("Mul", IMAGES, 255))
    sums = steps.add("MatMul", steps.add("MatMul", rows, pixels), columns.T)
    rounded = steps.add("Floor", steps.add("Div", steps.add("Add", sums, 2 * factor**2 + 0.5), 4 * factor**2))
    steps.add("Div", rounded, 255, output=ENLARGED)
    return steps


def _scoring(view: BackboneView) -> _Steps:
    """Scales each group of the features to length 1, and applies the head."""
    steps, vectors = _Steps("head"), FEATURES
    if groups := view.plan.backbone.groups:
        members = np.repeat(np.eye(len(groups)), groups, axis=0)  # (features, groups)
        squared = steps.add("MatMul", steps.add("Mul", FEATURES, FEATURES), members)
        lengths = steps.add("Sqrt", steps.add("Add", squared, np.finfo(np.float32).tiny))
        vectors = steps.add("Div", FEATURES, steps.add("MatMul", lengths, members.T))
    steps.add("Gemm", vectors, *view.head().linear(), output=LOGITS, transB=1)
    return steps
