"""Measures RAM and MACs by watching PyTorch, NumPy and Pillow. It knows nothing of edgecl's cost model."""

import tracemalloc
import weakref
from contextlib import ExitStack
from math import ceil, prod
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode

ARRAYS = np.lib.tracemalloc_domain

# An operation that is neither counted nor listed here fails the test, so that no MAC goes unseen.
FREE_OPERATIONS = """
    abs_ abs add_ add addcdiv_ addcmul_ addcmul alias amax amin any arange argmax avg_pool2d
    avg_pool2d_backward bitwise_and bitwise_and_ bitwise_not bitwise_or cat clamp_ clamp clone copy_ cumsum
    detach diagonal div_ div empty empty_like empty_strided eq expand fill_ flip _foreach_lerp_ full
    full_like gather ge gt index index_add_ index_put_ index_select kthvalue le lerp_ lift_fresh
    linalg_vector_norm _local_scalar_dense log_ log_sigmoid_forward _log_softmax logit_ lt masked_fill_ max
    max_pool2d_with_indices max_pool2d_with_indices_backward mean mul_ mul nan_to_num native_batch_norm
    native_batch_norm_backward neg_ neg new_empty new_full new_zeros normal_ ones permute pow_ random_
    reciprocal_ reciprocal relu_ relu round_ rsqrt rsqrt_ rsub scalar_tensor scatter_ select sigmoid_
    sigmoid slice _softmax sort split split_with_sizes sqrt_ sqrt stack sub sub_ sum t threshold_backward
    _to_copy transpose uniform_ _unsafe_view unsqueeze view where zeros zeros_like
""".split()  # noqa: SIM905


def operation_macs(name, arguments, result):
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
    assert name in FREE_OPERATIONS, f"the meter does not know what {name} costs"
    return 0


def product_macs(first, second):
    stacked = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    return prod(stacked) * prod(first.shape[-2:]) * second.shape[-1]


def jpeg_macs(mode, size):
    """Sixteen 8-point transforms a block, and a colour matrix a pixel."""
    if mode == "L":
        return ceil(size[0] / 8) * ceil(size[1] / 8) * 16 * 64
    return ceil(size[0] / 16) * ceil(size[1] / 16) * 6 * 16 * 64 + size[0] * size[1] * 9


class Meter(TorchDispatchMode):
    """`peak_bytes` is the most that tensors and arrays made inside it held at once.

    Tensors are followed by weak references to their storages. Arrays are read from tracemalloc whenever the
    tensors change; what came and went in between is taken from tracemalloc's peak, Python objects and all.
    """

    def __init__(self):
        super().__init__()
        self.macs = self.peak_bytes = self.tensor_bytes = 0
        self.storages = {}
        self.array_bytes = self.traced_bytes = 0

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # nothing is compiled here, and PyTorch's guard against that is slow

    def __enter__(self):
        self.patches = ExitStack()
        self._count(np, "vecdot", lambda a, b: np.broadcast(a, b).size)
        self._count(np, "matmul", product_macs)
        self._count(Image.Image, "save", lambda image, *_: jpeg_macs(image.mode, image.size))
        self._count(
            Image.Image,
            "frombytes",
            lambda image, _, coder, *__: jpeg_macs(image.mode, image.size) * (coder == "jpeg"),
        )
        tracemalloc.start()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._look()
        tracemalloc.stop()
        self.patches.close()
        self.storages.clear()

    def _count(self, owner, name, macs):
        original = getattr(owner, name)

        def counted(*arguments, **keywords):
            self.macs += macs(*arguments)
            return original(*arguments, **keywords)

        self.patches.enter_context(patch.object(owner, name, counted))

    def start_peak(self):
        """Forgets the peak so far; what is live stays counted."""
        tracemalloc.reset_peak()
        self.peak_bytes = self.array_bytes = self.traced_bytes = 0

    def _look(self):
        now, peak = tracemalloc.get_traced_memory()
        # A snapshot is slow, so one is taken only where a new peak is near.
        if self.tensor_bytes + self.array_bytes + peak - self.traced_bytes > self.peak_bytes - 2000:
            traces = tracemalloc._get_traces()  # (domain, size, ...); the public form is ten times slower
            self.array_bytes = sum([trace[1] for trace in traces if trace[0] == ARRAYS])
            self.traced_bytes = now
            self.peak_bytes = max(self.peak_bytes, self.tensor_bytes + self.array_bytes + peak - now)
            del traces
        tracemalloc.reset_peak()

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self._look()
        result = operation(*arguments, **(keywords or {}))
        self.macs += operation_macs(operation.overloadpacket.__name__, arguments, result)
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, torch.Tensor):
                self._follow(tensor.untyped_storage())
        tracemalloc.reset_peak()  # the meter's own bookkeeping is not to be measured
        return result

    def _follow(self, storage):
        key, size = id(storage), storage.nbytes()
        if key not in self.storages and storage.resizable():  # one that is not belongs to a NumPy array
            self.tensor_bytes += size
            self.storages[key] = weakref.ref(storage, lambda _: self._freed(key, size))

    def _freed(self, key, size):
        self._look()
        self.tensor_bytes -= size
        del self.storages[key]
