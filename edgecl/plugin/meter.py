"""Measures RAM and MACs by watching PyTorch, NumPy and Pillow. It knows nothing of edgecl's cost model."""

import gc
import tracemalloc
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from math import ceil, prod
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

ARRAYS = np.lib.tracemalloc_domain

# An operation that is not counted, element-wise or listed here is refused, so that no MAC goes unseen.
FREE_OPERATIONS = """
    abs_ add add_ alias all amax amin any arange argmax argmin avg_pool2d avg_pool2d_backward bernoulli_
    bitwise_and bitwise_or cat clone copy_ count_nonzero cumsum detach diagonal div empty empty_like
    empty_strided eq expand eye fill_ flip _foreach_lerp_ full full_like gather ge gt index index_add
    index_add_ index_copy_ index_fill_ index_put index_put_ index_select kthvalue le lift_fresh
    linalg_vector_norm _local_scalar_dense log_sigmoid_forward _log_softmax logsumexp lt masked_fill_
    masked_select max max_pool2d_with_indices max_pool2d_with_indices_backward mean min mul mul_
    native_batch_norm native_batch_norm_backward neg new_empty new_full new_ones new_zeros nonzero normal_
    ones ones_like permute rand randn random_ randperm relu repeat rsub scalar_tensor scatter scatter_
    scatter_add_ select slice _softmax sort split split_with_sizes sqrt squeeze stack std sub sum t
    threshold_backward _to_copy topk transpose unbind uniform_ _unsafe_view unsqueeze var view where zero_
    zeros zeros_like
""".split()  # noqa: SIM905


def operation_macs(operation: Any, arguments: Any, result: Any) -> Any:
    """The MACs of one of PyTorch's operations."""
    name = operation.overloadpacket.__name__
    if name == "convolution":
        return result.numel() * arguments[1][0].numel()
    if name == "convolution_backward":
        return arguments[0].numel() * arguments[2][0].numel() * sum(arguments[-1][:2])
    if name in ("mm", "addmm", "addmm_", "bmm"):
        return result.numel() * arguments[-1].shape[-2]
    if name in ("dot", "mv", "addmv", "addmv_"):
        return arguments[-2].numel()
    if name == "upsample_bilinear2d":
        return 4 * result.numel()
    if name == "linalg_cholesky_ex":
        return sum(row * (row + 1) // 2 for row in range(len(arguments[0])))
    if name == "cholesky_solve":  # two triangular solves for each column
        return result.numel() * len(result)
    if name not in FREE_OPERATIONS and torch.Tag.pointwise not in operation.tags:
        raise AssertionError(f"the meter does not know what {name} costs; write it with @, dot or sums")
    return 0


def product_macs(first: Any, second: Any) -> Any:
    stacked = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return prod(stacked) * prod(first.shape[-2:]) * second.shape[-1]


def jpeg_macs(mode: str, size: tuple[int, int]) -> int:
    """The MACs of coding one image: sixteen 8-point transforms a block, and a colour matrix a pixel."""
    if mode == "L":
        return ceil(size[0] / 8) * ceil(size[1] / 8) * 16 * 64
    return ceil(size[0] / 16) * ceil(size[1] / 16) * 6 * 16 * 64 + size[0] * size[1] * 9


class Meter(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A context that counts `macs`, and `peak_bytes`: the most that tensors and arrays made in it held.

    Tensors are followed by weak references to their storages. Arrays are read from tracemalloc whenever the
    tensors change; what came and went in between is taken from tracemalloc's peak, Python objects and all.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.macs = self.peak_bytes = self.tensor_bytes = 0
        self.storages: dict[int, Any] = {}
        self.array_bytes = self.traced_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # nothing is compiled here, and PyTorch's guard against that is slow

    def __enter__(self) -> "Meter":
        self.patches = ExitStack()
        self._count(np, "vecdot", lambda a, b: np.broadcast(a, b).size)
        self._count(np, "matmul", product_macs)
        self._count(Image.Image, "save", lambda image, *_: jpeg_macs(image.mode, image.size))
        self._count(
            Image.Image,
            "frombytes",
            lambda image, _, coder, *__: jpeg_macs(image.mode, image.size) * (coder == "jpeg"),
        )
        if gc.isenabled():  # what a collection frees would look like an array that came and went
            gc.disable()
            self.patches.callback(gc.enable)
        tracemalloc.start()
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        self._look()
        tracemalloc.stop()
        self.patches.close()
        self.storages.clear()

    def _count(self, owner: object, name: str, macs: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def counted(*arguments: Any, **keywords: Any) -> Any:
            self.macs += macs(*arguments)
            return original(*arguments, **keywords)

        self.patches.enter_context(patch.object(owner, name, counted))

    def start_peak(self) -> None:
        """Forgets the peak so far; what is live stays counted."""
        tracemalloc.reset_peak()
        self.peak_bytes = self.array_bytes = self.traced_bytes = 0

    def _look(self) -> None:
        now, peak = tracemalloc.get_traced_memory()
        # A snapshot is slow, so one is taken only where a new peak is near.
        if self.tensor_bytes + self.array_bytes + peak - self.traced_bytes > self.peak_bytes - 2000:
            # Each is (domain, size, ...). The public form is ten times slower.
            traces = tracemalloc._get_traces()  # type: ignore[attr-defined]
            self.array_bytes = sum([trace[1] for trace in traces if trace[0] == ARRAYS])
            self.traced_bytes = now
            self.peak_bytes = max(self.peak_bytes, self.tensor_bytes + self.array_bytes + peak - now)
            del traces
        tracemalloc.reset_peak()

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        self._look()
        result = operation(*arguments, **(keywords or {}))
        self.macs += operation_macs(operation, arguments, result)
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, torch.Tensor):
                self._follow(tensor.untyped_storage())
        tracemalloc.reset_peak()  # the meter's own bookkeeping is not to be measured
        return result

    def _follow(self, storage: Any) -> None:
        key, size = id(storage), storage.nbytes()
        if key not in self.storages and storage.resizable():  # one that is not belongs to a NumPy array
            self.tensor_bytes += size
            self.storages[key] = weakref.ref(storage, lambda _: self._freed(key, size))

    def _freed(self, key: int, size: int) -> None:
        self._look()
        self.tensor_bytes -= size
        del self.storages[key]
