"""Makes an ONNX model answer from an image and its mirror image together."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgecl.export.graph import LOGITS
from edgecl.models.layers import IMAGES

BACKWARDS = {"starts": -1, "ends": np.iinfo(np.int32).min, "axes": 3, "steps": -1}  # along the width


def add_mirror(graph: onnx.GraphProto) -> None:
    """Adds a second branch with the same weights, and averages the two branches' logits.

    Stacking the two images would double the batch, which microcontroller converters need fixed.
    """
    shared = {"", *(tensor.name for tensor in graph.initializer)}
    twins = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    for twin in twins:
        twin.name = f"mirror/{twin.output[0]}"
        for names in (twin.input, twin.output):
            names[:] = [name if name in shared else f"mirror/{name}" for name in names]
    for node in graph.node:
        node.output[:] = ["unmirrored" if name == LOGITS else name for name in node.output]

    slicing = [
        numpy_helper.from_array(np.array([value], np.int64), f"mirror.{name}")
        for name, value in BACKWARDS.items()
    ]
    graph.initializer.extend([*slicing, numpy_helper.from_array(np.array(0.5, np.float32), "mirror.half")])
    graph.node.extend(
        [
            helper.make_node("Slice", [IMAGES, *(tensor.name for tensor in slicing)], [f"mirror/{IMAGES}"]),
            *twins,
            helper.make_node("Add", ["unmirrored", f"mirror/{LOGITS}"], ["mirror.sum"]),
            helper.make_node("Mul", ["mirror.sum", "mirror.half"], [LOGITS]),
        ]
    )
