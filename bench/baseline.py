"""The usual way to learn from a few photos: a frozen MobileNetV1 0.25, and a trained dense layer.

LiteRT runs the network, so it loses nothing to edgecl's conversion. The layer is trained to convergence in
floats, with no limit on RAM or MACs, and with the weight decay that does best on the training photos.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from edgecl.models.backbones.files.features import feature_tensor
from edgecl.models.backbones.files.opaque import tflite_interpreter
from edgecl.models.backbones.files.tflite_file import TfliteFile

DECAYS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
FOLDS = 5

Images = NDArray[np.uint8]  # (N, H, W, 3)
Labels = Sequence[Any] | NDArray[Any]
Reals = NDArray[np.float64]


def baseline_accuracy(
    train_images: Images,
    train_labels: Labels,
    test_images: Images,
    test_labels: Labels,
    seed: int,
    network_path: Path | str,
) -> float:
    """The share of the test images that it labels right. `seed` draws the folds of the cross-validation.

    `network_path` is mobilenet_v1_0.25_128_quant.tflite, from google-coral/test_data. It runs at the images'
    own size, and takes 7.5M multiply-accumulates at 96 x 96.
    """
    train, test = (pooled_features(Path(network_path), images) for images in (train_images, test_images))
    mean, deviation = train.mean(axis=0), np.sqrt(train.var(axis=0).mean())
    train, test = (np.c_[(each - mean) / deviation, np.ones(len(each))] for each in (train, test))
    classes, outputs = np.unique(train_labels, return_inverse=True)
    targets = np.eye(len(classes))[outputs]
    weights = _trained(train, targets, _best_decay(train, targets, seed))
    return float(np.mean(classes[(test @ weights).argmax(axis=1)] == np.asarray(test_labels)))


def pooled_features(path: Path, images: Images) -> Reals:
    """(N, features): the mean of the last feature map. The file's own pooling suits only one size."""
    file = TfliteFile(path.read_bytes(), None)
    (last_map,) = file.graph.sources(file.graph.producers[feature_tensor(file.graph, None)])
    interpreter = tflite_interpreter(file.cut(last_map))
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(entry["index"], (1, *images.shape[1:]))
    interpreter.allocate_tensors()
    black, (scale, zero_point) = np.iinfo(entry["dtype"]).min, result["quantization"]
    means = []
    for image in images:
        interpreter.set_tensor(entry["index"], (image[None].astype(np.int16) + black).astype(entry["dtype"]))
        interpreter.invoke()
        means.append(interpreter.get_tensor(result["index"]).mean(axis=(0, 1, 2)))
    return np.asarray((np.array(means) - zero_point) * scale)


def _best_decay(features: Reals, targets: Reals, seed: int) -> float:
    """By cross-validation, with each class spread evenly over the folds. A tie goes to the stronger."""
    outputs, folds = targets.argmax(axis=1), np.empty(len(targets), int)
    shuffled = np.random.default_rng(seed).permutation(len(targets))
    folds[shuffled[outputs[shuffled].argsort(kind="stable")]] = np.arange(len(targets)) % FOLDS
    correct = dict.fromkeys(DECAYS, 0)
    for held in (folds == fold for fold in range(FOLDS)):
        for decay in DECAYS:
            weights = _trained(features[~held], targets[~held], decay)
            correct[decay] += ((features[held] @ weights).argmax(axis=1) == outputs[held]).sum()
    return max(DECAYS, key=correct.__getitem__)


def _trained(features: Reals, targets: Reals, decay: float) -> Reals:
    """The weights (features, classes) with the least cross-entropy, for one-hot `targets`."""
    shape = features.shape[1], targets.shape[1]

    def loss_and_gradient(flat: Reals) -> tuple[float, Reals]:
        logs = log_softmax(features @ flat.reshape(shape), axis=1)
        gradient = features.T @ (np.exp(logs) - targets) / len(features)
        loss = -(targets * logs).sum() / len(features) + decay / 2 * flat @ flat
        return loss, gradient.ravel() + decay * flat

    found = minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", tol=1e-6)
    return np.asarray(found.x).reshape(shape)
