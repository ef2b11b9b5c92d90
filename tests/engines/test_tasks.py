"""Learning a task at a time: online and offline, with a base phase, in each scenario."""

import json

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import TASK_RECIPES, state_bytes, tasks_of

import edgecl
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.export.runtime import run_onnx
from edgecl.support.generator import Generator

SHAPE = (3, 12, 12)
SMALL = {"model": "compact", "width": 4}


def learner_for(recipe, classes=6, **limits):
    return edgecl.Learner(SHAPE, classes, recipe=SMALL | recipe, limits=edgecl.Limits(buffer="9KB", **limits))


@pytest.mark.slow
@pytest.mark.parametrize("name", TASK_RECIPES)
def test_a_save_between_tasks_changes_no_bit_and_the_onnx_file_agrees(name, tmp_path):
    unbroken, resumed = learner_for(TASK_RECIPES[name]), learner_for(TASK_RECIPES[name])
    for index, task in enumerate(tasks_of(SHAPE, tasks=3)):
        for learner in (unbroken, resumed):
            learner.learn_task(*task, base="base" in name and not index)
        resumed.save(tmp_path / "cam.ecl")
        resumed = edgecl.load(tmp_path / "cam.ecl")
    assert state_bytes(resumed, tmp_path) == state_bytes(unbroken, tmp_path)
    assert resumed.usage() == unbroken.usage()
    which = 2 if resumed.recipe["scenario"] == "task" else None
    edgecl.export_onnx(resumed, tmp_path / "cam.onnx", task=which)
    content = (tmp_path / "cam.onnx").read_bytes()
    classes = json.loads(onnx.load_from_string(content).metadata_props[0].value)
    assert [classes[place] for place in run_onnx(content, task[0], 8).argmax(axis=1)] == resumed.predict(
        task[0], which
    )


def accuracies(fashion, recipe, groups=((0, 1), (7, 8), (5, 6))):
    """On each task, after all."""
    learner, tests = edgecl.Learner(fashion.shape, 6, recipe={"model": "mlp", "width": 32} | recipe), []
    for classes in groups:
        train, test = (split.take(np.isin(split.labels, classes)) for split in (fashion.train, fashion.test))
        learner.learn_task(train.images, train.labels)
        tests.append(test)
    told = recipe.get("scenario") == "task"
    return [np.mean(learner.predict(t.images, i if told else None) == t.labels) for i, t in enumerate(tests)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"epochs": 2},
        {"method": "dpncl"},
        {"method": "dpncl", "epochs": 2},
        {"method": "distill", "epochs": 2},
        {"method": "joint", "epochs": 2},
        {"method": "finetune", "scenario": "task"},
        {"method": "freeze", "scenario": "task"},
    ],
    ids=str,
)
def test_every_task_is_remembered(fashion, recipe):
    scores = accuracies(fashion, recipe)
    assert min(scores) > 0.3
    assert np.mean(scores) > 0.65


@pytest.mark.slow
def test_finetuning_forgets(fashion):
    first, _, last = accuracies(fashion, {"method": "finetune", "epochs": 2})
    assert first < 0.1 < 0.9 < last


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 2])
def test_freeze_moves_only_the_head_after_the_first_task(epochs):
    learner = learner_for({"method": "freeze", "epochs": epochs, "momentum": 0.9})
    first, second = tasks_of(SHAPE)
    learner.learn_task(*first)
    spent, weights = learner.usage().macs_total, learner.view.engine.trainer.weights
    before = {name: tensor.clone() for name, tensor in weights.items()}
    learner.learn_task(*second)
    assert [name for name in weights if not torch.equal(weights[name], before[name])] == [
        "head.weight",
        "head.bias",
    ]
    assert learner.usage().macs_total - spent < 0.5 * spent


def test_joint_keeps_every_image_past_the_buffer_limit():
    learner, tasks = learner_for({"method": "joint"}), tasks_of(SHAPE, tasks=3)
    for task in tasks:
        learner.learn_task(*task)
    memory = learner.view.memory
    stored = {memory.example(slot)[0].tobytes() for slot in range(len(memory))}
    assert stored == {image.tobytes() for images, _ in tasks for image in images}
    assert learner.usage().buffer_bits == 8 * 72 * (1 + 432)


def test_each_epoch_reads_each_image_once_and_the_rate_drops(monkeypatch):
    calls, (images, labels) = [], tasks_of(SHAPE, per_class=20)[0]
    monkeypatch.setattr(Trainer, "train", lambda _, *arguments: calls.append(arguments))
    learner_for({"epochs": 5, "store": "raw", "learning_rate": 0.5}).learn_task(images, labels)
    read = [image.tobytes() for call in calls for image in call[0]]
    assert sorted(read[40:80]) == sorted(image.tobytes() for image in images)
    assert read[:40] != read[40:80]
    assert [call[3] for call in calls] == [0.5] * 7 + [0.05] * 3


@given(count=st.integers(0, 600), seed=st.integers(0, 99))
def test_a_permutation_has_each_number_once(count, seed):
    assert sorted(Generator(seed, "order").permutation(count)) == list(range(count))


def test_a_permutation_mixes_a_task_that_is_sorted_by_class():
    halves = np.array(list(Generator(0, "order").permutation(10_000))) // 5000
    assert halves.reshape(-1, 20).sum(axis=1).var() == pytest.approx(5, rel=0.2)  # binomial


@pytest.mark.slow
def test_the_task_scenario_gives_a_reused_label_a_new_output():
    learner = learner_for({"scenario": "task", "epochs": 100, "store": "raw", "crop": 0, "average": 0})
    tasks = [(images, ["no"] * 12 + ["yes"] * 12) for images, _ in tasks_of(SHAPE)]
    for task in tasks:
        learner.learn_task(*task)
    assert learner.classes == ["no", "yes", "no", "yes"]
    assert [learner.predict(images, task=index) for index, (images, _) in enumerate(tasks)] == [
        tasks[0][1]
    ] * 2
    for task, cause in ((None, "say which task: 0 to 1"), (2, "from 0 to 1")):
        with pytest.raises(edgecl.InputError, match=cause):
            learner.predict(tasks[0][0], task)


@pytest.mark.slow
def test_the_base_phase_is_outside_the_mac_limit_and_comes_first():
    learner, (base, later) = learner_for({}, macs="100K"), tasks_of(SHAPE)
    learner.learn_task(*base, base=True)
    assert learner.usage().base_macs > 5 * 24 * 40_000 > 0 == learner.usage().macs_total
    learner.learn(*later)
    assert 0 < learner.usage().macs_total <= 24 * 100_000
    with pytest.raises(edgecl.InputError, match="comes first"):
        learner.learn_task(*base, base=True)


@pytest.mark.slow
def test_a_task_too_dear_is_refused_with_the_macs_that_would_do(tmp_path):
    recipe, task = TASK_RECIPES["ccmcl"], tasks_of(SHAPE)[0]
    learner = learner_for(recipe, macs="100K")
    before = state_bytes(learner, tmp_path)
    with pytest.raises(edgecl.DoesNotFit, match="MACs an image") as refusal:
        learner.learn_task(*task)
    assert state_bytes(learner, tmp_path) == before
    needed = refusal.value.needed["macs"]
    with pytest.raises(edgecl.DoesNotFit):
        learner_for(recipe, macs=needed - 1).learn_task(*task)
    learner = learner_for(recipe, macs=needed)
    learner.learn_task(*task)
    assert 24 * (needed - 1) < learner.usage().macs_total <= 24 * needed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["online", "dpncl, noos", "joint", "base, composite+jpeg"])
def test_a_task_that_is_interrupted_or_diverges_changes_nothing(name, tmp_path, monkeypatch):
    learner, (first, second) = learner_for(TASK_RECIPES[name]), tasks_of(SHAPE)
    learner.learn_task(*first, base="base" in name)
    if not learner.view.recipe.needs_tasks:
        learner.learn(first[0][:3], first[1][:3])  # these wait
    before, train = state_bytes(learner, tmp_path), Trainer.train

    def interrupted(trainer, *arguments):
        train(trainer, *arguments)
        raise KeyboardInterrupt

    def diverging(trainer, *arguments):
        trainer.weights["head.bias"].fill_(torch.nan)

    for fault, error in ((interrupted, KeyboardInterrupt), (diverging, edgecl.InputError)):
        monkeypatch.setattr(Trainer, "train", fault)
        with pytest.raises(error):
            learner.learn_task(*second)
        assert state_bytes(learner, tmp_path) == before


@pytest.mark.parametrize(
    ("recipe", "cause"),
    [
        ({"method": "ccmcl", "select": "ess"}, "select ess picks among real images"),
        ({"select": "none"}, "select cannot be none"),
        ({"method": "dcgm", "store": "jpeg"}, "retrains on store composite"),
        ({"method": "finetune", "store": "composite"}, "keeps no buffer"),
        ({"method": "ccmcl", "scenario": "domain"}, "every class returns"),
        ({"method": "ccmcl", "start": "random", "restarts": 0}, "would stay noise"),
        ({"method": "dpncl", "prior": True}, "a prior of its own"),
        ({"method": "dpncl", "retrain": True}, "buffer alone"),
        ({"method": "joint", "select": "ess"}, "keeps every image"),
        ({"epochs": 3, "offline": False}, "epochs = 3 needs a whole task"),
        ({"epochs": 3, "task_steps": 9}, "both say how long"),
        ({"bits": 6}, "32, 16, 8 or 4"),
    ],
)
def test_a_recipe_that_makes_no_sense_is_refused(recipe, cause):
    with pytest.raises(edgecl.InputError, match=cause):
        learner_for(recipe)


@pytest.mark.parametrize(
    "recipe", [{"method": "ccmcl"}, {"method": "freeze"}, {"epochs": 2}, {"scenario": "task"}]
)
def test_a_task_method_refuses_a_stream(recipe):
    with pytest.raises(edgecl.InputError, match="a stream has none; call learn_task"):
        learner_for(recipe).learn(*tasks_of(SHAPE)[0])


def test_an_empty_task_and_a_task_number_outside_the_task_scenario_are_refused():
    learner, (images, labels) = learner_for({}), tasks_of(SHAPE)[0]
    with pytest.raises(edgecl.InputError, match="at least one image"):
        learner.learn_task([], [])
    learner.learn_task(images, labels)
    with pytest.raises(edgecl.InputError, match="for the task scenario"):
        learner.predict(images, task=0)


@pytest.mark.slow
def test_batchnorm_keeps_up_with_a_short_task():
    (images, labels), scores = tasks_of((3, 8, 8), tasks=1, per_task=3, per_class=10)[0], []
    for seed in range(4):
        learner = edgecl.Learner((3, 8, 8), 3, seed, recipe={"width": 4, "epochs": 5})
        learner.learn_task(images, labels)
        scores.append(np.mean(np.equal(learner.predict(images), labels)))
    assert np.mean(scores) > 0.8


@pytest.mark.slow
def test_a_base_phase_gives_batchnorm_two_images_where_the_stream_has_one():
    learner = edgecl.Learner((3, 8, 8), 2, recipe={"width": 2, "method": "finetune", "batch": 1})
    images, labels = tasks_of((3, 8, 8), per_class=2)[0]
    learner.learn_task(images, labels, base=True)
    assert set(learner.predict(images)) <= {0, 1}


def test_a_growing_memory_takes_its_share_of_each_domain():
    learner, (images, labels) = (
        learner_for({"offline": True, "store": "raw", "keep_per_class": 3}),
        tasks_of(SHAPE)[0],
    )
    for domain in (images, 255 - images):
        learner.learn_task(domain, labels)
    memory = learner.view.memory
    assert (
        sorted(memory.example(slot)[0].mean() > 128 for slot in range(len(memory)))
        == [False] * 6 + [True] * 6
    )


def test_more_base_classes_than_were_planned_for_and_a_bad_resume_folder_are_refused(tmp_path):
    learner, task = (
        learner_for(TASK_RECIPES["base, composite+jpeg"], classes=2),
        tasks_of(SHAPE, per_task=3)[0],
    )
    with pytest.raises(edgecl.DoesNotFit, match="max_classes of at least 4"):
        learner.learn_task(*task, base=True)
    (tmp_path / "file").touch()
    for resume, cause in ((123, "path of a folder"), (tmp_path / "file", "is a file")):
        with pytest.raises(edgecl.InputError, match=cause):
            learner.learn_task(*task, base=True, resume=resume)


@pytest.mark.slow
def test_the_average_is_of_use_after_a_short_first_task(fashion):
    train, test = (split.take(np.isin(split.labels, (1, 7))) for split in (fashion.train, fashion.test))
    learner = edgecl.Learner(fashion.shape, recipe={"model": "compact", "offline": True})
    learner.learn_task(train.images[:400], train.labels[:400])
    assert np.mean(learner.predict(test.images) == test.labels) > 0.95
