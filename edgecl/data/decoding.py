"""Decoding a data set's photos: with one scaling for all deep ones, and naming all that are bad."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from edgecl.data.dataset import Dataset, Split, check_count, make_dataset
from edgecl.data.depth import ALL_LEVELS, Histogram, Levels
from edgecl.data.photo_file import read_photo
from edgecl.data.photo_list import Classes, PhotoList
from edgecl.data.spool import room_for
from edgecl.data.zips import File
from edgecl.errors import InputError
from edgecl.recipe.fields import Shape
from edgecl.support.files import blamed_on


class PhotoReader:
    """Reads photos one by one, and goes on past bad ones so that `warnings` can name them all.

    Without `levels`, the first call of `read_all` chooses them.
    """

    def __init__(self, shape: Shape, levels: Levels | None, skip_bad: bool, bad: Sequence[str] = ()) -> None:
        self.shape, self.levels, self.skip_bad = shape, levels, skip_bad
        self._bad, self._good, self._histogram = list(bad), 0, Histogram()

    def read(self, file: File) -> NDArray[np.uint8] | None:
        try:
            image = read_photo(file, self.shape, self.levels, self._histogram)
        except InputError as error:
            self._bad.append(str(error))
            return None
        self._good += 1
        return image

    def read_all(
        self, classes: Classes, names: list[str], progress: bool, room: Callable[[Any], Any] = room_for
    ) -> "Decoded":
        """The photos that can be read, class by class. Their labels are places in `names`."""
        files = [file for photos in classes.values() for file in photos]
        labels = _labels_of(classes, names)
        images, good, deep = room((len(files), *self.shape[1:], self.shape[0])), [], []
        for row, file in enumerate(
            tqdm(files, "reading", unit=" photos", disable=not progress, delay=2, leave=False)
        ):
            counted = self._histogram.images
            if (image := self.read(file)) is not None:
                images[row] = image
                good.append(row)
                deep += [row] * (self._histogram.images - counted)
        if not self.levels and deep:
            self.levels = self._histogram.levels()
            for row in deep if self.levels != ALL_LEVELS else ():
                images[row] = read_photo(files[row], self.shape, self.levels)
        split = Split(images, labels, np.array([file.name for file in files], object))
        return Decoded(split.take(np.array(good, np.intp)), [files[row] for row in good])

    def warnings(self) -> list[str]:
        """Warnings about the photos so far. Bad ones are an error, unless they may be skipped."""
        these = f"these {len(self._bad):,} photos" if self._bad[1:] else "this photo"
        if self._bad and not (self.skip_bad and self._good):
            hint = (
                f"--skip-bad leaves out {these}"
                if self._good
                else "no photo can be read" * bool(self._bad[1:])
            )
            raise InputError("; ".join(filter(None, [*self._bad, hint])))
        misfit = self._histogram.misfit(self.levels or ALL_LEVELS)
        return [f"left out {fault}" for fault in self._bad] + [misfit] * bool(misfit)


@dataclass(frozen=True)
class Decoded:
    split: Split
    files: list[File]  # of each row


def read_photos(found: PhotoList, reader: PhotoReader, seed: int, progress: bool) -> Dataset:
    """Reads the photos into a data set, shuffled by `seed`: one class after another is the hardest stream."""
    check_count(found.source, len(found), reader.shape)
    train, test = (reader.read_all(part, found.classes, progress).split for part in (found.train, found.test))
    warnings, generator = reader.warnings(), np.random.default_rng(seed)
    if lost := set(test.labels.tolist()) - set(train.labels.tolist()):
        raise InputError(f"{found.source}: no training photo of {found.classes[min(lost)]!r} can be read")
    if found.shuffled:
        train, test = (split.take(np.argsort(generator.permutation(len(split)))) for split in (train, test))
    parts = {"train": (train.images, train.labels), "test": (test.images, test.labels)}
    with blamed_on(found.source):
        data = make_dataset(parts, found.classes)
    train, named = replace(data.train, names=train.names), data.test and replace(data.test, names=test.names)
    return Dataset(data.classes, train, named, reader.levels, warnings)


def outline_of(found: PhotoList) -> Dataset:
    """The data set that reading will give, with one black pixel for each photo, and in the list's order.

    It can be cut into tasks and held against the limits before a photo is decoded.
    """
    parts = {}
    for part, classes in (("train", found.train), ("test", found.test)):
        labels = _labels_of(classes, found.classes)
        parts[part] = np.zeros((len(labels), 1, 1), np.uint8), labels
    with blamed_on(found.source):
        return make_dataset(parts, found.classes)


def _labels_of(classes: Classes, names: list[str]) -> NDArray[np.intp]:
    return np.repeat([*map(names.index, classes)], [*map(len, classes.values())]).astype(np.intp)
