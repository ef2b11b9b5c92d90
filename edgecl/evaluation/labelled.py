"""The labelled images that a learner is scored on. Photos stay in their files until they are asked for."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgecl.data.dataset import Dataset
from edgecl.data.images import read_photo, show_shape
from edgecl.data.labels import Label, checked_labels
from edgecl.data.photo_list import PhotoList
from edgecl.data.read import holds_photos, listed, read_dataset
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

TRAINING_FOLDERS = ("train", "training")


@dataclass(frozen=True)
class Labelled:
    """A data set's test part, or all of it if it has none. It has either `paths` or `arrays`."""

    labels: list[Label]
    part: str  # "test", "train", or "all" where the set is not split
    paths: list[Path] | None = None
    arrays: NDArray[Any] | None = None  # images (N, H, W, C), or vectors (N, features)

    def input(self, row: int, shape: Any) -> NDArray[Any]:
        """One image or vector. A photo is fitted to `shape`, and an array keeps its own."""
        if self.paths is not None:
            return read_photo(self.paths[row], shape)
        assert self.arrays is not None
        return self.arrays[row]  # type: ignore[no-any-return]


def read_labelled(path: Path, shape: Any, fit_arrays: bool = False) -> Labelled:
    """Reads whatever `read_dataset` does, for a learner that takes inputs of `shape`."""
    if len(shape) == 1 and holds_photos(path):
        raise InputError(f"{path}: holds photos, and the learner takes vectors; give those in an .npz")
    if isinstance(found := listed(path, shape), PhotoList):
        return _of_photos(found)
    return _of_arrays(path, read_dataset(path, shape), shape, fit_arrays)


def _of_photos(found: PhotoList) -> Labelled:
    classes = found.test or found.train
    with blamed_on(found.source):
        checked_labels(list(classes), len(classes), [])
    paths = [path for photos in classes.values() for path in photos]
    above = Path(os.path.commonpath([path.absolute() for path in paths])).name
    part = "test" if found.test else "train" if above.lower() in TRAINING_FOLDERS else "all"
    return Labelled([name for name, photos in classes.items() for _ in photos], part, paths=paths)


def _of_arrays(source: Path, data: Dataset, shape: Any, fit: bool) -> Labelled:
    part = "test" if data.test else "train"
    data = Dataset(data.classes, data.test or data.train, None)  # so that only what is scored is fitted
    data = data.fitted(shape) if fit and data.shape != shape else data
    if data.shape != shape:
        raise InputError(
            f"{source}: its inputs are {show_shape(data.shape)}, and the learner takes {show_shape(shape)}"
        )
    return Labelled(data.names(data.train.labels), part, arrays=data.train.images)
