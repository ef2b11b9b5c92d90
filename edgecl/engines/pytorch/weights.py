"""A network's tensors, by name, in the shapes that its layer list gives."""

from typing import Any

import torch
from torch import Tensor

from edgecl.models.layers import Layer
from edgecl.models.weights import initial_bound, initial_constant

Weights = dict[str, Tensor]


def initial_weights(layers: tuple[Layer, ...], seed: int) -> Weights:
    shapes = {name: shape for layer in layers for name, shape in (layer.trained | layer.statistics).items()}
    weights = {name: torch.empty(shape, dtype=torch.float32) for name, shape in shapes.items()}
    initialise(weights, layers, seed)
    return weights


def initialise(weights: Weights, layers: tuple[Layer, ...], seed: int) -> None:
    """Gives the values of `models.weights.initial_arrays`, in place, as a task has no RAM for copies."""
    generator = torch.Generator().manual_seed(seed)
    for layer in layers:
        for name, shape in (layer.trained | layer.statistics).items():
            if len(shape) > 1:
                bound = initial_bound(layer, shape)
                weights[name].uniform_(-bound, bound, generator=generator)
            else:
                weights[name].fill_(initial_constant(name))


def copied(weights: Weights) -> Weights:
    return {name: tensor.clone() for name, tensor in weights.items()}


def zeros_for_trained(layers: tuple[Layer, ...], dtype: torch.dtype = torch.float32) -> Weights:
    return {
        name: torch.zeros(shape, dtype=dtype) for layer in layers for name, shape in layer.updated.items()
    }


def add_rows(tensors: Weights, endings: tuple[str, ...]) -> None:
    """Appends a row of zeros to each tensor whose name has one of these endings."""
    for name in [name for name in tensors if name.endswith(endings)]:
        tensors[name] = torch.cat([tensors[name], torch.zeros_like(tensors[name][:1])])


def as_arrays(weights: Weights) -> dict[str, Any]:
    """The tensors as NumPy arrays, which share their memory."""
    return {name: tensor.numpy() for name, tensor in weights.items()}


def copy_arrays(arrays: dict[str, Any], into: Weights) -> None:
    for name, target in as_arrays(into).items():
        target[...] = arrays[name].reshape(target.shape)
