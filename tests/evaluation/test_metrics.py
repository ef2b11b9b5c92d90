"""Each metric on a case worked out by hand."""

from pytest import approx  # noqa: PT013

from edgecl.evaluation import metrics
from edgecl.evaluation.report import all_metrics

MATRIX = [[1.0, None, None], [0.5, 1.0, None], [0.2, 0.2, 1.0]]


def test_a_weighs_cells_and_aia_stages():
    assert metrics.average_accuracy(MATRIX) == approx(3.9 / 6)
    assert metrics.average_incremental_accuracy(MATRIX, [10, 10, 10]) == approx((1 + 0.75 + 1.4 / 3) / 3)


def test_accuracy_is_pooled_over_unequal_test_sets():
    assert metrics.pooled_accuracy(MATRIX[-1], [10, 30, 60]) == approx((2 + 6 + 60) / 100)
    assert metrics.average_incremental_accuracy(MATRIX, [10, 30, 60]) == approx((1 + 35 / 40 + 0.68) / 3)
    assert metrics.pooled_accuracy([None, 0.5], [0, 4]) == 0.5


def test_backward_transfer_averages_all_pairs():
    assert metrics.backward_transfer(MATRIX) == approx((-0.5 - 0.8 - 0.8) / 3)
    assert metrics.backward_transfer([[0.5, None], [0.75, 1.0]]) == 0.25
    assert metrics.backward_transfer([[0.9]]) is None


def test_forward_transfer_needs_scores_on_later_tasks():
    scored = [[1.0, 0.1, 0.2], [0.5, 1.0, 0.6], [0.2, 0.2, 1.0]]
    assert metrics.forward_transfer(scored) == approx(0.3)
    assert metrics.average_accuracy(scored) == approx(3.9 / 6)
    assert metrics.forward_transfer(MATRIX) is metrics.forward_transfer([[0.9]]) is None


def test_model_size():
    assert metrics.model_size([100, 200, 400]) == approx((1 + 0.5 + 0.25) / 3)
    assert metrics.model_size([100, 50]) == 1


def test_sample_storage_size():
    assert metrics.sample_storage_size([250, 500, 750, 1000], 1000) == approx(1 - 5 / 8)  # storing everything
    assert metrics.sample_storage_size([0, 0], 1000) == 1
    assert metrics.sample_storage_size([3000], 1000) == 0


def test_computational_efficiency_clamps_outside_the_mean():
    assert metrics.computational_efficiency([100, 100], [199, 399], 1) == approx((0.5 + 0.25) / 2)
    assert metrics.computational_efficiency([100, 100], [199, 799], 3) == approx((1.5 + 0.375) / 2)
    assert metrics.computational_efficiency([100], [9], 1) == 1


def test_the_report_feeds_each_metric_its_own_numbers():
    keys = ("test_images", "model_bits", "buffer_bits", "pass_macs", "macs")
    tasks = [dict(zip(keys, row, strict=True)) for row in ((10, 100, 100, 50, 99), (30, 400, 300, 50, 499))]
    expected = {"final_accuracy": 0.7, "A": 0.7, "AIA": 0.8, "BWT": -0.5, "FWT": None}
    expected |= {"MS": 0.625, "SSS": 0.9, "CE": 0.6}
    assert all_metrics([[0.9, None], [0.4, 0.8]], tasks, dataset_bits=2000, epsilon=2) == approx(expected)
