"""Spending saved MAC credit on the buffer."""

import json

import numpy as np
import pytest
from streams import TASK_RECIPES, patterns, state_bytes, tasks_of

import edgecl
from edgecl.budget.fit import fit
from edgecl.methods.registry import METHODS
from edgecl.plugin.meter import Meter

SHAPE, RECIPE = (3, 12, 12), {"model": "compact", "width": 6, "batch": 4}
FULL = fit(RECIPE, SHAPE, 4, edgecl.Limits(buffer="5KB"), METHODS)


def limited(times, **recipe):
    limits = edgecl.Limits(buffer="5KB", ram=FULL.ram_bytes, macs=int(times * FULL.macs_per_image))
    return edgecl.Learner(SHAPE, 4, limits=limits, recipe=RECIPE | recipe), limits


@pytest.mark.slow
@pytest.mark.parametrize(("times", "recipe"), [(3, {}), (1.5, {"steps": 2, "train_share": 0.5}), (0.6, {})])
def test_it_spends_what_is_left_and_takes_nothing_from_the_stream(times, recipe):
    images, labels = patterns(63, SHAPE)
    unrehearsed, _ = limited(times, **recipe)
    unrehearsed.learn(images, labels)
    unrehearsed.flush()
    with Meter() as meter:
        (learner, limits), steps = limited(times, **recipe), 0
        meter.macs = 0
        meter.start_peak()
        for end in range(9, 64, 9):  # so that some images are waiting
            learner.learn(images[end - 9 : end], labels[end - 9 : end])
            steps += learner.rehearse(1000)
            assert meter.macs == learner.usage().macs_total <= end * limits.macs_per_image
            assert learner.rehearse() == 0
        learner.flush()
    assert meter.peak_bytes - 5000 <= limits.ram_bytes
    assert learner.view.counters.images_trained == unrehearsed.view.counters.images_trained
    assert (steps > 0) == (times > 1)
    left = 63 * limits.macs_per_image - meter.macs
    assert 0 <= left < 2 * learner.view.costs.batch_macs(4, 4)


def test_credit_outlasts_a_save(tmp_path):
    learner, _ = limited(2)
    learner.learn(*patterns(40, SHAPE))
    learner.save(tmp_path / "cam.ecl")
    loaded = edgecl.load(tmp_path / "cam.ecl")
    assert loaded.rehearse(3) + loaded.rehearse(1000) == learner.rehearse(1000) > 3
    assert state_bytes(loaded, tmp_path) == state_bytes(learner, tmp_path)


@pytest.mark.slow
def test_a_few_photos_are_learned_better(fashion):
    learner = edgecl.Learner(fashion.shape, model="compact-max")
    learner.learn(fashion.train.images[:100], fashion.train.labels[:100])
    before = np.mean(learner.predict(fashion.test.images) == fashion.test.labels)
    assert learner.rehearse() == 50  # ten passes over a hundred examples, twenty at a time
    assert np.mean(learner.predict(fashion.test.images) == fashion.test.labels) > before + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", TASK_RECIPES)
def test_every_recipe_with_a_buffer_rehearses(name):
    recipe = {"model": "compact", "width": 4, "batch": 2} | TASK_RECIPES[name]
    learner = edgecl.Learner(SHAPE, 4, recipe=recipe | {"restarts": 0, "start": "real"})
    assert learner.rehearse() == 0
    for index, task in enumerate(tasks_of(SHAPE, per_class=4)):
        learner.learn_task(*task, base="base" in name and not index)
    before = learner.view.engine.trainer.weights["head.weight"].clone()
    assert learner.rehearse(2) == (0 if "freeze" in name else 2)
    assert before.equal(learner.view.engine.trainer.weights["head.weight"]) == ("freeze" in name)
    assert learner.view.engine.trainer.weights["head.weight"].isfinite().all()


def test_steps_must_be_a_count():
    with pytest.raises(edgecl.InputError, match="steps must be a whole number"):
        limited(2)[0].rehearse(-1)


@pytest.mark.slow
def test_the_commands_rehearse_on_request(cli, small_npz, tmp_path):
    options = ("--model", "compact-max", "--width", 8, "--json")
    run = ("run", small_npz, "--per-class", 10, "--out", tmp_path, *options)
    plain, rehearsed = (json.loads(cli(*run, *flag)) for flag in ((), ("--rehearse",)))
    assert rehearsed["metrics"]["final_accuracy"] > plain["metrics"]["final_accuracy"] + 0.1
    learned = json.loads(
        cli("learn", tmp_path / "cam.ecl", small_npz, "--rehearse", "--macs", "6M", *options)
    )
    assert 0.95 * 400 * 6e6 < learned["usage"]["macs_total"] <= 400 * 6e6
