"""A network's initial weights as NumPy arrays, which are the same under every engine."""

from math import prod, sqrt

import numpy as np
from numpy.typing import NDArray

from edgecl.models.layers import Layer, Layers

Arrays = dict[str, NDArray[np.float32]]

HEAD = ("head.weight", "head.bias")  # the last layer's tensors, which have a row for each output
FRACTION_BITS = 24  # of a float32


def initial_bound(layer: Layer, shape: tuple[int, ...]) -> float:
    """The bound of a matrix's uniform values: PyTorch's default for a convolution, or else Glorot's."""
    return sqrt(1 / prod(shape[1:]) if layer.kind == "conv" else 6 / sum(shape))


def initial_constant(name: str) -> int:
    """The value that a vector starts from: 1 for a scale or a variance, and 0 for a bias or a mean."""
    return int(name.endswith((".weight", ".variance")))


def initial_arrays(layers: Layers, seed: int) -> Arrays:
    """Every tensor's initial values, bit for bit as PyTorch's Mersenne Twister draws them."""
    random, arrays = np.random.RandomState(seed), {}
    for layer in layers:
        for name, shape in (layer.trained | layer.statistics).items():
            if len(shape) > 1:
                words, bound = (
                    random.randint(2**32, size=shape, dtype=np.uint32),
                    float(np.float32(initial_bound(layer, shape))),
                )
                fractions = words % 2**FRACTION_BITS / 2**FRACTION_BITS
                arrays[name] = (fractions * 2 * bound - bound).astype(np.float32)
            else:
                arrays[name] = np.full(shape, initial_constant(name), np.float32)
    return arrays
