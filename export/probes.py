"""The check that every export passes before it is written: it answers a few images as the learner does."""

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import ExportMismatch
from edgecl.learner.learner import Learner

PROBES = 8  # stored examples, and as many images of noise
TOLERANCE = 1e-3  # of the largest logit, or of 1 if that is more


def probe_images(learner: Learner) -> NDArray[np.uint8]:
    channels, height, width = learner.input_shape
    images = list(np.random.default_rng(0).integers(0, 256, (PROBES, height, width, channels), np.uint8))
    memory = learner.view.memory
    images += [memory.example(slot)[0] for slot in range(min(len(memory), PROBES) * memory.has_images)]
    return np.stack(images)


def checked_difference(name: str, found: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    """The largest difference between two sets of logits. It raises ExportMismatch beyond the tolerance."""
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * max(1.0, float(np.abs(expected).max())):
        raise ExportMismatch(f"the {name}'s logits differ from the learner's by {difference:.3g}")
    return difference
