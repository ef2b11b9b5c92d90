"""Cuts the embedded sample from Fashion-MNIST: `python -m bench.sample /usr/share/datasets/fashion-mnist`."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from edgecl.data.read import read_dataset

TARGET = Path(__file__).parents[1] / "edgecl/data/sample/fashion.npz"
CLASSES = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
]


def cut_sample(source: Path) -> None:
    """Saves each class's first 300 training and 100 test images, unchanged and in the publisher's order."""
    data = read_dataset(source)
    assert data.test is not None
    arrays: dict[str, Any] = {"classes": CLASSES}
    for part, split, count in (("train", data.train, 300), ("test", data.test, 100)):
        rows = np.sort(np.concatenate([np.flatnonzero(split.labels == label)[:count] for label in range(10)]))
        arrays |= {f"x_{part}": split.images[rows, :, :, 0], f"y_{part}": split.labels[rows].astype(np.uint8)}
    np.savez_compressed(TARGET, **arrays)


if __name__ == "__main__":
    cut_sample(Path(sys.argv[1]))
