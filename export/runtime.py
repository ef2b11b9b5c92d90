"""Running an ONNX file in ONNX Runtime."""

import os
from collections.abc import Iterator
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
    """Converts uint8 images (N, H, W, C) to the model's input (N, C, H, W), from 0 to 1."""
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32) / np.float32(255)


def feeds(images: NDArray[np.uint8], batch: int) -> Iterator[dict[str, NDArray[np.float32]]]:
    """A model's inputs, in batches of exactly `batch`. The last is filled up with the first images."""
    for start in range(0, len(images), batch):
        yield {IMAGES: as_input(images.take(range(start, start + batch), axis=0, mode="wrap"))}


def run_onnx(content: bytes, images: NDArray[np.uint8], batch: int) -> NDArray[np.float32]:
    """Runs an ONNX file on `images` (N, H, W, C), and returns the logits (N, classes)."""
    session = open_session(content)
    return np.concatenate([session.run(None, inputs)[0] for inputs in feeds(images, batch)])[: len(images)]
