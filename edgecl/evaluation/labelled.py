"""The labelled images that a learner is scored on. Fitted photos wait in a temporary file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from edgecl.data.dataset import Dataset, check_count
from edgecl.data.decoding import PhotoReader
from edgecl.data.depth import ALL_LEVELS, Levels
from edgecl.data.images import show_shape
from edgecl.data.labels import Label, checked_labels
from edgecl.data.photo_file import read_photo
from edgecl.data.photo_list import PhotoList
from edgecl.data.read import holds_photos, listed, read_dataset
from edgecl.data.spool import Spool
from edgecl.data.zips import File
from edgecl.errors import InputError
from edgecl.learner.view import View
from edgecl.support.files import blamed_on

TRAINING_FOLDERS = ("train", "training")


@dataclass(frozen=True)
class Labelled:
    """A data set's test part, or all of it if it has none."""

    labels: list[Label]
    part: str  # "test", "train", or "all" where the set is not split
    arrays: NDArray[Any]  # images (N, H, W, C), or vectors (N, features)
    warnings: Sequence[str] = ()  # from reading it
    paths: list[File] | None = None  # of photos
    levels: Levels | None = None

    def input(self, row: int, shape: Any) -> NDArray[Any]:
        """One image or vector. A photo is fitted to `shape`, and an array keeps its own."""
        if self.paths is not None and self.arrays.shape[1:3] != shape[1:]:
            return read_photo(self.paths[row], shape, self.levels)
        return self.arrays[row]  # type: ignore[no-any-return]


def read_labelled(path: Path, learner: View, fit_arrays: bool = False, skip_bad: bool = False) -> Labelled:
    """Reads whatever `read_dataset` does, with the learner's input shape, spellings and levels."""
    if len(shape := learner.input_shape) == 1 and holds_photos(path):
        raise InputError(f"{path}: holds photos, and the learner takes vectors; give those in an .npz")
    if isinstance(found := listed(path, shape, learner.classes), PhotoList):
        return _of_photos(found, PhotoReader(shape, learner.levels or ALL_LEVELS, skip_bad, found.missing))
    return _of_arrays(path, read_dataset(path, shape, known=learner.classes), shape, fit_arrays)


def _of_photos(found: PhotoList, reader: PhotoReader) -> Labelled:
    names = list(classes := found.test or found.train)
    check_count(found.source, sum(map(len, classes.values())), reader.shape)
    with blamed_on(found.source):
        checked_labels(names, len(names), [])
    decoded = reader.read_all(classes, names, progress=True, room=Spool)
    warnings = [*found.warnings, *reader.warnings()]
    above = Path(os.path.commonpath([Path(str(file)).absolute() for file in decoded.files])).name
    part = "test" if found.test else "train" if above.lower() in TRAINING_FOLDERS else "all"
    labels: list[Label] = [names[place] for place in decoded.split.labels]
    return Labelled(labels, part, decoded.split.images, warnings, decoded.files, reader.levels)


def _of_arrays(source: Path, data: Dataset, shape: Any, fit: bool) -> Labelled:
    part, warnings = "test" if data.test else "train", data.warnings
    data = Dataset(data.classes, data.test or data.train, None)  # so that only what is scored is fitted
    data = data.fitted(shape) if fit and data.shape != shape else data
    if data.shape != shape:
        raise InputError(
            f"{source}: its inputs are {show_shape(data.shape)}, and the learner takes {show_shape(shape)}"
        )
    return Labelled(data.names(data.train.labels), part, data.train.images, warnings)
