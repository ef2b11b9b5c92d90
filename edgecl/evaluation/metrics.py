"""The metrics of the thesis' section 3.5. Each is a fraction, or None where it is undefined.

`matrix[i][j]` is the accuracy on task j after task i, or None if that could not be scored.
"""

from collections.abc import Iterable, Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float | None]]


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def pooled_accuracy(row: Sequence[float | None], test_images: Sequence[int]) -> float | None:
    """The accuracy over all test images of the tasks that `row` scores."""
    scored = [(value, count) for value, count in zip(row, test_images, strict=False) if value is not None]
    return fmean(*zip(*scored, strict=True)) if scored else None


def average_accuracy(matrix: Matrix) -> float | None:
    """Average accuracy (A), equation 3.20: the mean of the lower triangle, so later stages weigh more."""
    return _mean(value for i, row in enumerate(matrix) for value in row[: i + 1])


def average_incremental_accuracy(matrix: Matrix, test_images: Sequence[int]) -> float | None:
    """Average incremental accuracy (AIA), equation 3.26: the stages' mean accuracy on all classes so far."""
    return _mean(pooled_accuracy(row[: i + 1], test_images) for i, row in enumerate(matrix))


def backward_transfer(matrix: Matrix) -> float | None:
    """Backward transfer (BWT), equation 3.21: the mean change in a task's accuracy since it was learned."""
    pairs = ((row[j], matrix[j][j]) for i, row in enumerate(matrix) for j in range(i))
    return _mean(later - first for later, first in pairs if later is not None and first is not None)


def forward_transfer(matrix: Matrix) -> float | None:
    """Forward transfer (FWT), equation 3.22: the accuracy on tasks still to come."""
    return _mean(value for i, row in enumerate(matrix) for value in row[i + 1 :])


def model_size(model_bits: Sequence[int]) -> float:
    """Model Size (MS), equation 3.23: 1 for a model that does not grow."""
    return min(1.0, fmean(model_bits[0] / bits for bits in model_bits))


def sample_storage_size(buffer_bits: Sequence[int], dataset_bits: int) -> float:
    """Sample Storage Size (SSS), equation 3.24: 1 for a method that stores nothing.

    It counts the whole buffer after each task.
    """
    return 1 - min(1.0, fmean(buffer_bits) / dataset_bits)


def computational_efficiency(pass_macs: Sequence[int], macs: Sequence[int], epsilon: float) -> float:
    """Computational Efficiency (CE), equation 3.25: about epsilon over the number of passes."""
    return min(1.0, fmean(one * epsilon / (1 + spent) for one, spent in zip(pass_macs, macs, strict=True)))
