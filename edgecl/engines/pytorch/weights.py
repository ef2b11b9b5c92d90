"""A network's tensors, by name, in the shapes that its layer list gives."""

from math import prod, sqrt
from typing import Any

import torch
from torch import Tensor

from edgecl.models.layers import Layer

Weights = dict[str, Tensor]


def initial_weights(layers: tuple[Layer, ...], seed: int) -> Weights:
    shapes = {name: shape for layer in layers for name, shape in (layer.trained | layer.statistics).items()}
    weights = {name: torch.empty(shape, dtype=torch.float32) for name, shape in shapes.items()}
    initialise(weights, layers, seed)
    return weights


def initialise(weights: Weights, layers: tuple[Layer, ...], seed: int) -> None:
    """In place: PyTorch's default for convolutions, and Glorot uniform for dense layers."""
    generator = torch.Generator().manual_seed(seed)
    for layer in layers:
        for name, shape in (layer.trained | layer.statistics).items():
            if len(shape) > 1:
                bound = sqrt(1 / prod(shape[1:]) if layer.kind == "conv" else 6 / sum(shape))
                weights[name].uniform_(-bound, bound, generator=generator)
            else:
                weights[name].fill_(1 if name.endswith((".weight", ".variance")) else 0)


def copied(weights: Weights) -> Weights:
    return {name: tensor.clone() for name, tensor in weights.items()}


def zeros_for_trained(layers: tuple[Layer, ...], dtype: torch.dtype = torch.float32) -> Weights:
    return {
        name: torch.zeros(shape, dtype=dtype) for layer in layers for name, shape in layer.updated.items()
    }


def add_output(weights: Weights, prefix: str = "") -> None:
    """Gives the head one more class, with weights of zero."""
    for name in (f"{prefix}head.weight", f"{prefix}head.bias"):
        weights[name] = torch.cat([weights[name], torch.zeros_like(weights[name][:1])])


def as_arrays(weights: Weights) -> dict[str, Any]:
    """Views of the same memory."""
    return {name: tensor.numpy() for name, tensor in weights.items()}


def copy_arrays(arrays: dict[str, Any], into: Weights) -> None:
    for name, target in as_arrays(into).items():
        target[...] = arrays[name].reshape(target.shape)
