"""Exporting a learner as one ONNX file, which is run and compared with it before it is written."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgecl.data.preprocessing import make_test_png, preprocessing
from edgecl.engines.pytorch.weights import Weights, as_arrays
from edgecl.errors import InputError, checked_integer
from edgecl.export.folding import fold_norms
from edgecl.export.graph import INT8_VERSIONS, VERSIONS, build_model
from edgecl.export.joined import joined
from edgecl.export.probes import checked_difference, probe_images
from edgecl.export.runtime import run_onnx
from edgecl.learner.learner import Learner
from edgecl.methods.isolation.isolated import Isolated
from edgecl.models.layers import Layer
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


def checked_onnx(learner: Learner, batch: int | None = None, task: int | None = None) -> tuple[bytes, float]:
    """The file's bytes, and the largest difference between its logits and the learner's."""
    if batch is not None:
        batch = checked_integer("batch", batch, 1, LARGEST_BATCH)
    images = probe_images(learner)
    task = task if task is None else learner._chosen_task(task)
    expected = np.concatenate(list(learner._logits(images, task)))
    content: bytes = float_model(learner, batch, task).SerializeToString()
    return content, checked_difference(
        "ONNX model", run_onnx(content, images, batch or len(images)), expected
    )


def short(logits: Iterable[float]) -> list[float]:
    return [float(f"{logit:.6g}") for logit in logits]


def float_model(
    learner: Learner, batch: int | None, task: int | None, for_int8: bool = False
) -> onnx.ModelProto:
    trainer, starts = learner._trainer, learner._trainer.task_starts
    metadata: dict[str, Any] = {
        "classes": learner._classes_of(task),
        "preprocessing": preprocessing(learner.input_shape),
        "test_photo": base64.b64encode(make_test_png(learner.input_shape)).decode(),
        "test_logits": short(learner._test_logits(task)),
    }
    if trainer.recipe.scenario == "task" and task is None:
        metadata["task_starts"] = starts

    def model(layers: tuple[Layer, ...], weights: Weights, outputs: slice = slice(None)) -> onnx.ModelProto:
        arrays, versions = as_arrays(weights), INT8_VERSIONS if for_int8 else VERSIONS
        if for_int8:
            layers, arrays = fold_norms(layers, arrays)
        return build_model(layers, arrays, range(layers[-1].shape[0])[outputs], metadata, batch, versions)

    if not isinstance(trainer, Isolated):
        outputs = slice(trainer.classes) if task is None else trainer.outputs_of(task)
        return model(trainer.costs.layers, trainer.predicting_weights, outputs)
    if task is not None or len(starts) == 1:
        return model(*trainer.network(task or 0), slice(len(metadata["classes"])))
    if for_int8:
        raise InputError(
            f"method {trainer.recipe.method} has a network for each task, and int8 is for one: --task N"
        )
    tasks = range(len(starts))
    return joined(
        [model(*trainer.network(each)) for each in tasks], [len(learner._classes_of(each)) for each in tasks]
    )
