"""Fits a new class's output on the features of the network that predicts.

The averaged weights lag thousands of images behind, so a class that is taught to the live ones either stays
hidden, or brings their noise with it. An output that is fitted where it answers needs neither, and the old
classes lose only the images that it claims.
"""

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.readout import OWN_EXAMPLES

Floats = NDArray[np.float32]

RATE, RATE_ROUNDS = 9, 4  # over the features' variance; it has halved after this many rounds
LEAST_BIAS_RATE = 0.07
# Where the output starts to win, above the best margin of the other classes' examples, in deviations of those
# margins. A convolutional network knows its stored examples better than it knows new images.
CLEARANCE, DENSE_CLEARANCE = 0.42, 0.25
CAUTION = 6  # more deviations, over the images taught so far
GAP_SHARE = 0.28  # of the gap between the class and the others, which lowers that threshold
LEAST_GAP_SHARE = 0.4  # a class that stands far apart keeps this much of the gap clear


def fit_round(
    features: Floats, margins: Floats, rounds: int, taught: float, clearance: float
) -> tuple[Floats, float]:
    """What to add to an output's weights (F,) and bias, in the class's round number `rounds`.

    `features` (N, F), which it overwrites, are of the class's own examples and then of the others'. `margins`
    (N,) are how far the output is above the best other one. The weights take a step of logistic regression
    on centred features. The bias is then set by the others' margins, which bounds what their classes lose.
    """
    own, other = slice(OWN_EXAMPLES), slice(OWN_EXAMPLES, None)
    gap = margins[own].mean() - margins[other].mean()
    errors = -0.5 - 0.5 * np.tanh((margins - margins[other].mean() - gap / 2) / 2)
    errors[own] += 1
    errors[own] /= len(errors[own])
    errors[other] /= len(errors[other])

    centre = (features[own].mean(axis=0) + features[other].mean(axis=0)) / 2
    features -= centre
    variance = float(np.vecdot(features, features).sum()) / len(features)
    step = np.vecdot(features.T, errors)
    step *= RATE * RATE_ROUNDS / (RATE_ROUNDS + rounds) / variance if variance > 1e-12 else 0

    moved = np.vecdot(features[other], step)
    after = margins[other] + moved - moved.mean()
    threshold = max(
        after.max() + clearance * after.std() - GAP_SHARE * gap, after.mean() + LEAST_GAP_SHARE * gap
    )
    excess = threshold + CAUTION / taught * after.std()
    return step, float(-(np.vecdot(centre, step) + moved.mean()) - max(LEAST_BIAS_RATE, 1 / rounds) * excess)
