import json

import pytest
from in_c import needs

from edgecl.data.streams import make_scenario
from edgecl.evaluation.over_time import ScoresOverTime

SMALL = ("--model=mlp", "--width=8")


class OneAnswer:
    """A learner that answers its newest class for everything."""

    needs_tasks = ""

    def __init__(self):
        self.view, self.classes = self, []

    def predict(self, images):
        return self.classes[-1:] * len(images)


def test_a_drop_is_what_the_classes_of_one_scoring_have_lost_by_the_next(fashion):
    learner = OneAnswer()
    over_time = ScoresOverTime(learner, make_scenario(fashion, test_per_class=5), 10)
    for classes in (1, 2, 2, 4):
        learner.classes = fashion.classes[:classes]
        over_time.advance(4)
        over_time.advance(6)
    found = over_time.as_dict()
    assert [tuple(score.values()) for score in found["scores"]] == [
        (10, 1, None),
        (20, 0.5, 1),
        (30, 0.5, 0),
        (40, 0.25, 0.5),
    ]
    assert (found["mean_accuracy"], found["worst_drop"], found["worst_drop_at"]) == (0.5625, 1, 20)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", pytest.param("simulate", marks=needs("cc"))])
def test_scoring_is_reported_and_changes_nothing(command, cli, small_npz, tmp_path):
    cli(command, small_npz, *SMALL, "--out", tmp_path / "plain")
    assert "over time" in cli(command, small_npz, *SMALL, "--score-every=73", "--out", tmp_path)
    assert (tmp_path / "learner.ecl").read_bytes() == (tmp_path / "plain" / "learner.ecl").read_bytes()
    found = json.loads((tmp_path / "report.json").read_text())["over_time"]
    assert [score["images"] for score in found["scores"]] == [73, 146, 219, 292, 365]
    assert f"mean accuracy {found['mean_accuracy']:.1%}" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_base_phase_is_scored_at_its_end(cli, small_npz, tmp_path):
    stream = ("--per-class=10", "--base-classes=5", "--score-every=20")
    found = json.loads(cli("run", small_npz, *SMALL, *stream, "--json", "--out", tmp_path))["over_time"]
    assert [score["images"] for score in found["scores"]] == [50, 70, 90]


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--score-every=9", "--epochs=2"], "needs a stream"), (["--score-every=401"], "only 400")],
)
def test_a_run_with_nothing_to_score_is_refused(options, cause, cli, small_npz, tmp_path):
    assert cause in cli("run", small_npz, *SMALL, *options, "--out", tmp_path, status=2)
