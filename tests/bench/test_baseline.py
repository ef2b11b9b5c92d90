"""The benchmark's baseline, on a small network of the same form."""

import numpy as np
import pytest

from bench.baseline import baseline_accuracy, pooled_features
from tests.network_files import IMAGES, tflite_classifier, tflite_tensors
from tests.photos import TINTS, photo


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_its_features_are_the_means_of_the_last_map(tmp_path, dtype):
    file = tflite_classifier(tmp_path / "net.tflite", dtype)
    expected = tflite_tensors(file.read_bytes(), IMAGES)["map"].mean(axis=(1, 2))
    assert pooled_features(file, IMAGES) == pytest.approx(expected, abs=0.01)


def test_it_learns_at_another_size_than_the_files(tmp_path):
    file, labels = tflite_classifier(tmp_path / "net.tflite", "uint8"), [*TINTS] * 25
    images = np.stack([photo(name, number, (32, 24)) for number, name in enumerate(labels)])
    misfiled = [*labels[80:95], *["stork"] * 5]  # of which one is right
    assert baseline_accuracy(images[:80], labels[:80], images[80:], labels[80:], 0, file) == 1
    assert baseline_accuracy(images[:80], labels[:80], images[80:], misfiled, 0, file) == 0.8
