"""The check that every export passes before it is written: it answers a few images as the learner does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data.preprocessing import make_test_image
from edgecl.errors import ExportMismatch
from edgecl.learner.learner import Learner
from edgecl.learner.network_view import NetworkView

PROBES = 8  # stored examples, and as many images of noise
TOLERANCE = 1e-3  # of the largest logit, or of 1 if that is more


def probe_images(learner: Learner) -> NDArray[Any]:
    """Noise and stored examples, (N, H, W, C); or vectors (N, features), for a learner that takes those."""
    view, generator = learner.view, np.random.default_rng(0)
    if not view.takes_images:
        return generator.standard_normal((PROBES, *view.input_shape), np.float32)
    channels, height, width = learner.input_shape
    images = list(generator.integers(0, 256, (PROBES, height, width, channels), np.uint8))
    if isinstance(view, NetworkView):
        memory = view.memory
        images += [memory.example(slot)[0] for slot in range(min(len(memory), PROBES) * memory.has_images)]
    else:
        images.append(make_test_image(view.input_shape))
    return np.stack(images)


def checked_difference(name: str, found: NDArray[np.float32], expected: NDArray[np.float32]) -> float:
    """The largest difference between two sets of logits. It raises ExportMismatch beyond the tolerance."""
    difference = float(np.abs(found - expected).max())
    if not difference <= TOLERANCE * max(1.0, float(np.abs(expected).max())):
        raise ExportMismatch(f"the {name}'s logits differ from the learner's by {difference:.3g}")
    return difference
