"""Predicting from an image and its mirror image, in every place that predicts."""

import numpy as np
import pytest
from c_steps import SHAPE, noise, taught
from in_c import needs, project_of, sanitised

import edgecl
from edgecl.export.int8 import checked_int8
from edgecl.export.onnx_file import checked_onnx
from edgecl.export.runtime import run_onnx
from edgecl.firmware_sim.firmware import checked_logits

IMAGES = noise(16)
MIRRORED = IMAGES[:, :, ::-1].copy()


def logits_of(learner, images):
    return np.concatenate([*learner.view.logits(images)])


def test_it_is_the_mean_of_both_and_changes_nothing_that_is_learned():
    plain = taught({})
    own, mirrored = logits_of(plain, IMAGES), logits_of(plain, MIRRORED)
    assert np.abs(own - mirrored).max() > 1e-3
    np.testing.assert_allclose(logits_of(taught({"mirror": True}), IMAGES), (own + mirrored) / 2, atol=1e-5)


@pytest.mark.slow
def test_only_auto_turns_it_on_and_not_where_a_flip_changes_the_class():
    recipes = ({"model": "auto"}, {"model": "auto", "flip": False}, {"model": "compact-max"})
    found = [
        edgecl.Learner(SHAPE, recipe=each | {"width": 2, "batch": 2}).recipe["mirror"] for each in recipes
    ]
    assert found == [True, False, False]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [None, 1])
def test_both_onnx_files_have_it(batch):
    learner = taught({"mirror": True})
    plain, _ = checked_onnx(learner, batch)
    np.testing.assert_allclose(run_onnx(plain, IMAGES, 1), logits_of(learner, IMAGES), atol=1e-4)
    int8, _ = checked_int8(learner, plain, IMAGES, batch)
    np.testing.assert_array_equal(run_onnx(int8, IMAGES, 1), run_onnx(int8, MIRRORED, 1))


@needs("cc")
@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"frozen": 2, "store": "latent", "base_epochs": 1}])
def test_the_c_library_has_it(settings):
    assert checked_logits(project_of(taught(settings | {"mirror": True})), sanitised()) < 1e-4
