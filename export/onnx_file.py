"""Exporting a learner as one ONNX file, which is run and compared with it before it is written."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from edgecl.errors import whole_number
from edgecl.export.folding import fold_norms
from edgecl.export.graph import INT8_VERSIONS, VERSIONS, build_model
from edgecl.export.probes import checked_difference, probe_images
from edgecl.export.runtime import run_onnx
from edgecl.files import check_writable, write_files
from edgecl.learner import Learner
from edgecl.models.weights import as_arrays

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
        batch = whole_number("batch", batch, 1, LARGEST_BATCH)
    images = probe_images(learner)
    expected = np.concatenate(list(learner._logits(images)))[:, exported_outputs(learner, task)]
    content: bytes = float_model(learner, batch, task).SerializeToString()
    return content, checked_difference(
        "ONNX model", run_onnx(content, images, batch or len(images)), expected
    )


def float_model(
    learner: Learner, batch: int | None, task: int | None, for_int8: bool = False
) -> onnx.ModelProto:
    trainer, outputs = learner._trainer, exported_outputs(learner, task)
    layers, weights = trainer.costs.layers, as_arrays(trainer.predicting_weights)
    metadata: dict[str, Any] = {"classes": learner.classes[outputs]}
    if trainer.recipe.scenario == "task" and task is None:
        metadata["task_starts"] = trainer.task_starts
    if for_int8:
        layers, weights = fold_norms(layers, weights)
    kept = range(len(learner.classes))[outputs]
    return build_model(layers, weights, kept, metadata, batch, INT8_VERSIONS if for_int8 else VERSIONS)


def exported_outputs(learner: Learner, task: int | None) -> slice:
    return slice(None) if task is None else learner._outputs_of(task)
