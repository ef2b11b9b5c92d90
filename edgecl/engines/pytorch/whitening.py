"""Training the first convolution as if its pixels were uncorrelated.

Neighbouring pixels, and a pixel's colours, are so alike that plain SGD learns little but brightness at first.
A fixed whitening layer would mend that, at the price of a convolution. Multiplying the gradient by the
inverse covariance of a patch trains the same weights, and leaves the network as it is.
"""

import numpy as np
import torch
from torch import Tensor

from edgecl.engines.pytorch.weights import Weights
from edgecl.models.layers import Layer

CORRELATION = 0.9  # of two neighbours, and of two colours; a model of photos, so no image is needed
NOISE = 0.01  # added to each variance, so that the faintest patterns are not blown up


class Whitening:
    """Making one whitens the layer's random starting weights too."""

    def __init__(self, layer: Layer, weights: Weights) -> None:
        (self.name,) = layer.trained
        places = np.arange(layer.kernel)
        along = CORRELATION ** np.abs(places[:, None] - places)
        colours = CORRELATION + (1 - CORRELATION) * np.eye(layer.input_shape[0])
        variances, patterns = np.linalg.eigh(np.kron(np.kron(along, along), colours))
        gains = 1 / (variances + NOISE)
        gains /= gains.mean()
        self.matrix = torch.from_numpy(((patterns * gains) @ patterns.T).astype(np.float32))
        start = weights[self.name].numpy().reshape(layer.shape[0], -1)
        start[...] = start @ (patterns * np.sqrt(gains)) @ patterns.T

    def of(self, gradient: Tensor) -> Tensor:
        """(out, k, k, in), as the weights are."""
        return (gradient.flatten(1) @ self.matrix).view(gradient.shape)
