"""Training the first convolution as if its pixels were uncorrelated.

Neighbouring pixels, and a pixel's colours, are so alike that plain SGD learns little but brightness at first.
A fixed whitening layer would mend that, at the price of a convolution. Multiplying the gradient by the
inverse covariance of a patch trains the same weights, and leaves the network as it is.
"""

import numpy as np
from numpy.typing import NDArray

from edgecl.models.layers import Layer

CORRELATION = 0.9  # of two neighbours, and of two colours; a model of photos, so no image is needed
NOISE = 0.01  # added to each variance, so that the faintest patterns are not blown up


def whitening_matrix(layer: Layer) -> NDArray[np.float32]:
    """The inverse covariance of a patch, (values, values), which the layer's gradient is multiplied by."""
    patterns, gains = _patterns(layer)
    return ((patterns * gains) @ patterns.T).astype(np.float32)


def whiten_initial_weights(layer: Layer, weights: NDArray[np.float32]) -> None:
    """Whitens the layer's random initial weights (out, k, k, in), in place."""
    (patterns, gains), rows = _patterns(layer), weights.reshape(layer.shape[0], -1)
    rows[...] = rows @ (patterns * np.sqrt(gains)) @ patterns.T


def _patterns(layer: Layer) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The eigenvectors of a patch's covariance, as columns, and the gain that evens out each."""
    places = np.arange(layer.kernel)
    along = CORRELATION ** np.abs(places[:, None] - places)
    colours = CORRELATION + (1 - CORRELATION) * np.eye(layer.input_shape[0])
    variances, patterns = np.linalg.eigh(np.kron(np.kron(along, along), colours))
    gains = 1 / (variances + NOISE)
    return patterns, gains / gains.mean()
