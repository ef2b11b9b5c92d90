"""`Learner` with a backbone, as a program uses it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from in_c import needs
from network_files import onnx_classifier
from with_backbone import SHAPE, SMALL, groceries, probabilities, small_learner, taught

import edgecl
from edgecl import DoesNotFit, InputError, Learner, Limits
from edgecl.support.state import encode_state, read_state

IMAGES, LABELS = groceries()
STORED = Path(__file__).parents[1] / "states"
in_c = pytest.param("c", marks=[needs("cc"), pytest.mark.slow])


@pytest.mark.slow
def test_ten_real_photos_a_class_are_learned():
    learner = Learner(backbone="mobilenetv3-small", limits=Limits(ram="128KiB", macs="20M"))
    assert learner.input_shape == (3, 96, 96)
    learner.learn(*groceries("train", (3, 96, 96)))
    learner.flush()
    images, labels = groceries("test", (3, 96, 96))
    assert np.mean(np.array(learner.predict(images)) == labels) > 0.7
    usage = learner.usage()
    assert usage.ram_bytes <= 128 * 1024
    assert usage.macs_total <= 80 * 20e6


def test_the_order_of_teaching_does_not_matter():
    order = np.argsort(LABELS, kind="stable")
    by_class = taught(IMAGES[order], [LABELS[row] for row in order])
    np.testing.assert_allclose(probabilities(by_class), probabilities(taught(IMAGES, LABELS)), atol=1e-6)


@pytest.mark.parametrize("engine", ["pytorch", in_c])
def test_undo_and_removal_give_the_learner_that_never_saw_the_photos(engine):
    learner = taught(IMAGES[:60], LABELS[:60], engine=engine)
    learner.learn(IMAGES[60:63], ["typo", LABELS[0], "typo"])
    learner.undo(3)
    assert "typo" not in learner.classes
    assert np.array_equal(probabilities(learner), probabilities(taught(IMAGES[:60], LABELS[:60])))

    learner.remove_class(gone := LABELS[0])
    learner.learn(IMAGES[70:71], ["new"])  # in C it takes the label that was freed
    rows = [row for row in range(60) if LABELS[row] != gone]
    never = taught(IMAGES[[*rows, 70]], [*(LABELS[row] for row in rows), "new"])
    learner.flush()
    assert learner.view.head_state["records"].tobytes() == never.view.head_state["records"].tobytes()
    assert learner.classes == never.classes
    assert np.array_equal(probabilities(learner), probabilities(never))


def test_an_undo_past_an_eviction_or_a_removal_is_refused_and_changes_nothing():
    full, edited = taught(IMAGES, LABELS, buffer_examples=40), taught(IMAGES, LABELS)
    edited.remove_class(LABELS[0])
    for learner in (full, edited):
        before = learner.view.encoded()
        with pytest.raises(InputError, match="an eviction or a removal"):
            learner.undo(1)
        assert learner.view.encoded() == before
    assert full.usage().buffer_examples == 40


def test_everything_can_be_undone_and_the_learner_starts_again(tmp_path):
    learner = taught(IMAGES[:3], ["a", "b", "a"])
    learner.undo(3)
    learner.save(tmp_path / "empty.ecl")
    learner = edgecl.load(tmp_path / "empty.ecl")
    with pytest.raises(InputError, match="no labels"):
        learner.predict(IMAGES[:1])
    learner.learn(IMAGES[:1], [7])
    assert learner.predict(IMAGES[1:2]) == [7]


@pytest.mark.parametrize("engine", ["pytorch", in_c])
@pytest.mark.parametrize("limits", [{}, {"macs": "1.2M", "buffer_examples": 30}])
def test_resumed_equals_unbroken_on_either_engine(engine, limits, tmp_path):
    unbroken, first = taught(IMAGES, LABELS, max_classes=3, **limits), small_learner(max_classes=3, **limits)
    first.learn(IMAGES[:5], LABELS[:5])
    first.save(tmp_path / "cam.ecl")
    resumed = edgecl.load(tmp_path / "cam.ecl", engine=engine)
    resumed.learn(IMAGES[5:], LABELS[5:])
    resumed.flush()
    assert resumed.view.encoded() == unbroken.view.encoded()
    assert np.array_equal(resumed.embed(IMAGES[:4]), unbroken.embed(IMAGES[:4]))


def test_with_a_flush_for_each_photo_the_macs_hold_and_every_photo_counts():
    limit = small_learner(buffer_examples=40).view.macs_per_image // 2
    with pytest.raises(DoesNotFit) as refusal:
        small_learner(macs=limit // 4, buffer_examples=40)
    learner = small_learner(macs=(limit := refusal.value.needed["macs"]), buffer_examples=40)
    before = None
    for count, (image, label) in enumerate(zip(IMAGES[:50], LABELS, strict=False), 1):
        learner.learn([image], [label])
        learner.flush()
        assert learner.usage().macs_total <= count * limit
        now = learner.view.test_logits()
        assert before is None or not np.array_equal(before, now)
        before = now


def test_unknown_images_are_rejected_and_known_ones_are_not():
    learner = taught(IMAGES, LABELS)
    noise = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
    assert learner.predict(noise, reject_unknown=True) == [None] * 10
    assert None not in learner.predict(noise)
    assert learner.predict(IMAGES, reject_unknown=True).count(None) <= 8


@pytest.mark.parametrize("how", [{"recipe": SMALL}, {"model": "compact"}])
def test_probabilities_and_embeddings_agree_with_predictions(how):
    learner = Learner(SHAPE, **how)
    learner.learn(IMAGES[:40], LABELS[:40])
    chances = learner.predict_proba(IMAGES[:20])
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert [learner.classes[at] for at in chances.argmax(axis=1)] == learner.predict(IMAGES[:20])
    features = learner.embed(IMAGES[:20])
    assert (features.dtype, features.ndim, len(np.unique(features, axis=0))) == (np.float32, 2, 20)
    assert learner.embed([]).shape == (0, features.shape[1])
    assert learner.predict_proba([]).shape == (0, len(learner.classes))


def test_a_trained_network_says_what_needs_a_backbone():
    learner = Learner(SHAPE, model="mlp")
    learner.learn(IMAGES[:10], LABELS[:10])
    with pytest.raises(InputError, match="undo needs a backbone"):
        learner.undo(1)
    with pytest.raises(InputError, match="needs a backbone"):
        learner.predict(IMAGES[:1], reject_unknown=True)


@pytest.mark.parametrize("engine", ["pytorch", in_c])
def test_features_take_vectors_and_bad_ones_change_nothing(engine):
    generator = np.random.default_rng(0)
    centres, labels = generator.normal(0, 3, (3, 20)), np.arange(30) % 3
    learner = Learner((20,), backbone="features", engine=engine)
    learner.learn(centres[labels] + generator.normal(size=(30, 20)), labels)
    assert learner.predict(centres.tolist()) == [0, 1, 2]
    before = learner.view.encoded()
    for vectors, cause in [
        ([[0.0] * 20, [0.0] * 19], "differ in length"),
        (np.zeros((2, 21)), "20 numbers"),
        ([[0.0] * 20, [np.nan] * 20], "vector 1 has a NaN"),
        (np.full((2, 20), 1e300), "past float32"),
        (IMAGES[:2], "20 numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            learner.learn(vectors, [5, 6])
        with pytest.raises(InputError, match=cause):
            learner.predict(vectors)
    assert learner.view.encoded() == before


def test_one_class_too_many_is_refused_under_a_ram_limit():
    learner = taught(IMAGES[:2], ["a", "b"], max_classes=2, ram="128KiB")
    before = learner.view.encoded()
    with pytest.raises(DoesNotFit) as refusal:
        learner.learn(IMAGES[:2], ["a", "c"])
    assert refusal.value.needed == {"max_classes": 3}
    assert learner.view.encoded() == before


def test_a_base_phase_is_outside_the_limit_on_macs_and_leaves_an_exact_head():
    learner = small_learner(macs=small_learner().view.macs_per_image)
    learner.learn_task(IMAGES, LABELS, base=True)
    usage = learner.usage()
    assert (usage.macs_total, learner.view.counters.balance) == (0, 0)
    assert usage.base_macs > 80 * learner.view.plan.backbone.macs
    assert np.array_equal(probabilities(learner), probabilities(taught(IMAGES, LABELS)))


@pytest.mark.slow
def test_a_float_file_is_quantised_on_the_first_photos_and_then_needs_no_file(tmp_path):
    learner = Learner(backbone=(path := onnx_classifier(tmp_path / "net.onnx")))
    images, labels = groceries("train", learner.input_shape)
    drawn = learner.embed(images[:4])
    learner.learn(images, labels)
    calibrated = learner.embed(images[:4])
    assert not np.array_equal(drawn, calibrated)
    learner.save(tmp_path / "cam.ecl")
    path.unlink()
    learner = edgecl.load(tmp_path / "cam.ecl")
    learner.learn(255 - images[:40], labels[:40])
    assert np.array_equal(learner.embed(images[:4]), calibrated)
    assert learner.recipe["backbone"] == "net.onnx"
    assert str(tmp_path).encode() not in (tmp_path / "cam.ecl").read_bytes()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"backbone": "mobilenet"}, "backbone must be auto, mobilenetv3-small"),
        ({"backbone": "missing.onnx"}, "missing.onnx: No such file"),
        ({"backbone": "auto", "model": "mlp"}, "model is for a network that is trained"),
        ({"backbone": "auto", "preset": "ccmcl"}, "is for a network that is trained"),
        ({"backbone": "auto", "recipe": {"select": "gss"}}, "select is ess or balanced"),
        ({"backbone": "auto", "recipe": {"scenario": "task"}}, "scenario is class or domain"),
        ({"backbone": "features"}, r"input_shape=\(N,\)"),
        ({"backbone": "features", "input_shape": (3, 32, 32)}, r"input_shape=\(N,\)"),
        ({"recipe": {"backbone_cut": "1.1+"}}, "backbone_cut needs a backbone"),
        ({"recipe": {"pretrained": "nets/mine.onnx"}}, "as the backbone"),
    ],
)
def test_settings_that_make_no_sense_are_refused(how, cause):
    with pytest.raises(InputError, match=cause):
        Learner(**how)


@pytest.mark.parametrize(
    ("part", "name", "value"),
    [
        ("learner", "classes", ["only"]),
        ("learner", "input_shape", [3, 40, 40]),
        ("learner", "device_labels", [1, 1]),
        ("plan", "rank", 7),
        ("plan", "block", 0),
        ("plan", "slots", "many"),
        ("head", "undoable", 10**6),
        ("recipe", "select", "gss"),
    ],
)
def test_a_state_whose_parts_disagree_is_refused(part, name, value, tmp_path):
    state = taught(IMAGES[:10], LABELS[:10]).view.state()
    state[part][name] = value
    (tmp_path / "cam.ecl").write_bytes(encode_state(state))
    with pytest.raises(InputError, match=r"cam\.ecl"):
        edgecl.load(tmp_path / "cam.ecl")


def test_a_stored_state_of_version_4_opens_and_goes_on():
    version, state = read_state(STORED / "backbone/v4.ecl")
    learner = edgecl.load(STORED / "backbone/v4.ecl")
    assert (version, learner.usage().buffer_examples) == (4, 40)
    assert np.array_equal(learner.view.test_logits(), state["photos"]["test_logits"])
    learner.undo(1)
    learner.learn(IMAGES[40:], LABELS[40:])
    assert np.mean(np.array(learner.predict(IMAGES)) == LABELS) > 0.8


@pytest.mark.slow
def test_it_needs_neither_torch_nor_a_compiler(tmp_path):
    program = f"""
import sys, numpy, edgecl
learner = edgecl.Learner(backbone="auto", limits=edgecl.Limits(device="nrf52840"))
learner.learn(numpy.zeros((1, *learner.input_shape[1:], 3), numpy.uint8), ["dark"])
learner.save({str(tmp_path / "cam.ecl")!r})
print(edgecl.load({str(tmp_path / "cam.ecl")!r}).classes, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env={"PATH": ""})
    assert done.stdout == "['dark'] False\n", done.stderr
