"""The head: each class' mean, and a metric that says how far a vector is from it.

It is linear discriminant analysis (LDA). The class means always follow the log. The metric is what takes many
MACs to solve, so it may be that of an earlier log. export/c/backbone/head_scores.c is the twin of this
file, and gives the same bits: float32 sums run from first to last in both.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecl.buffer.embeddings import FRACTION_BITS, Floats, Integers, Records, expand, ordered_sum

f32 = np.float32

LARGEST_VALUE = 2.0**24  # in the metric's units; it keeps the logits of any finite vector finite
TERMS_AT_ONCE = 2**20
# The mean of n photos lies off the true one, by a squared distance of about spread / n. Unless that is taken
# off, a small class loses to large ones. Real photos need more than 1 / n, and a single one less.
SMALL_CLASS_BONUS, SMALL_CLASS_OFFSET = f32(1.55), f32(0.7)


@dataclass(frozen=True)
class Metric:
    """The squared length of x is |x|^2 - sum(strengths * (directions @ x)^2): the Mahalanobis distance.

    Lengths are in units of 2 ** (exponent - FRACTION_BITS).
    """

    exponent: int
    centre: NDArray[np.int16]  # (features,): the mean of all photos
    directions: NDArray[np.int8]  # (rank, features)
    strengths: Floats  # (rank,)
    gain: np.float32  # from half a squared length to a logit
    spread: np.float32  # the mean squared length from a photo to its class' mean
    threshold: np.float32  # the squared Euclidean distance beyond which a vector is unknown


def rounded_mean(values: NDArray[np.int16]) -> Integers:
    """The mean of (N, features), to the nearest integer."""
    mean: Integers = (values.sum(axis=0, dtype=np.int64) + len(values) // 2) // len(values)
    return mean


def class_mean(values: NDArray[np.int16], centre: NDArray[np.int16]) -> Integers:
    """The mean of one class' (N, features) less the centre, rounded to 8 bits times a power of two."""
    offsets = rounded_mean(values) - centre
    shift = next(shift for shift in range(16) if np.abs(offsets).max() <= 127 << shift)
    return (offsets + (1 << shift >> 1)) >> shift << shift


class Head:
    """Scores vectors against the classes of a log."""

    def __init__(self, metric: Metric, records: Records) -> None:
        self.metric, self._sizes = metric, np.bincount(records["output"]).astype(f32)
        values, outputs = expand(records, metric.exponent), records["output"]
        means = np.stack(
            [class_mean(values[outputs == output], metric.centre) for output in range(len(self._sizes))]
        )
        overlaps = (means.astype(np.float64) @ metric.directions.T.astype(np.float64)).astype(f32)
        terms = np.column_stack(
            [(means**2).sum(axis=1).astype(f32), -(overlaps * overlaps * metric.strengths)]
        )
        bonus = metric.spread * SMALL_CLASS_BONUS / (self._sizes + SMALL_CLASS_OFFSET)
        self._means, self._biases = means.astype(f32), f32(0.5) * (ordered_sum(terms, 1) - bonus)

    def logits(self, vectors: Floats) -> Floats:
        """(N, features) -> (N, classes)."""
        metric, directions, scores = self.metric, self.metric.directions.astype(f32), []
        for centred in self._centred(vectors):
            whitened = centred
            if len(directions):
                amounts = ordered_sum(centred[:, None] * directions, 2) * metric.strengths
                for amount, direction in zip(amounts.T, directions, strict=True):
                    whitened = whitened - amount[:, None] * direction
            scores.append(metric.gain * (ordered_sum(whitened[:, None] * self._means, 2) - self._biases))
        return np.concatenate(scores)

    def known(self, vectors: Floats) -> NDArray[np.bool_]:
        """Whether each vector is as near to a class' mean as most stored photos are to theirs."""
        known = []
        for centred in self._centred(vectors):
            apart = centred[:, None] - self._means
            distances = ordered_sum(apart * apart, 2) * self._sizes / (self._sizes + f32(1))
            known.append((distances <= self.metric.threshold).any(axis=1))
        return np.concatenate(known)

    def linear(self) -> tuple[Floats, Floats]:
        """Weights (classes, features) and a bias (classes,) that give the same logits, to rounding."""
        metric, means = self.metric, self._means.astype(np.float64)
        weights = means - (means @ metric.directions.T * metric.strengths) @ metric.directions
        bias = -float(metric.gain) * (weights @ metric.centre + self._biases)
        weights *= float(metric.gain) * 2.0 ** (FRACTION_BITS - metric.exponent)
        return weights.astype(f32), bias.astype(f32)

    def _centred(self, vectors: Floats) -> Iterator[Floats]:
        """The vectors in the metric's units, a few at a time. No vectors give one empty piece."""
        with np.errstate(over="ignore"):
            scaled = vectors * f32(2.0 ** (FRACTION_BITS - self.metric.exponent))
        centred = np.clip(scaled, -LARGEST_VALUE, LARGEST_VALUE) - self.metric.centre
        step = max(1, TERMS_AT_ONCE // max(self._means.size, self.metric.directions.size))
        for at in range(0, max(1, len(vectors)), step):
            yield centred[at : at + step]
