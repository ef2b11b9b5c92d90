"""Joins an isolation method's task networks into one ONNX graph, which needs no task number."""

from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from edgecl.export.graph import LOGITS
from edgecl.models.layers import IMAGES


def joined(models: list[onnx.ModelProto], outputs: list[int]) -> onnx.ModelProto:
    """Joins one model for each task. A model's logits are its task's `outputs`, and then any task logits."""
    whole, nodes, parts = onnx.ModelProto(), [], [f"{task}/{LOGITS}" for task in range(len(models))]
    whole.CopyFrom(models[0])
    del whole.graph.node[:], whole.graph.initializer[:]
    for task, model in enumerate(models):
        graph = compose.add_prefix_graph(model.graph, f"{task}/")
        nodes += [helper.make_node("Identity", [IMAGES], [f"{task}/{IMAGES}"]), *graph.node]
        whole.graph.initializer.extend(graph.initializer)

    if _width(models[0]).dim_value > outputs[0]:
        for part, own in zip(parts, outputs, strict=True):
            whole.graph.initializer.append(
                numpy_helper.from_array(np.array([own, len(parts)]), f"{part}.sizes")
            )
            nodes += [
                helper.make_node("Split", [part, f"{part}.sizes"], [f"{part}.own", f"{part}.votes"], axis=1),
                helper.make_node("ReduceMax", [f"{part}.own"], [f"{part}.best"], axes=[1]),
                helper.make_node("Sub", [f"{part}.own", f"{part}.best"], [f"{part}.behind"]),
            ]
        nodes += [
            helper.make_node("Sum", [f"{part}.votes" for part in parts], ["votes"]),
            helper.make_node("Split", ["votes"], [f"{part}.vote" for part in parts], axis=1),
            *(
                helper.make_node("Add", [f"{part}.behind", f"{part}.vote"], [f"{part}.routed"])
                for part in parts
            ),
        ]
        parts = [f"{part}.routed" for part in parts]
    whole.graph.node.extend([*nodes, helper.make_node("Concat", parts, [LOGITS], axis=1)])
    _width(whole).dim_value = sum(outputs)
    return whole


def _width(model: onnx.ModelProto) -> Any:
    return model.graph.output[0].type.tensor_type.shape.dim[1]
