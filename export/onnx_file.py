"""Exporting a learner as one ONNX file, which is run and compared with it before it is written."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgecl.data.preprocessing import make_test_png
from edgecl.engines.base import Network
from edgecl.errors import InputError, checked_integer
from edgecl.export import backbone_graph
from edgecl.export.folding import fold_norms
from edgecl.export.graph import INT8_VERSIONS, VERSIONS, build_model
from edgecl.export.head_onnx import head_model
from edgecl.export.joined import joined
from edgecl.export.mirror import add_mirror
from edgecl.export.probes import checked_difference, probe_images
from edgecl.export.runtime import run_onnx
from edgecl.learner.backbone_view import BackboneView
from edgecl.learner.learner import Learner
from edgecl.support.files import check_writable, write_files

LARGEST_BATCH = 1024


def export_onnx(
    learner: Learner, path: str | os.PathLike[str], *, batch: int | None = None, task: int | None = None
) -> None:
    """Writes what `learner.predict` computes. The batch size is free unless `batch` fixes it.

    In the task scenario it has the outputs of one `task`, or else those of all.
    """
    check_writable(Path(path))
    write_files({Path(path): checked_onnx(learner, batch, task)[0]})


def why_no_onnx(learner: Learner) -> str:
    """Why the learner can have no ONNX file; empty if it can."""
    network = learner.view.plan.backbone.network if isinstance(learner.view, BackboneView) else None
    return backbone_graph.why_no_onnx(network) if network else ""


def checked_onnx(learner: Learner, batch: int | None = None, task: int | None = None) -> tuple[bytes, float]:
    """The file's bytes, and the largest difference between its logits and the learner's."""
    if batch is not None:
        batch = checked_integer("batch", batch, 1, LARGEST_BATCH)
    images = probe_images(learner)
    task = task if task is None else learner.view.chosen_task(task)
    expected = np.concatenate(list(learner.view.logits(images, task)))
    model = float_model(learner, batch, task)
    if learner.recipe.get("mirror"):
        add_mirror(model.graph)
    content: bytes = model.SerializeToString()
    return content, checked_difference(
        "ONNX model", run_onnx(content, images, batch or len(images)), expected
    )


def short(logits: Iterable[float]) -> list[float]:
    return [float(f"{logit:.6g}") for logit in logits]


def float_model(
    learner: Learner, batch: int | None, task: int | None, for_int8: bool = False
) -> onnx.ModelProto:
    """The model of one pass through the network. `add_mirror` comes after any quantising."""
    view = learner.view
    metadata: dict[str, Any] = {"classes": view.classes_of(task)}
    if view.takes_images:
        metadata |= {
            "preprocessing": view.preprocessing,
            "test_photo": base64.b64encode(make_test_png(learner.input_shape)).decode(),
            "test_logits": short(view.test_logits(task)),
        }
    if isinstance(view, BackboneView):
        return head_model(view, metadata, batch)
    if view.recipe.scenario == "task" and task is None:
        metadata["task_starts"] = view.task_starts

    def model(network: Network, outputs: range) -> onnx.ModelProto:
        layers, arrays, versions = network.layers, network.weights, INT8_VERSIONS if for_int8 else VERSIONS
        if for_int8:
            layers, arrays = fold_norms(layers, arrays)
        return build_model(layers, arrays, outputs, metadata, batch, versions)

    first, *others = networks = view.engine.networks(task)
    if not others:
        return model(first, first.classes)
    if for_int8:
        raise InputError(
            f"method {view.recipe.method} has a network for each task, and int8 is for one: --task N"
        )
    models = [model(each, range(each.layers[-1].shape[0])) for each in networks]
    return joined(models, [len(each.classes) for each in networks])
