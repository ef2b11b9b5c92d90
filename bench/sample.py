"""Cuts the samples that ship with edgecl from their data sets.

python -m bench.sample /usr/share/datasets/fashion-mnist    # the embedded sample
python -m bench.sample grocery.zip                          # examples/photos
"""

import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from edgecl.data.read import read_dataset

TARGET = Path(__file__).parents[1] / "edgecl/data/sample/fashion.npz"
PHOTOS = Path(__file__).parents[1] / "examples/photos"
PHOTO_CLASSES, PHOTOS_A_CLASS = 8, 10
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


def cut_photos(source: Path) -> None:
    """Saves a seeded draw of classes, and of each one's training and test photos, unchanged."""
    generator = np.random.RandomState(0)
    with zipfile.ZipFile(source) as archive:
        folders: dict[tuple[str, ...], list[str]] = {}
        for name in sorted(name for name in archive.namelist() if name.endswith(".jpg")):
            folders.setdefault(tuple(name.split("/")[:2]), []).append(name)
        large = [
            name for part, name in folders if part == "test" and len(folders[part, name]) >= PHOTOS_A_CLASS
        ]
        for name in generator.choice(large, PHOTO_CLASSES, replace=False):
            for part in ("train", "test"):
                archive.extractall(
                    PHOTOS, generator.choice(folders[part, name], PHOTOS_A_CLASS, replace=False).tolist()
                )


if __name__ == "__main__":
    (cut_photos if sys.argv[1].endswith(".zip") else cut_sample)(Path(sys.argv[1]))
