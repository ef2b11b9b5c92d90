"""The final accuracy of one recipe on one stream."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import edgecl
from bench.table import Figures
from edgecl.data.read import read_dataset
from edgecl.data.streams import make_scenario

VALIDATION_SHARE = 0.1
DATA_NAMES = {
    "mnist": "MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "svhn": "SVHN",
    "cifar10": "CIFAR-10",
    "cifar100": "CIFAR-100",
    "imagenet100": "ImageNet-100",
}

dataset = cache(read_dataset)


def final_accuracy(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Five tasks, classes in order. With `validation`, the test set is not touched."""
    data = dataset(path).hold_out(VALIDATION_SHARE, seed=0) if settings.get("validation") else dataset(path)
    tasks = make_scenario(data, per_class=settings.get("per_class"), seed=seed).tasks
    if "long_task" in settings:
        index = settings["long_task"]
        long = make_scenario(data, per_class=10 * settings["per_class"], seed=seed).tasks[index]
        tasks[index] = replace(tasks[index], train=long.train)
    learner = edgecl.Learner(
        data.shape,
        len(data.classes),
        seed,
        limits=edgecl.Limits(**settings.get("limits", {})),
        recipe=settings["recipe"],
    )
    for task in tasks:
        learner.learn(task.train.images, task.train.labels)
    learner.flush()
    assert data.test is not None
    return {
        "accuracy": round(float(np.mean(np.array(learner.predict(data.test.images)) == data.test.labels)), 4)
    }
