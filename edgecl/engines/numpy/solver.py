"""Solves the head's metric from the log. export/c/backbone/head_solver.c is its twin, bit for bit.

With S the within-class scatter over the ridge, LDA needs the inverse of I + S. That is I - B with
B = S (I + S)^-1, and B is close to a matrix of low rank. For any probe q, B (q + S q) = S q. So each product
with S reveals one direction of B, by the symmetric rank-one (SR1) update; together they are the Nystrom
approximation. A first product turns the probes towards the largest variances that are still left.

Every sum over photos is a sum of integers, so their order cannot change a bit of the result. float64 holds
those sums exactly here, and 32-bit integers do in C.
"""

from math import isqrt

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.head import HeadCosts
from edgecl.buffer.embeddings import Floats, Integers, Records, expand, ordered_sum, rounded
from edgecl.engines.numpy.head import Metric, class_mean, f32, rounded_mean

PROBE_BITS = 14  # a probe has the length 2 ** PROBE_BITS
PROBE_LENGTH = 2**PROBE_BITS
DEFLATIONS = 2  # after one, the directions already found would still outweigh those that are left
# These keep a small pivot from magnifying the rounding of the directions to 8 bits.
DAMPING, RELATIVE_DAMPING = f32(0.1), f32(0.005)
TINY = f32(1e-20)
KNOWN_PERCENT = 93  # of the stored photos, each left out in turn, pass the threshold
ROUNDING_VARIANCE = 4  # a floor for each feature's variance: about what its 8 bits add


def solve(records: Records, costs: HeadCosts) -> Metric:
    """The metric of a log that has a photo of each class."""
    exponent, outputs, features = int(records["exponent"].max()), records["output"], costs.features
    values, sizes = expand(records, exponent), np.bincount(outputs)
    centre = rounded_mean(values).astype(np.int16)
    means = np.stack([class_mean(values[outputs == output], centre) for output in range(len(sizes))])
    has_classmates = sizes[outputs] > 1
    residuals = (values - centre - means[outputs])[has_classmates]
    freedom, floor = len(records) - len(sizes), ROUNDING_VARIANCE * features

    # The fewer the photos, the less their covariance is trusted.
    shrinkage = f32(0.3) + f32(40) / f32(freedom + 20)
    if freedom:
        squares, members = residuals * residuals, sizes[outputs][has_classmates]
        total = int(squares.sum()) + floor * freedom
        variance = f32(total) / f32(freedom)
        search = _Search(residuals, squares, shrinkage * f32(total) / f32(features), costs.block)
        search.find(costs.solved_rank(len(records), len(sizes)))
        directions, strengths = search.directions, search.strengths
        spread = search.whitened_total() / f32(freedom)
        distances = np.sort(squares.sum(axis=1) * members // (members - 1))
        threshold = int(distances[min(len(distances) - 1, (len(distances) + 1) * KNOWN_PERCENT // 100)])
    else:  # with one photo a class, the distance between the classes is the only scale
        threshold = int((means * means).sum()) // (2 * len(sizes))
        variance = spread = f32(threshold + floor)
        directions, strengths = np.zeros((0, features), np.int8), np.zeros(0, f32)

    # Gaussian classes would be far too sure. This temperature was fitted to the log loss on real photos.
    photos_a_class = f32(len(records)) / f32(len(sizes))
    temperature = f32(0.7) + np.sqrt(f32(features)) / f32(15) * (f32(1) + f32(20) / photos_a_class)
    gain = f32(features) / (temperature * shrinkage * variance)
    return Metric(exponent, centre, directions, strengths, gain, spread, f32(threshold) + f32(floor))


class _Search:
    """Finds the directions, `block` at a time. Columns are (features, block)."""

    def __init__(self, residuals: Integers, squares: Integers, ridge: np.float32, block: int) -> None:
        """`residuals` (photos, features) are from the class means, and `squares` are their squares."""
        self._residuals, self._ridge, self._block = residuals.astype(np.float64), ridge, block
        # By Cauchy and Schwarz, this shift keeps a projection within 16 bits and a product within 32.
        total, widest, longest = (isqrt(int(squares.sum(axis).max())) + 1 for axis in (None, 0, 1))
        self._shift = max(total * widest >> 30 - PROBE_BITS, longest).bit_length()
        self.directions, self.strengths = np.zeros((0, squares.shape[1]), np.int8), np.zeros(0, f32)

    def find(self, rank: int) -> None:
        for first in range(0, rank, self._block):
            columns = self._times_scatter(self._comb(first, rank))
            for _ in range(DEFLATIONS):
                columns = columns - self._explained(*_to_integers(columns))
            probes, _ = _to_integers(_orthogonal(columns))
            columns = self._times_scatter(probes)
            sources, units = _to_integers(columns + probes.astype(f32) / f32(PROBE_LENGTH))
            self._add(columns - self._explained(sources, units), sources.astype(f32), units)

    def whitened_total(self) -> np.float32:
        """The residuals' squared lengths in the metric, summed. One more product estimates this trace."""
        comb = self._comb(0, self._block)
        columns = self._times_scatter(comb)
        columns = columns - self._explained(*_to_integers(columns))
        own = np.arange(len(columns))
        trace = ordered_sum(columns[own, own % self._block]) * f32(PROBE_LENGTH) / f32(comb[0, 0])
        return f32(max(trace, f32(0)) * self._ridge)

    def _comb(self, first: int, period: int) -> Integers:
        """Probes that each add up every `period`th feature, which takes no multiplication."""
        features = self.directions.shape[1]
        height = PROBE_LENGTH // (isqrt((features - 1) // period) + 1)
        comb: Integers = height * (np.arange(features)[:, None] % period == first + np.arange(self._block))
        return comb

    def _times_scatter(self, probes: Integers) -> Floats:
        projections = np.floor(self._residuals @ probes.astype(np.float64) / 2**self._shift + 0.5)
        unit = f32(2.0 ** (self._shift - PROBE_BITS)) / self._ridge
        products: Floats = (self._residuals.T @ projections).astype(f32) * unit
        return products

    def _explained(self, sources: Integers, units: Floats) -> Floats:
        """B times the columns `sources * units`, by the directions so far."""
        directions = self.directions.astype(np.float64)
        amounts = (directions @ sources).astype(f32) * self.strengths[:, None]
        steps = np.maximum(np.abs(amounts).max(axis=0, initial=0), TINY) / f32(PROBE_LENGTH)
        explained: Floats = (directions.T @ rounded(amounts / steps, PROBE_LENGTH)).astype(f32)
        explained *= steps * units
        return explained

    def _add(self, errors: Floats, sources: Floats, units: Floats) -> None:
        """One SR1 update for each column. `errors` is what B still misses for `sources * units`."""
        directions, strengths = np.zeros(errors.T.shape, np.int8), np.zeros(self._block, f32)
        for at in range(self._block):
            error = errors[:, at]
            overlaps = ordered_sum(error[:, None] * sources[:, at:]) * units[at:]
            squared, length = ordered_sum(error * error), units[at] * f32(PROBE_LENGTH)
            pivot = overlaps[0] + DAMPING + RELATIVE_DAMPING * length * length
            if not TINY < squared < pivot:  # true of a real direction, and not of rounding noise
                continue
            codes = rounded(error * (f32(127) / np.abs(error).max()), 127)
            directions[at], strengths[at] = codes, squared / pivot / f32(codes @ codes)
            errors[:, at + 1 :] -= error[:, None] * (overlaps[1:] / pivot)
        self.directions = np.concatenate([self.directions, directions])
        self.strengths = np.concatenate([self.strengths, strengths])


def _to_integers(columns: Floats) -> tuple[NDArray[np.int64], Floats]:
    """The columns at the length of a probe, and the unit of each."""
    units = np.sqrt(np.maximum(ordered_sum(columns * columns), TINY)) / f32(PROBE_LENGTH)
    return rounded(columns / units, PROBE_LENGTH), units


def _orthogonal(columns: Floats) -> Floats:
    """Modified Gram-Schmidt, in place."""
    for at in range(columns.shape[1]):
        column = columns[:, at : at + 1]
        overlaps = ordered_sum(column * columns[:, at:])
        if overlaps[0] > TINY:
            columns[:, at + 1 :] -= column * (overlaps[1:] / overlaps[0])
    return columns
