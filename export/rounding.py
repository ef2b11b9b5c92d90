"""Rounding a convolution's weights so that the errors cancel on real inputs.

Neighbouring pixels are nearly equal, so a filter's rounding errors add up, while a whitened or pretrained
filter's own weights nearly cancel. Here each weight's error is made good by those not yet rounded, in the
least-squares sense, as in GPTQ (Frantar et al., 2022).
"""

from collections.abc import Iterable
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn.functional import unfold

from edgecl.export.runtime import open_session

LEVELS = 64  # on each side of zero, as ONNX Runtime's 7 bits have
DAMPING = 0.01  # of the mean square input, for the directions that few images leave unseen
BLOCK = 64  # columns whose errors are passed on together


def round_weights(model: onnx.ModelProto, batches: Iterable[dict[str, Any]]) -> None:
    """Rounds the convolutions' weights in place, as floats, to the levels that quantising will give them."""
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    for node, moments in zip(convolutions, _input_moments(model, convolutions, batches), strict=True):
        weights = torch.tensor(numpy_helper.to_array(tensor := tensors[node.input[1]]))
        rounded = _rounded(weights.flatten(1).double(), moments.double()).float().reshape(weights.shape)
        tensor.CopyFrom(numpy_helper.from_array(rounded.numpy(), tensor.name))


def _input_moments(
    model: onnx.ModelProto, convolutions: list[onnx.NodeProto], batches: Iterable[dict[str, Any]]
) -> list[Tensor]:
    """For each convolution, the sum of its input patches' outer products: (in x k x k, in x k x k)."""
    if not convolutions:
        return []
    tapped, names = onnx.ModelProto(), [node.input[0] for node in convolutions]
    tapped.CopyFrom(model)
    tapped.graph.output.extend(map(helper.make_empty_tensor_value_info, dict.fromkeys(names)))
    session, sums = open_session(tapped.SerializeToString()), [torch.zeros(()) for _ in convolutions]
    for inputs in batches:
        for place, (node, values) in enumerate(zip(convolutions, session.run(names, inputs), strict=True)):
            sizes = {attribute.name: attribute.ints[0] for attribute in node.attribute}
            patches = unfold(torch.tensor(values), sizes["kernel_shape"], 1, sizes["pads"], sizes["strides"])
            rows = patches.transpose(1, 2).flatten(0, 1)
            sums[place] = torch.addmm(sums[place], rows.T, rows)
    return sums


def _rounded(weights: Tensor, moments: Tensor) -> Tensor:
    """Rounds `weights` (out, patch) with error feedback.

    Each row's largest stays, since it sets the row's step.
    """
    largest, where = weights.abs().max(dim=1)
    step, kept = (largest / LEVELS).clamp(min=1e-30), weights[torch.arange(len(weights)), where]
    moments.diagonal().add_(DAMPING * moments.diagonal().mean() + 1e-12)
    # Row i of `spread` says how the later weights make up for an error in weight i.
    spread = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments)), upper=True)
    spread = spread / spread.diagonal()[:, None]
    for start in range(0, weights.shape[1], BLOCK):
        block, end = weights[:, start : start + BLOCK], start + BLOCK
        errors = torch.empty_like(block)
        for column in range(block.shape[1]):
            nearest = (block[:, column] / step).round().clamp(-LEVELS, LEVELS) * step
            errors[:, column] = block[:, column] - torch.where(where == start + column, kept, nearest)
            block[:, column:] -= errors[:, column, None] * spread[start + column, start + column : end]
        weights[:, end:] -= errors @ spread[start:end, end:]
    return weights
