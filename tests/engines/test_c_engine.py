"""The C library as an engine, from Python. export/test_c_step.py compares its steps with PyTorch's."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from c_steps import RECIPES, SHAPE, noise, taught
from in_c import needs
from streams import patterns, state_bytes, tasks_of

import edgecl
from edgecl.export.c_project import plan_project
from edgecl.support.state import read_state

pytestmark = needs("cc")

SMALL = {"model": "compact", "width": 5, "batch": 4, "store": "raw"}


def small(engine="c", classes=4, limits=None, **recipe):
    limits = edgecl.Limits(**{"buffer": "12KB"} | (limits or {}))
    return edgecl.Learner(SHAPE, classes, limits=limits, recipe=SMALL | recipe, engine=engine)


def reopened(learner, engine, folder):
    learner.save(folder / "passed.ecl")
    return edgecl.load(folder / "passed.ecl", engine=engine)


def stored(learner, folder):
    """All of its file but the test image's logits, which each engine rounds in its own way."""
    learner.save(folder / "stored.ecl")
    _, state = read_state(folder / "stored.ecl")
    del state["photos"]["test_logits"]
    return state


def logits_of(learner):
    return np.concatenate([*learner.view.logits(noise(5))])


@pytest.mark.slow
def test_lone_images_of_one_pixel_train_as_on_pytorch():
    recipe, states = {"width": 2, "batch": 1, "method": "finetune"}, []
    for engine in ("pytorch", "c"):
        learner = edgecl.Learner(
            (1, 8, 8), 2, limits=edgecl.Limits(buffer="1KB"), recipe=recipe, engine=engine
        )
        start = {name: array.copy() for name, array in learner.view.state()["weights"].items()}
        learner.learn(patterns(2, (1, 8, 8))[0], ["a", "b"])
        assert learner.view.counters.images_trained == 2
        states.append(learner.view.state()["weights"])
    for name, array in states[0].items():
        np.testing.assert_allclose(states[1][name], array, rtol=1e-3, atol=1e-4, err_msg=name)
    assert (
        max(np.abs(array - start[name]).max() for name, array in states[1].items() if array.ndim == 4) > 1e-3
    )


@pytest.mark.slow
def test_creating_learning_predicting_saving_and_loading_never_import_torch(tmp_path):
    program = """
import sys, numpy, edgecl
images, labels = numpy.arange(0, 256, 128, "uint8").repeat(64).reshape(2, 8, 8), ["night", "day"]
learner = edgecl.Learner((1, 8, 8), 1, model="compact", limits=edgecl.Limits(buffer="9KB"), engine="c")
learner.learn([*images] * 42, labels * 42)
learner.save("cam.ecl")
learner = edgecl.load("cam.ecl", engine="c")
learner.flush()
learner.learn_task([*images] * 10, labels * 10)
learner.rehearse(2)
print(*learner.predict(images), learner.warnings(), learner.usage().macs_total > 0, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout == "night day [] True False\n", done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("model", ["compact", "mlp", "reduced-resnet18"])
def test_a_new_learner_is_the_same_under_either_engine(model, tmp_path):
    in_c, in_pytorch = (small(engine, model=model, store="jpeg") for engine in ("c", "pytorch"))
    assert (in_c.view.engine.name, in_pytorch.view.engine.name) == ("c", "pytorch")
    assert state_bytes(in_c, tmp_path) == state_bytes(in_pytorch, tmp_path)


@pytest.mark.parametrize("name", ["compact", "finetune", "frozen, latents stored", "composites"])
def test_a_state_passes_through_it_unchanged_and_the_engine_is_not_stored(name, tmp_path):
    in_pytorch = taught(RECIPES[name])
    in_c = reopened(in_pytorch, "c", tmp_path)
    np.testing.assert_equal(stored(in_c, tmp_path), stored(in_pytorch, tmp_path))
    np.testing.assert_allclose(logits_of(in_c), logits_of(in_pytorch), atol=1e-4)
    assert replace(in_c.usage(), ram_bytes=0) == replace(in_pytorch.usage(), ram_bytes=0)
    in_c.save(tmp_path / "cam.ecl")
    assert edgecl.load(tmp_path / "cam.ecl").view.engine.name == "pytorch"


def test_what_it_has_learned_goes_on_under_pytorch_as_under_c(tmp_path):
    in_c, (images, labels) = small(model="mlp"), patterns(60, SHAPE)
    in_c.learn(images[:42], labels[:42])
    in_pytorch, before = reopened(in_c, "pytorch", tmp_path), logits_of(in_c)
    for learner in (in_c, in_pytorch):
        learner.learn_task(images[42:], labels[42:])
    np.testing.assert_equal(stored(in_c, tmp_path)["buffer"], stored(in_pytorch, tmp_path)["buffer"])
    assert in_c.usage().macs_total == in_pytorch.usage().macs_total
    assert np.abs(logits_of(in_c)[:, :3] - before).max() > 1e-2
    np.testing.assert_allclose(logits_of(in_c), logits_of(in_pytorch), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "limits"),
    [({"store": "jpeg"}, {"buffer": "2KB"}), ({"method": "ace", "select": "reservoir"}, {"macs": "150K"})],
    ids=["ess on jpeg", "scarce MACs"],
)
def test_resumed_equals_unbroken_while_the_head_grows(recipe, limits, tmp_path):
    unbroken, resumed = (small("c", 3, limits, **recipe) for _ in range(2))
    images, labels = patterns(83, SHAPE)
    unbroken.learn(images, labels)
    for part in (slice(31), slice(31, 83)):
        resumed.learn(images[part], labels[part])
        resumed.predict(images[:2])
        resumed = reopened(resumed, "c", tmp_path)
    for learner in (unbroken, resumed):
        learner.learn_task(*tasks_of(SHAPE)[1])
    assert unbroken.view.costs.outputs == 4
    assert state_bytes(resumed, tmp_path) == state_bytes(unbroken, tmp_path)


@pytest.mark.slow
def test_classes_past_max_classes_are_learned_as_pytorch_learns_them():
    in_c, in_pytorch = (small(engine, 1, model="mlp") for engine in ("c", "pytorch"))
    for learner in (in_c, in_pytorch):
        learner.learn(*patterns(30, SHAPE, classes=3))
    assert in_c.classes == [0, 1, 2]
    assert in_c.usage().macs_total == in_pytorch.usage().macs_total
    np.testing.assert_allclose(logits_of(in_c), logits_of(in_pytorch), atol=1e-4)


def test_with_a_ram_limit_a_class_too_many_is_refused_and_changes_nothing(tmp_path):
    learner, (images, labels) = small("c", 2, {"ram": "1MiB"}), patterns(30, SHAPE, classes=3)
    learner.learn(images[:18], labels[:18])
    before = state_bytes(learner, tmp_path)
    with pytest.raises(edgecl.DoesNotFit, match="max_classes of at least 3"):
        learner.learn(images, labels)
    assert state_bytes(learner, tmp_path) == before


def test_a_removed_class_leaves_the_others_logits_and_the_engine():
    learner = small(model="mlp")
    learner.learn(*patterns(42, SHAPE, classes=3))
    before = logits_of(learner)
    learner.remove_class(1)
    assert (learner.classes, learner.view.engine.name) == ([0, 2], "c")
    np.testing.assert_allclose(logits_of(learner), before[:, [0, 2]], atol=1e-6)


def test_a_base_phase_is_pytorchs_and_the_rest_is_its_own(tmp_path):
    in_c, in_pytorch = (small(engine, frozen=1, base_epochs=1) for engine in ("c", "pytorch"))
    for learner in (in_c, in_pytorch):
        learner.learn_task(*tasks_of(SHAPE)[0], base=True)
    assert in_c.view.engine.name == "c"
    np.testing.assert_equal(stored(in_c, tmp_path), stored(in_pytorch, tmp_path))


@pytest.mark.slow
def test_its_ram_is_the_firmwares_and_the_least_that_it_names_is_enough(tmp_path):
    with pytest.raises(edgecl.DoesNotFit) as refusal:
        small(limits={"ram": 0})
    least = refusal.value.needed["ram"]
    for engine, ram in (("c", least - 1), ("pytorch", least)):
        with pytest.raises(edgecl.DoesNotFit, match="RAM"):
            small(engine, limits={"ram": ram})
    learner, (images, labels) = small(limits={"ram": least}), patterns(30, SHAPE)
    learner.learn(images, labels)
    assert learner.usage().ram_bytes == plan_project(learner, least).arena.ram_bytes == least
    in_pytorch = reopened(learner, "pytorch", tmp_path)
    assert in_pytorch.predict(images) == learner.predict(images)
    with pytest.raises(edgecl.DoesNotFit, match="--engine c"):
        in_pytorch.learn(images, labels)


def test_it_keeps_the_mac_and_buffer_limits_after_every_image():
    learner, (images, labels) = small(limits={"macs": "150K", "buffer": "5KB"}), patterns(120, SHAPE)
    for count, (image, label) in enumerate(zip(images, labels, strict=True), start=1):
        learner.learn([image], [label])
        assert learner.usage().macs_total <= 150_000 * count
        assert learner.usage().buffer_bits <= 8 * 5000
    learner.rehearse(1000)
    assert 0.8 * 150_000 * 120 < learner.usage().macs_total <= 150_000 * 120
    assert learner.usage().buffer_examples == 5000 // (1 + 3 * 18 * 14)


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [
        ({"method": "mir"}, "does not have the method mir"),
        ({"select": "gss"}, "does not select by gss"),
        ({"epochs": 2}, "learns from a stream"),
        ({"model": "convnet"}, "has the models"),
        ({"momentum": 0.9}, "has no momentum"),
    ],
)
def test_a_recipe_that_it_cannot_run_is_refused_with_the_reason(recipe, reason, tmp_path):
    with pytest.raises(edgecl.InputError, match=f"cannot run this recipe: it {reason}"):
        small(**recipe)
    with pytest.raises(edgecl.InputError, match=rf"passed\.ecl: .*cannot run this recipe: it {reason}"):
        reopened(small("pytorch", **recipe), "c", tmp_path)


def test_a_missing_compiler_and_an_unknown_engine_are_named(monkeypatch, tmp_path):
    with pytest.raises(edgecl.InputError, match="engine must be one of pytorch, c, not 'cuda'"):
        small("cuda")
    monkeypatch.setenv("CC", "no-such-compiler")
    for attempt in (small, lambda: reopened(small("pytorch"), "c", tmp_path)):
        with pytest.raises(edgecl.InputError, match=r"no C compiler 'no-such-compiler'.*apt install gcc"):
            attempt()
