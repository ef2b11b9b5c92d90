import signal
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from streams import patterns, state_bytes

import edgecl

SHAPE = (3, 12, 12)
RECIPES = {
    "default": {"model": "compact", "width": 4},
    "resnet": {"width": 2, "method": "ace", "select": "reservoir", "batch": 7},
    "thesis": {"preset": "ess-mnist", "width": 8},
    "part of the stream": {"model": "mlp", "width": 8, "train_share": 0.4, "select": "balanced", "batch": 3},
    "finetune": {"model": "compact", "width": 4, "method": "finetune"},
}


def small(recipe="default", max_classes=4, seed=0, **limits):
    limits = edgecl.Limits(**{"buffer": "2KB" if recipe != "thesis" else "9KB"} | limits)
    return edgecl.Learner(SHAPE, max_classes, seed, limits=limits, recipe=RECIPES[recipe])


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@settings(max_examples=4)
@given(cuts=st.lists(st.integers(0, 83), min_size=1, max_size=4))
def test_cuts_saves_and_predictions_do_not_change_a_bit(recipe, tmp_path_factory, cuts):
    """The head starts too small, so it also grows on the way."""
    folder, (images, labels) = tmp_path_factory.mktemp("cuts"), patterns(83)
    whole, cut = small(recipe, max_classes=2), small(recipe, max_classes=2)
    whole.learn(images, labels)
    for start, end in pairwise([0, *sorted([*cuts, 47]), 83]):
        cut.learn(images[start:end], labels[start:end])
        if cut.classes:
            cut.predict(images[:3])
        cut.save(folder / "between.ecl")
        cut = edgecl.load(folder / "between.ecl")
    assert state_bytes(cut, folder) == state_bytes(whole, folder)


def test_the_seed_decides_everything_and_global_generators_nothing(tmp_path):
    states = []
    for seed, global_seed in ((0, 1), (0, 2), (1, 1)):
        before = torch.manual_seed(global_seed).get_state()
        learner = small(seed=seed)
        learner.learn(*patterns(30))
        states.append(state_bytes(learner, tmp_path))
        assert torch.equal(torch.get_rng_state(), before)
    assert states[0] == states[1] != states[2]


@pytest.mark.slow
@pytest.mark.parametrize("names", [["cat", "Bär", "7", ""], [7, 1000, -3, 2**70]])
def test_labels_come_back_as_they_were_given(names, tmp_path):
    (images, labels), numbered, named = patterns(200), small("thesis"), small("thesis")
    images //= 4
    images[np.arange(200), labels] = 255  # a bright row for each class, as the MLP confuses brightnesses
    numbered.learn(images, labels)
    named.learn(images, [names[label] for label in labels])
    named.save(tmp_path / "named.ecl")
    answers = edgecl.load(tmp_path / "named.ecl").predict(images)
    assert named.classes == names
    assert answers == [names[label] for label in numbered.predict(images)]
    assert set(answers) == set(names)


def test_images_wait_for_a_full_step_or_a_flush():
    learner, (images, labels) = small(), patterns(13)
    learner.learn(images[:9], labels[:9])
    assert (learner.usage().macs_total, learner.usage().buffer_examples) == (0, 0)
    learner.learn(images[9:], labels[9:])
    assert learner.usage().buffer_examples == 10
    learner.flush()
    flushed = learner.usage()
    learner.flush()
    assert flushed == learner.usage()
    assert flushed.buffer_examples == learner.view.counters.images_trained == 13


def test_flushing_after_every_image_still_trains_on_each():
    recipe = {"model": "mlp", "replay": 2, "store": "raw", "select": "balanced"}
    learner, (images, labels) = edgecl.Learner(SHAPE, recipe=recipe), patterns(50)
    for image, label in zip(images, labels, strict=True):
        learner.learn([image], [label])
        learner.flush()
    assert learner.view.counters.images_trained == 50
    assert learner.usage().macs_total > 55 * learner.view.costs.batch_macs(1, 0)  # and replays


def test_a_callers_inference_mode_changes_nothing(tmp_path):
    (images, labels), expected = patterns(40), small(max_classes=1)
    expected.learn(images, labels)
    with torch.inference_mode():
        small(max_classes=1).save(tmp_path / "new.ecl")
        learner = edgecl.load(tmp_path / "new.ecl")
        learner.learn(images[:30], labels[:30])
    learner.learn(images[30:], labels[30:])
    assert state_bytes(learner, tmp_path) == state_bytes(expected, tmp_path)


@pytest.mark.parametrize("how", ["learn", "learn_task"])
def test_one_image_that_shrinks_to_one_pixel_is_trained_on(how):
    learner = edgecl.Learner((1, 8, 8), recipe={"width": 2, "batch": 1, "method": "finetune"})
    images, labels = patterns(2, (1, 8, 8))[0], ["a", "b"]
    learner.learn(images[:1], labels[:1])
    before = learner.view.state()["weights"]["head.bias"].copy()
    getattr(learner, how)(images[1:], labels[1:])
    weights = learner.view.state()["weights"]
    assert learner.view.counters.images_trained == 2
    assert weights["head.bias"][1] > before[1]
    assert all(np.isfinite(array).all() for array in weights.values())


@pytest.mark.slow
def test_a_class_taught_with_few_photos_is_not_hidden_by_the_average(fashion):
    learner = edgecl.Learner(fashion.shape, model="compact")
    old, new = fashion.train.take(fashion.train.labels < 4), fashion.train.take(fashion.train.labels == 7)
    learner.learn(old.images, old.labels)
    learner.learn(new.images[:100], new.labels[:100])
    assert np.mean(np.array(learner.predict(fashion.test.images[fashion.test.labels == 7])) == 7) > 0.7


def test_arrays_lists_tensors_and_photos_are_the_same_images(tmp_path):
    images, labels = patterns(20)
    states = set()
    for form in (
        images,
        list(images),
        torch.from_numpy(images),
        [Image.fromarray(image) for image in images],
        np.asfortranarray(images),
    ):
        learner = small()
        learner.learn(form, np.array(labels, np.uint8))
        states.add(state_bytes(learner, tmp_path))
    assert len(states) == 1
    assert learner.predict([]) == []


GOOD = patterns(25)[0]


@pytest.mark.parametrize(
    ("images", "labels", "error", "message"),
    [
        (GOOD / 255, [0] * 25, edgecl.InputError, "must be uint8"),
        (GOOD.transpose(0, 3, 1, 2), [0] * 25, edgecl.InputError, "must be 12x12x3"),
        (GOOD[..., 0], [0] * 25, edgecl.InputError, "must be 12x12x3"),
        (GOOD[0, :, :, 0], [0], edgecl.InputError, "N x H x W"),
        ([*GOOD, GOOD[0, :5]], [0] * 26, edgecl.InputError, "image 25"),
        ([*GOOD, Image.new("F", (4, 4))], [0] * 26, edgecl.InputError, "32 bits"),
        (Image.new("L", (4, 4)), [0], edgecl.InputError, "a list of images"),
        (iter(GOOD), [0] * 25, edgecl.InputError, "a list of images"),
        (GOOD, [0] * 24, edgecl.InputError, "25 images and 24 labels"),
        (GOOD, [3] * 24 + ["cat"], edgecl.InputError, "all text or all whole"),
        (GOOD, ["cat"] * 25, edgecl.InputError, "all text or all whole"),
        (GOOD, [0] * 24 + [0.5], edgecl.InputError, "text or a whole number"),
        (GOOD[:3], "cat", edgecl.InputError, "a list with one label"),
        (GOOD, [3] * 24 + [4], edgecl.DoesNotFit, "max_classes of at least 5"),
    ],
)
def test_a_call_that_raises_changes_nothing(images, labels, error, message, tmp_path):
    learner = small(ram="1MiB")
    learner.learn(GOOD[:13], [0, 1, 2] * 4 + [0])
    before = state_bytes(learner, tmp_path)
    with pytest.raises(error, match=message):
        learner.learn(images, labels)
    assert state_bytes(learner, tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"input_shape": (32, 32, 3)}, "channels"),
        ({"input_shape": (3, 4, 4)}, "at least 8x8"),
        ({"input_shape": (3, 5000, 32)}, "side"),
        ({"max_classes": 0}, "max_classes"),
        ({"seed": -1}, "seed"),
        ({"model": "vgg"}, "model must be one of"),
        ({"limits": {"ram": "8MiB"}}, "edgecl.Limits"),
        ({"recipe": {"width": 1000}}, "at most 500,000,000 bytes"),
        ({"recipe": 3}, "mapping"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(edgecl.InputError, match=message):
        edgecl.Learner(**arguments)


def test_predicting_before_learning_is_an_error():
    with pytest.raises(edgecl.InputError, match="seen no images"):
        small().predict(GOOD)


def test_ctrl_c_in_a_step_leaves_a_learner_that_took_a_whole_prefix(tmp_path, monkeypatch):
    images, labels = patterns(40)
    expected, learner = small(), small()
    expected.learn(images[:10], labels[:10])
    gradient = learner.view.engine.trainer.loss.gradient

    def interrupted(logits, targets):
        signal.raise_signal(signal.SIGINT)
        return gradient(logits, targets)

    monkeypatch.setattr(learner.view.engine.trainer.loss, "gradient", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with pytest.raises(KeyboardInterrupt):
        learner.learn(images, labels)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert state_bytes(learner, tmp_path) == state_bytes(expected, tmp_path)


def test_a_diverged_learner_does_not_replace_a_good_file(tmp_path):
    learner = edgecl.Learner(SHAPE, model="mlp")
    before = state_bytes(learner, tmp_path)
    learner.view.engine.trainer.weights["hidden0.dense.weight"].fill_(1e30)
    learner.view.engine.trainer.weights["hidden1.dense.weight"].fill_(1e30)
    learner.learn(*patterns(20))
    for use in (lambda: learner.save(tmp_path / "compared.ecl"), lambda: learner.predict(GOOD)):
        with pytest.raises(edgecl.InputError, match="diverged"):
            use()
    assert (tmp_path / "compared.ecl").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("store", ["raw", "jpeg"])
def test_state_and_work_stay_flat_as_the_stream_grows(store, tmp_path):
    recipe = {"model": "mlp", "width": 8, "store": store}
    learner = edgecl.Learner(SHAPE, limits=edgecl.Limits(buffer_examples=40), recipe=recipe)
    images, labels = patterns(300)
    sizes, spent = [], [0]
    for _ in range(8):
        learner.learn(images, labels)
        sizes.append(len(state_bytes(learner, tmp_path)))
        spent.append(learner.usage().macs_total)
    assert max(sizes) < 1.01 * min(sizes)
    assert np.diff(spent)[-1] == pytest.approx(np.diff(spent)[1], rel=0.05)
