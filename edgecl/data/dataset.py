"""A data set in memory, and the checks that every reader's arrays go through."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data.depth import Levels
from edgecl.data.images import fit_photo, show_shape, why_not_bytes
from edgecl.data.labels import Label, checked_labels
from edgecl.data.names import spellings
from edgecl.data.spool import Spool, room_for
from edgecl.data.vectors import checked_vectors
from edgecl.errors import InputError
from edgecl.recipe.fields import Shape
from edgecl.support.files import blamed_on

LARGEST_DATA_BYTES = 4_000_000_000


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]  # (N, H, W, C); for many photos, a Spool; or float vectors (N, features)
    labels: NDArray[np.intp]  # (N,): places in `Dataset.classes`
    names: NDArray[np.object_] | None = None  # (N,): of the photos' files, for a report

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: NDArray[Any]) -> "Split":
        images: Any = self.images
        images = images.part(rows) if isinstance(images, Spool) else images[rows]
        return Split(images, self.labels[rows], None if self.names is None else self.names[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: list[Label]  # each has training images
    train: Split
    test: Split | None
    levels: Levels | None = None  # by which its deep photos were scaled
    warnings: Sequence[str] = ()  # from reading it

    @property
    def shape(self) -> Any:
        """(channels, height, width), or (features,) for vectors."""
        if self.train.images.ndim == 2:
            return self.train.images.shape[1:]
        _, height, width, channels = self.train.images.shape
        return channels, height, width

    def fitted(self, shape: Shape) -> "Dataset":
        """The data set with each image cropped and resized as a photo is."""

        def fit(split: Split) -> Split:
            images = room_for((len(split), *shape[1:], shape[0]))
            for row, image in enumerate(split.images):
                images[row] = fit_photo(
                    Image.fromarray(image.squeeze(2) if image.shape[2] == 1 else image), shape
                )
            return replace(split, images=images)

        return replace(self, train=fit(self.train), test=self.test and fit(self.test))

    def respelt(self, known: Sequence[Label]) -> "Dataset":
        """The data set with one class for all spellings of a name, which is a learner's if it is `known`."""
        names = [name for name in self.classes if isinstance(name, str)]
        spelt, warnings = spellings(names, known)
        if all(name == spelt[name] for name in names):
            return replace(self, warnings=warnings)
        places = {name: place for place, name in enumerate(dict.fromkeys(spelt.values()))}
        moved = np.array([places[spelt[name]] for name in names], np.intp)
        test = Split(self.test.images, moved[self.test.labels]) if self.test else None
        train = Split(self.train.images, moved[self.train.labels])
        return Dataset([*places], train, test, warnings=warnings)

    def names(self, labels: NDArray[np.intp]) -> list[Label]:
        return [self.classes[label] for label in labels]

    def hold_out(self, share: float, seed: int) -> "Dataset":
        """Holds out a seeded share of each class's training images as the test set."""
        generator, held = np.random.default_rng(seed), np.zeros(len(self.train), bool)
        for label in range(len(self.classes)):
            rows = generator.permutation(np.flatnonzero(self.train.labels == label))
            held[rows[: min(len(rows) - 1, max(1, round(share * len(rows))))]] = True
        return replace(self, train=self.train.take(~held), test=self.train.take(held))


def check_size(size: int) -> None:
    """Refuses a data set that is too large. Readers call it with what a file announces, before unpacking."""
    if size > LARGEST_DATA_BYTES:
        raise InputError(f"a data set may take at most {LARGEST_DATA_BYTES:,} bytes, and this takes {size:,}")


def check_count(source: str, photos: int, shape: Shape) -> None:
    if photos > (most := LARGEST_DATA_BYTES // prod(shape)):
        raise InputError(
            f"{source}: a data set may take at most {LARGEST_DATA_BYTES:,} bytes, which is {most:,} photos "
            f"of {show_shape(shape)}, and this has more; use fewer, or a smaller --input"
        )


def make_dataset(
    parts: dict[str, tuple[NDArray[Any], NDArray[Any]]], names: list[Any] | None = None, vectors: bool = False
) -> Dataset:
    """Checks arrays, and makes a data set of them.

    `parts` has images and labels for "train", and perhaps "test". Labels index `names`, if given.
    """
    images = {part: _checked_inputs(part, array, vectors) for part, (array, _) in parts.items()}
    labels = {part: _checked_labels(part, array, len(images[part])) for part, (_, array) in parts.items()}
    if not labels["train"]:
        raise InputError("there are no training images")
    values = sorted(set(labels["train"]))
    places = {value: place for place, value in enumerate(values)}
    splits = {}
    for part in parts:
        if not labels[part]:
            continue
        if images[part].shape[1:] != images["train"].shape[1:]:
            test, train = (show_shape(images[name].shape[1:]) for name in (part, "train"))
            raise InputError(f"the test images are {test}, and the training images {train}")
        if unknown := set(labels[part]) - set(values):
            raise InputError(f"label {min(unknown)!r} has test images but no training images")
        splits[part] = Split(images[part], np.array([places[label] for label in labels[part]], np.intp))
    return Dataset(values if names is None else _named(values, names), splits["train"], splits.get("test"))


def _checked_inputs(part: str, images: NDArray[Any], vectors: bool) -> NDArray[Any]:
    if vectors:
        with blamed_on(f"x_{part}"):
            return checked_vectors(images)
    if images.dtype != np.uint8:
        raise InputError(f"the {part} images must be {why_not_bytes(images)}")
    if images.ndim == 3:
        return images[..., None]
    if images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(
            f"the {part} images must be N x H x W or N x H x W x 3, not {show_shape(images.shape)}"
        )
    return images


def _checked_labels(part: str, labels: NDArray[Any], count: int) -> list[Label]:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"there are {count} {part} images, and their labels have the shape {labels.shape}")
    if labels.dtype.kind == "f" and np.all(np.abs(labels) < 2**53) and np.all(labels % 1 == 0):
        labels = labels.astype(np.int64)
    return checked_labels(labels.ravel(), count, [])


def _named(values: list[Label], names: list[Any]) -> list[Label]:
    known = checked_labels(names, len(names), [])
    if len(set(known)) < len(known):
        raise InputError(f"the class name {max(known, key=known.count)!r} stands twice")
    if isinstance(values[0], str) and set(values) <= set(known):
        return values  # the labels are the names already
    for value in values:
        if not isinstance(value, int) or not 0 <= value < len(known):
            raise InputError(f"label {value!r} has no class name: there are {len(known)}, counted from 0")
    return [known[int(value)] for value in values]
