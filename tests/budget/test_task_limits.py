"""The limits hold for whole tasks too: measured <= predicted <= limit, under the independent meter."""

import random

import pytest
from metered import check_tasks_under_meter
from streams import TASK_RECIPES, tasks_of

import edgecl
from edgecl.budget.fit import fit
from edgecl.budget.precheck import Precheck
from edgecl.methods.registry import METHODS

pytestmark = pytest.mark.usefixtures("short_start")

SHAPES = [(3, 24, 24), (1, 28, 28), (3, 17, 25)]


@pytest.mark.slow
@pytest.mark.parametrize("name", TASK_RECIPES)
def test_each_kind_of_task_keeps_the_tightest_limits_that_it_is_given(name):
    draw, base = random.Random(name), "base" in name
    shape, classes = draw.choice(SHAPES), draw.choice([4, 12])
    recipe = {"model": "compact", "width": 12, "method": "replay", "batch": 6} | TASK_RECIPES[name]
    tasks, buffer = tasks_of(shape, per_class=9), classes * 2500
    ram = fit(recipe, shape, classes, edgecl.Limits(buffer=buffer), METHODS).ram_bytes
    with pytest.raises(edgecl.DoesNotFit) as refusal:
        fit(recipe, shape, classes, edgecl.Limits(buffer=buffer, ram=0), METHODS)
    ram = draw.choice([ram, (ram + refusal.value.needed["ram"]) // 2])
    costs = fit(recipe, shape, classes, edgecl.Limits(buffer=buffer, ram=ram), METHODS)
    macs = costs.macs_per_image
    costs = fit(recipe, shape, classes, edgecl.Limits(buffer=buffer, ram=ram, macs=macs), METHODS)
    try:
        Precheck(costs, edgecl.Limits(buffer=buffer, macs=macs)).check_run(
            [labels for _, labels in tasks], base
        )
    except edgecl.DoesNotFit as refusal:
        macs = refusal.needed["macs"]
    check_tasks_under_meter(
        shape, classes, edgecl.Limits(buffer=buffer, ram=ram, macs=macs), recipe, tasks, base
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"real_batch": 40, "proxy_width": 12, "examples_per_component": 1},
        {"proxy_width": 12, "bits": 16, "start": "random"},
        {"proxy_width": 40, "real_batch": 2, "examples_per_component": 1, "bits": 32},
        {"restarts": 0, "examples_per_component": 12},
        {"restarts": 0, "examples_per_component": 1, "component_size": 1},
    ],
    ids=str,
)
def test_condensation_is_counted_where_it_sets_the_peak(changes):
    recipe = TASK_RECIPES["ccmcl"] | {"width": 2, "batch": 1, "matches": 1} | changes
    learner = check_tasks_under_meter(
        SHAPES[0], 4, edgecl.Limits(buffer="40KB"), recipe, tasks_of(SHAPES[0], per_class=5)
    )
    assert "condensation" in learner.view.costs.ram


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dpncl", "distill"])
def test_a_teacher_with_many_classes_is_counted(method):
    recipe = {
        "model": "mlp",
        "width": 30,
        "method": method,
        "offline": True,
        "batch": 40,
        "select": "balanced",
    }
    tasks = tasks_of((1, 16, 16), tasks=1, per_task=200, per_class=1)
    tasks = [
        (images[part], labels[part]) for images, labels in tasks for part in (slice(195), slice(195, None))
    ]
    check_tasks_under_meter((1, 16, 16), 200, edgecl.Limits(buffer="20KB"), recipe | {"store": "raw"}, tasks)


@pytest.mark.slow
def test_ram_does_not_grow_with_the_task():
    recipe = {"model": "mlp", "width": 30, "method": "replay", "offline": True, "store": "raw", "batch": 50}
    tasks = tasks_of((1, 12, 12), tasks=1, per_class=1500)
    check_tasks_under_meter(
        (1, 12, 12), 2, edgecl.Limits(buffer="1KB"), recipe | {"keep_per_class": 2}, tasks
    )


@pytest.mark.slow
def test_too_few_macs_for_every_epoch_shorten_the_training():
    recipe = {"model": "compact", "width": 12, "method": "replay", "epochs": 4, "batch": 6}
    half = fit(recipe, SHAPES[1], 4, edgecl.Limits(), METHODS).macs_per_image // 2
    learner = check_tasks_under_meter(SHAPES[1], 4, edgecl.Limits(macs=half), recipe, tasks_of(SHAPES[1]))
    assert 0.4 < learner.recipe["train_share"] < 0.5


@pytest.mark.slow
def test_a_buffer_far_larger_than_the_ram_is_never_copied(tmp_path):
    recipe = {
        "model": "mlp",
        "width": 4,
        "method": "replay",
        "store": "raw",
        "select": "balanced",
        "batch": 2,
    }
    tasks = tasks_of((1, 16, 16), tasks=2, per_class=200)
    tasks[1] = tasks[1][0][:5], tasks[1][1][:5]
    check_tasks_under_meter((1, 16, 16), 4, edgecl.Limits(buffer="110KB", ram="50KB"), recipe, tasks)
    recipe = {"model": "mlp", "width": 2, "method": "ccmcl", "batch": 1, "task_steps": 1, "restarts": 0}
    recipe |= {"bits": 32, "component_size": 1, "examples_per_component": 1}
    tasks = tasks_of((1, 16, 16), tasks=2, per_task=30, per_class=1)
    check_tasks_under_meter(
        (1, 16, 16), 60, edgecl.Limits(buffer="130KB", ram="50KB"), recipe, tasks, resume=tmp_path
    )


def test_epochs_are_cut_short_for_a_head_that_has_grown_and_for_a_tiny_task():
    recipe = {"model": "mlp", "width": 8, "store": "raw", "epochs": 2}
    learner = edgecl.Learner((1, 8, 8), 2, recipe=recipe, limits=edgecl.Limits(macs=3000))
    for count, task in enumerate(tasks_of((1, 8, 8), tasks=14, per_class=3), start=1):
        learner.learn_task(*task)
        assert learner.usage().macs_total <= 3000 * 6 * count
    assert learner.usage().macs_total > 0.7 * 3000 * 6 * 14
