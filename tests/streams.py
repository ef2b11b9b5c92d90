"""Small made-up streams."""

import numpy as np


def patterns(count, shape=(3, 12, 12), classes=4, seed=0):
    """Noisy images (N, H, W, C) whose brightness gives their class, and labels that arrive in turn."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(0, 1 + np.arange(count) * classes // count)
    noise = generator.integers(0, 40, (count, shape[1], shape[2], shape[0]))
    return (noise + labels[:, None, None, None] * (210 // classes)).astype(np.uint8), labels.tolist()


def state_bytes(learner, folder):
    learner.save(folder / "compared.ecl")
    return (folder / "compared.ecl").read_bytes()
