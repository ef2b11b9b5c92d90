"""Small learners with a backbone, and real photos for them."""

from functools import cache
from pathlib import Path

import edgecl
from edgecl.data.read import read_dataset

PHOTOS = Path(__file__).parents[1] / "examples/photos"
SMALL = {"backbone": "mobilenetv3-small", "backbone_cut": "1.1+", "enlarge": 1}
SMALL_OPTIONS = ("--backbone", "mobilenetv3-small", "--set", "backbone_cut=1.1+", "--set", "enlarge=1")
SHAPE = (3, 32, 32)


@cache
def groceries(part="train", shape=SHAPE):
    """80 photos of 8 classes, shuffled, and their labels."""
    data = read_dataset(PHOTOS, shape)
    split = getattr(data, part)
    return split.images, data.names(split.labels)


def small_learner(engine="pytorch", max_classes=10, recipe=None, **limits):
    limits = edgecl.Limits(**limits)
    return edgecl.Learner(SHAPE, max_classes, limits=limits, recipe=SMALL | (recipe or {}), engine=engine)


def taught(images, labels, **how):
    learner = small_learner(**how)
    learner.learn(images, labels)
    learner.flush()
    return learner


def probabilities(learner):
    """For some test photos, with the classes in sorted order."""
    order = [learner.classes.index(name) for name in sorted(learner.classes)]
    return learner.predict_proba(groceries("test")[0][:12])[:, order]
