"""`edgecl forgetting`: the integral, the tracking and the command."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from bench.forgetting import TABLE_4
from edgecl.cli.main import main
from edgecl.data.streams import make_scenario
from edgecl.engines.pytorch.weights import initial_weights
from edgecl.evaluation.forgetting import study as forgetting
from edgecl.evaluation.forgetting.integral import MOST_INTERVALS, Point, integrate
from edgecl.evaluation.forgetting.loss import TaskLoss, training_gradient
from edgecl.evaluation.forgetting.page import bars
from edgecl.evaluation.forgetting.report import STATISTICS
from edgecl.evaluation.forgetting.study import Protocol, Study
from edgecl.models.networks import NETWORKS, describe

SMALL = ("--width", 6, "--first-steps", 120, "--second-steps", 6, "--batch", 32, "--test-per-class", 6)
TINY = ("--model", "mlp", "--width", 8, "--first-steps", 3, "--second-steps", 2, "--batch", 8)


def loss_of(function):
    def at(weights):
        leaves = {name: tensor.clone().requires_grad_() for name, tensor in weights.items()}
        loss = function(**leaves)
        loss.backward()
        return Point(weights, loss.item(), {name: leaf.grad for name, leaf in leaves.items()})

    return at


def between(function, start, end, **options):
    """The integral, and its residual."""
    at = loss_of(function)
    first, last = (
        at({name: torch.tensor(value, dtype=torch.float64) for name, value in place.items()})
        for place in (start, end)
    )
    integral = integrate(at, first, last, **options)
    return integral, abs(last.loss - first.loss - integral.total)


def small_study(fashion, scenario="class", **changes):
    tasks = make_scenario(fashion, kind=scenario, tasks=2, per_class=20, test_per_class=4)
    protocol = replace(Protocol(scenario, False, 10, 3, 16, 0.1, None, 0), **changes)
    return Study(describe("compact", 4, fashion.shape, 10), tasks, protocol)


def save(path, labels, **arrays):
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 8, 8), np.uint8)
    np.savez(path, x_train=images, y_train=labels, **arrays)
    return path


@pytest.mark.parametrize("intervals", [1, 3])
def test_each_share_is_exact_up_to_degree_four(intervals):
    # On x = t, y = 2t: the integrals of 3 x^2 y dx and of (x^3 + 4 y^3) dy.
    ends = {"x": 0, "y": 0}, {"x": 1, "y": 2}
    integral, _ = between(lambda x, y: x**3 * y + y**4, *ends, intervals=intervals)
    assert integral.shares["x"].item() == pytest.approx(1.5, abs=1e-12)
    assert integral.shares["y"].item() == pytest.approx(16.5, abs=1e-12)
    assert between(lambda x, y: x**5 * y, *ends, intervals=intervals)[1] > 1e-4


def test_a_parameter_that_does_not_move_has_no_share():
    integral, _ = between(lambda x: x.prod().exp(), {"x": [1, 0.5]}, {"x": [2, 0.5]})
    assert integral.shares["x"][0] > 0
    assert integral.shares["x"][1] == 0


def test_intervals_are_doubled_as_far_as_needed_and_no_further():
    path = lambda x: (3 * x).exp(), {"x": 0}, {"x": 1}
    integral, residual = between(*path, allowed=1e-3)
    assert residual <= 1e-3 < between(*path, intervals=integral.intervals // 2)[1]
    assert integral.total == pytest.approx(between(*path, intervals=integral.intervals)[0].total, abs=1e-12)
    integral, residual = between(*path, allowed=0)
    assert integral.intervals == MOST_INTERVALS
    assert residual > 0


@pytest.mark.slow
def test_a_networks_residual_shrinks_with_more_intervals(fashion):
    coarse, fine = (small_study(fashion, intervals=intervals).run().steps for intervals in (1, 16))
    assert sum(abs(step.residual) for step in fine) < sum(abs(step.residual) for step in coarse) / 3


@pytest.mark.slow
def test_tracking_leaves_the_training_as_it_was(fashion, monkeypatch):
    study, moved, steps = small_study(fashion), [], Study.steps
    monkeypatch.setattr(
        Study, "steps", lambda self, task, weights: moved.append(weights) or steps(self, task, weights)
    )
    findings = study.run()
    _, untracked, tracked = moved
    assert tracked is not untracked
    assert all(torch.equal(tracked[name], untracked[name]) for name in untracked)
    assert len(findings.steps) == 3
    explained = sum(step.parameters + step.statistics + step.residual for step in findings.steps)
    assert explained == pytest.approx(findings.actual_change, abs=1e-5)


@pytest.mark.slow
def test_with_the_weights_at_rest_the_statistics_explain_all(fashion):
    findings = small_study(fashion, "domain", learning_rate=0).run()
    assert not any(share.any() for share in findings.shares.values())
    assert abs(findings.actual_change) > 1e-4
    assert sum(step.statistics for step in findings.steps) == pytest.approx(findings.actual_change, abs=1e-6)


def test_the_training_gradient_is_that_of_the_chosen_outputs():
    logits = torch.randn(3, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    torch.nn.functional.cross_entropy(logits[:, [4, 1, 2]], torch.tensor([0, 1, 0])).backward()
    torch.testing.assert_close(
        training_gradient(logits.detach(), np.array([4, 1, 4]), [4, 1, 2]), logits.grad
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", NETWORKS)
def test_the_tracked_loss_is_the_predictions_whatever_the_chunks(model, fashion, monkeypatch):
    layers = describe(model, 4, fashion.shape, 10)
    weights, loss = (
        initial_weights(layers, 0),
        TaskLoss(layers, fashion.test.take(np.arange(5)), list(range(10))),
    )
    whole = loss.at(weights)
    monkeypatch.setattr(
        "edgecl.evaluation.forgetting.loss.CHUNK_BYTES", 2 * sum(layer.output_bytes for layer in layers)
    )
    cut = loss.at(weights)
    assert whole.loss == pytest.approx(loss.score(weights).loss, rel=1e-5)
    assert list(whole.gradients) == [name for layer in layers for name in layer.trained]
    torch.testing.assert_close(cut.gradients, whole.gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["class", "domain", "task"])
def test_the_shares_add_up_to_the_real_change(scenario, cli, tmp_path):
    order = "9,1,7,3,5,4,6,2,8,0"
    printed = cli(
        "forgetting", "--scenario", scenario, "--class-order", order, *SMALL, "--out", tmp_path, "--json"
    )
    report = json.loads((tmp_path / "forgetting.json").read_text())
    assert json.loads(printed) == report
    first, second = report["tasks"]
    assert report["actual_change"] == first["after"]["loss"] - first["before"]["loss"]
    assert report["actual_change"] > 0.01
    assert second["after"]["loss"] < second["before"]["loss"]
    assert sum(report["layers"].values()) == pytest.approx(report["estimated_change"])
    assert report["estimated_change"] == pytest.approx(report["actual_change"], rel=0.05)
    assert report["within_tolerance"]
    assert report["layers"][STATISTICS] != 0

    with np.load(tmp_path / "forgetting.npz") as file:
        shares = dict(file)
    assert {name: share.sum() for name, share in shares.items()} == pytest.approx(report["tensors"], abs=1e-5)
    assert sum(share.size for share in shares.values()) == sum(report["parameters"].values())
    rows_with_a_share = {"class": [1, 3, 5, 7, 9], "domain": list(range(10)), "task": []}[scenario]
    assert np.flatnonzero(shares["head.weight"].any(axis=1)).tolist() == rows_with_a_share
    assert np.flatnonzero(shares["head.bias"]).tolist() == rows_with_a_share


def test_all_outputs_lets_the_new_classes_take_a_share(cli, tmp_path):
    report = json.loads(cli("forgetting", *TINY, "--all-outputs", "--out", tmp_path, "--json"))
    with np.load(tmp_path / "forgetting.npz") as shares:
        assert shares["head.bias"].all()
    assert report["estimated_change"] == pytest.approx(report["actual_change"], rel=0.05)
    assert STATISTICS not in report["layers"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [(), ("--intervals", 2)])
def test_a_missed_tolerance_is_said_and_nothing_is_rescaled(options, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(forgetting, "ABSOLUTE_TOLERANCE", 0)
    monkeypatch.setattr(forgetting, "RELATIVE_TOLERANCE", 1e-12)
    monkeypatch.setattr("edgecl.evaluation.forgetting.integral.MOST_INTERVALS", 4)
    assert "misses the tolerance" in cli("forgetting", *TINY, *options, "--out", tmp_path)
    assert "misses the tolerance" in (tmp_path / "forgetting.html").read_text(encoding="utf-8")
    report = json.loads((tmp_path / "forgetting.json").read_text())
    assert not report["within_tolerance"]
    assert [step["intervals"] for step in report["steps"]] == [2 if options else 4] * 2


def test_the_page_stands_alone_and_keeps_names_as_text(cli, tmp_path):
    """On noise, and with no test images for task 2."""
    names = ["<script>a", "{{ 1 + 1 }}", "c"]
    test = {"x_test": np.full((4, 8, 8), 255, np.uint8), "y_test": [0, 0, 1, 1]}
    data = save(tmp_path / "<i>.npz", [0, 1, 2] * 4, classes=names, **test)
    printed = cli("forgetting", data, *TINY, "--out", tmp_path)
    assert "no test images" in printed
    assert "task 1 was not learned" in printed
    page = (tmp_path / "forgetting.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;a, {{ 1 + 1 }}" in page
    assert not re.search("<script|<i>|src=|href=", page)
    assert page.count('<table class="shares"') == page.count(">hidden0.dense<") == 2


def test_bars_of_both_signs_share_one_scale():
    assert [(bar.zero, bar.tip) for bar in bars({"a": -1, "b": 3})] == [(0.25, 0), (0.25, 1)]
    assert [(bar.zero, bar.tip) for bar in bars({"a": 0})] == [(0, 0)]


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([0, 1] * 4, (), "at least 3 classes"),
        ([0, 1, 2] * 4, ("--scenario", "task"), "at least 4 classes"),
        ([0] * 4, ("--scenario", "domain"), "at least 2 classes"),
        ([0, 1] * 4, ("--scenario", "domain", "--per-class", 1), "data.npz: 2 domains need"),
        ([0, 1, 2, 2], (), "nothing to track"),
        ([0, 1, 2] * 4, ("--model", "vgg"), "model must be one of"),
        ([0, 1, 2] * 4, ("--width", 0), "width must be"),
        ([0, 1, 2] * 4, ("--class-order", "0,1"), "'2' is missing"),
        ([0, 1, 2] * 4, ("--scenario", "domain", "--all-outputs"), "--all-outputs is for"),
        ([0, 1, 2] * 4, ("--second-steps", 0), "--second-steps"),
    ],
)
def test_bad_input_is_named_and_changes_no_file(labels, options, cause, cli, tmp_path):
    data, earlier = save(tmp_path / "data.npz", labels), tmp_path / "forgetting.json"
    earlier.write_text("earlier")
    assert cause in cli("forgetting", data, *options, "--out", tmp_path, status=2)
    assert earlier.read_text() == "earlier"
    assert sorted(tmp_path.iterdir()) == [data, earlier]


def test_a_place_that_cannot_be_written_is_refused_before_any_training(cli, tmp_path):
    (tmp_path / "forgetting.html").mkdir()
    assert "is a folder" in cli("forgetting", "--out", tmp_path, status=2)


@pytest.mark.parametrize(
    ("largest", "cause"), [(1e4, "diverged in step 1 of task 1"), (np.inf, "not finite")]
)
def test_divergence_is_an_error(largest, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(forgetting, "learning_rate", lambda *_: 1e20)
    monkeypatch.setattr(forgetting, "LARGEST_WEIGHT", largest)
    # With no bound on the weights, task 2 would be the first to fail.
    steps = Study.steps
    monkeypatch.setattr(
        Study, "steps", lambda self, task, weights: iter(()) if task else steps(self, task, weights)
    )
    assert main(["forgetting", *map(str, TINY), "--first-steps", "1", "--out", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not list(tmp_path.iterdir())


def test_the_bench_shows_a_run_below_the_thesis_row(small_npz):
    case, unrun = TABLE_4.cases[0], TABLE_4.cases[-1]
    figures = TABLE_4.measure(small_npz, case.settings | {"options": " ".join(map(str, TINY))}, 0)
    header, published, ours, _, missing = TABLE_4.lay_out([(case, [figures]), (unrun, [])])
    column = header.index("real change")
    assert (published[column], ours[column]) == ("+1.461", f"{figures['changes'][0]:+.3f}")
    assert "not run" in missing
    assert len(header) == len(published) == len(ours) == len(missing)
