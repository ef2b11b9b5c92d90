"""Sliding windows over batches of images (N, H, W, C), for the float and the int8 layers alike."""

from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


class Windowed(Protocol):
    @property
    def kernel(self) -> tuple[int, int]: ...
    @property
    def stride(self) -> tuple[int, int]: ...
    @property
    def padding(self) -> tuple[int, int, int, int]: ...


def windows(values: NDArray[Any], layer: Windowed, fill: float = 0) -> NDArray[Any]:
    """A view (N, rows, columns, KH, KW, C) of each output's window, with `fill` in the padding."""
    top, bottom, left, right = layer.padding
    if any(layer.padding):
        count, height, width, channels = values.shape
        wider = np.full((count, top + height + bottom, left + width + right, channels), fill, values.dtype)
        wider[:, top : top + height, left : left + width] = values
        values = wider
    view = sliding_window_view(values, layer.kernel, axis=(1, 2))
    return np.moveaxis(view[:, :: layer.stride[0], :: layer.stride[1]], 3, 5)


def convolve(values: NDArray[Any], layer: Windowed, weights: NDArray[Any]) -> NDArray[Any]:
    """A convolution without bias. `weights` is (C, KH, KW, channels in), or (KH, KW, C) if depthwise."""
    view = windows(values, layer)
    if weights.ndim == 3:
        return np.asarray(np.einsum("nyxijc,ijc->nyxc", view, weights))
    matrix = weights.reshape(len(weights), -1)
    return np.asarray(view.reshape(-1, matrix.shape[1]) @ matrix.T).reshape(*view.shape[:3], -1)


def window_sums(values: NDArray[Any], layer: Windowed) -> tuple[NDArray[Any], NDArray[Any]]:
    """The sum of each window, and the number of its places that are not padding."""
    ones = np.ones_like(values[:1, :, :, :1])
    return windows(values, layer).sum(axis=(3, 4)), windows(ones, layer).sum(axis=(3, 4))
