"""Running an ONNX file in ONNX Runtime."""

import os
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.models.layers import IMAGES


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads
    return import_module("onnxruntime")


def open_session(content: bytes, threads: int = 0) -> Any:
    options = runtime().SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = threads
    return runtime().InferenceSession(content, options, providers=["CPUExecutionProvider"])


def as_input(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """(N, H, W, C) -> (N, C, H, W), from 0 to 1."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def run_onnx(content: bytes, images: NDArray[np.uint8], batch: int) -> NDArray[np.float32]:
    """`images` (N, H, W, C) -> logits (N, classes), in batches of exactly `batch`."""
    session = open_session(content)
    logits: list[Any] = []
    for start in range(0, len(images), batch):
        logits += session.run(
            None, {IMAGES: as_input(images.take(range(start, start + batch), 0, mode="wrap"))}
        )
    return np.concatenate(logits)[: len(images)]
