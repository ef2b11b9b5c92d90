"""A limit is a promise: measured <= predicted <= limit, under an independent meter."""

import random

import numpy as np
import pytest
import torch
from metered import check_stream_under_meter
from streams import patterns

import edgecl
from edgecl.budget.fit import fit
from edgecl.budget.plans import step_plans
from edgecl.methods.registry import METHODS
from edgecl.models.networks import describe
from edgecl.plugin.meter import Meter


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(36))
def test_seeded_recipes_keep_their_limits(seed):
    draw = random.Random(seed)
    model, widths = [("reduced-resnet18", (6, 8)), ("compact", (12, 16)), ("mlp", (60, 100))][seed % 3]
    shape, classes = (
        draw.choice([(3, 32, 32), (1, 28, 28), (3, 17, 25), (1, 40, 24)]),
        draw.choice([4, 10, 150]),
    )
    recipe = {
        "model": model,
        "width": draw.choice(widths),
        "method": draw.choice(["replay", "replay", "ace", "ace", "finetune"]),
        "prior": draw.random() < 0.5,
        "store": draw.choice(["raw", "jpeg"]),
        "replay_by": draw.choice(["class", "example"]),
        "weight_decay": draw.choice([0, 1e-3]),
        "learning_rate": 0.01,
    }
    optional = {
        "select": ["ess", "reservoir", "random"],
        "batch": [2, 5],
        "steps": [2],
        "crop": [0, 3],
        "average": [0],
    }
    recipe |= {name: draw.choice(values) for name, values in optional.items() if draw.random() < 0.3}
    buffer = draw.choice(
        [{"buffer": "4KB" if recipe["store"] == "jpeg" else "20KB"}, {"buffer_examples": 12}]
    )

    # Anywhere between the least that is accepted and what the whole recipe takes.
    whole = fit(recipe, shape, classes, edgecl.Limits(**buffer), METHODS)
    with pytest.raises(edgecl.DoesNotFit) as refusal:
        fit(recipe, shape, classes, edgecl.Limits(ram=0, **buffer), METHODS)
    least = refusal.value.needed["ram"]
    ram = least + int((whole.ram_bytes - least) * draw.choice([0, draw.random() ** 2, draw.random(), 1]))
    macs = draw.choice([None, int(whole.macs_per_image * draw.uniform(0.5, 1.2))])
    images, labels = patterns(40, shape, seed=seed)
    limits = edgecl.Limits(ram=ram, macs=macs, **buffer)
    learner, spent = check_stream_under_meter(shape, classes, limits, recipe, images, labels)

    # The MACs are as predicted, but for the first batch, which has nothing to replay, for a step's worth
    # that is still being saved up, and for the part of ESS's allowance that these images did not need.
    costs = learner.view.costs
    unspent = costs.batch_macs(costs.recipe.batch, costs.recipe.replay) + len(images) * costs.selection_macs
    assert len(images) * costs.macs_per_image <= 1.15 * spent + unspent
    assert learner.view.counters.images_trained > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ram", "macs"),
    [("8MiB", "330M"), ("13MiB", "330M"), ("13MiB", None), ("32MiB", "330M"), ("32MiB", "120M")],
)
def test_the_reduced_resnet18_keeps_its_limits(ram, macs):
    images, labels = patterns(170 if macs == "120M" else 60, (3, 32, 32))
    limits = edgecl.Limits(ram=ram, macs=macs)
    learner, spent = check_stream_under_meter((3, 32, 32), 10, limits, {}, images, labels)
    assert (learner.recipe["model"], learner.recipe["width"]) == ("reduced-resnet18", 20)
    assert len(images) * learner.view.costs.macs_per_image <= 1.15 * spent


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ram", "macs"), [("8MiB", "330M"), ("13MiB", "330M"), ("32MiB", "330M"), ("32MiB", "120M")]
)
def test_the_reduced_resnet18_learns_within_its_limits(fashion, ram, macs):
    def padded(split):
        some = split.take(np.isin(split.labels, (1, 7)))
        return np.pad(some.images, ((0, 0), (2, 2), (2, 2), (0, 0))).repeat(3, axis=3), some.labels

    learner = edgecl.Learner(limits=edgecl.Limits(ram=ram, macs=macs))
    images, labels = padded(fashion.train)
    count = 600 if macs == "120M" else 300
    learner.learn(images[:count], labels[:count])
    images, labels = padded(fashion.test)
    assert np.mean(learner.predict(images) == labels) > 0.85
    assert (learner.view.counters.images_trained < count / 2) == (macs == "120M")


@pytest.mark.slow
@pytest.mark.parametrize(("model", "width"), [("compact-max", 12), ("reduced-resnet18", 4), ("convnet", 12)])
def test_every_step_plan_is_as_the_meter_finds_it(model, width, monkeypatch):
    recipe, shape = (
        {"model": model, "width": width, "batch": 5, "store": "raw", "select": "balanced"},
        (3, 24, 20),
    )
    plans = [plan for plan in step_plans(describe(model, width, shape, 4)) if plan.recompute_blocks in (0, 2)]
    for plan in plans:
        monkeypatch.setattr("edgecl.budget.fit.step_plans", lambda _, plan=plan: [plan])
        learner, _ = check_stream_under_meter(
            shape, 4, edgecl.Limits(buffer="9KB"), recipe, *patterns(10, shape)
        )
        assert learner.view.costs.plan == plan


@pytest.mark.slow
def test_ess_on_a_large_raw_buffer_keeps_its_limits():
    """Here selection, and not the network, sets the peak of RAM and most of the MACs."""
    images, labels = patterns(260, (1, 28, 28), classes=1)
    recipe = {"preset": "ess-mnist", "width": 8, "steps": 1}
    check_stream_under_meter((1, 28, 28), 2, edgecl.Limits(buffer_examples=200), recipe, images, labels)


@pytest.mark.slow
def test_predicting_many_images_with_a_wide_head_keeps_the_ram_limit():
    recipe = {"model": "compact", "width": 4, "select": "balanced"}
    check_stream_under_meter(
        (1, 16, 16), 1000, edgecl.Limits(buffer="5KB"), recipe, *patterns(200, (1, 16, 16))
    )


@pytest.mark.slow
def test_a_full_jpeg_buffer_of_one_class_keeps_the_ram_limit(fashion):
    """The worst case for ESS's scratch, which grows with the largest class."""
    images, recipe = fashion.train.images[:1300], {"model": "mlp", "width": 4, "train_share": 0.01}
    check_stream_under_meter(
        fashion.shape, 2, edgecl.Limits(buffer_examples=1200), recipe, images, [0] * 1300
    )


@pytest.mark.slow
def test_a_head_that_grows_keeps_the_mac_limit():
    recipe, shape = {"model": "mlp", "width": 8, "store": "raw", "select": "balanced"}, (1, 4, 4)
    limit = fit(recipe, shape, 1, edgecl.Limits(), METHODS).macs_per_image
    learner = edgecl.Learner(shape, 1, limits=edgecl.Limits(macs=limit), recipe=recipe)
    images, labels = patterns(400, shape, classes=40)
    with Meter() as meter:
        learner.learn(images, labels)
    assert 0.9 * 400 * limit < meter.macs <= 400 * limit


def test_the_meter_sees_tensors_arrays_and_products():
    with Meter() as meter:
        kept = torch.zeros(100, 250)
        np.zeros(400_000, np.uint8)
        kept @ kept.T
    assert meter.macs == 100 * 250 * 100
    assert meter.peak_bytes == pytest.approx(500_000, rel=0.02)
    with pytest.raises(AssertionError, match="does not know"), Meter():
        torch.cdist(kept, kept, p=1)


@pytest.mark.slow
def test_fitting_a_new_class_and_finding_copies_keep_the_limits():
    shape, labels = (3, 16, 16), [0, 1] * 250 + [2] * 20 + [0] * 20
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 16, 16, 3), np.uint8)
    images[-20:] = 100  # flat, so that JPEG leaves it as it is
    recipe, limits = {"model": "compact", "select": "balanced"}, edgecl.Limits(buffer="20KB")
    learner, _ = check_stream_under_meter(shape, 3, limits, recipe, images, labels)
    assert learner.view.costs.fitting_period
    assert learner.view.memory.exemplars.is_copy(images[-1], 0)


@pytest.mark.slow
def test_steadiness_is_given_up_only_where_nothing_else_fits():
    def fitted(ram, **fields):
        return fit({"model": "mlp", **fields}, (1, 28, 28), 10, edgecl.Limits(ram=ram), METHODS).recipe

    with pytest.raises(edgecl.DoesNotFit) as refusal:
        fitted(0, steady=True)
    least = refusal.value.needed["ram"]
    assert (fitted(least).steady, fitted(least - 1).steady) == (True, False)
