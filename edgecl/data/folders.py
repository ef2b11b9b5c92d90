"""The reader for photos in a folder per class."""

import re
import unicodedata
from collections.abc import Iterator
from math import prod
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgecl.data.dataset import LARGEST_DATA_BYTES, Dataset, make_dataset
from edgecl.data.imagenet import label_list, listed_classes, unnested
from edgecl.data.images import read_photo, show_shape
from edgecl.data.photo_list import Classes, PhotoList
from edgecl.data.spool import room_for
from edgecl.errors import InputError
from edgecl.recipe.fields import Shape
from edgecl.support.files import blamed_on

PHOTO_ENDINGS = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf])", re.IGNORECASE)
LITTER = re.compile(
    r"\..*|__MACOSX|@eaDir|@__thumb|#recycle|\$RECYCLE\.BIN|"
    r"System Volume Information|lost\+found|__pycache__",
    re.IGNORECASE,
)
SPLIT_NAMES = (("train", "train|training"), ("test", "test|testing"), ("validation", "val|valid|validation"))
NO_CLASS_NAMES = ("test", "testing", "val", "validation")  # "valid" may well be one, beside "invalid"


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key like a file manager's: 2 comes before 10, and letter case is ignored."""
    pieces = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _entries(folder: Path) -> list[Path]:
    with blamed_on(folder):
        entries = [path for path in folder.iterdir() if not LITTER.fullmatch(path.name)]
    return sorted(entries, key=lambda path: natural_order(path.name))


def _walk(folder: Path) -> Iterator[Path]:
    for path in _entries(folder):
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
                yield from _walk(path)
        elif PHOTO_ENDINGS.fullmatch(path.suffix):
            yield path


def photos_in(folder: Path) -> list[Path]:
    """The photos in a folder, at any depth."""
    return list(_walk(folder))


def photos_at(paths: list[Path]) -> list[Path]:
    """The files that are named, and the photos in the folders that are."""
    photos: list[Path] = []
    for path in paths:
        if not (found := photos_in(path) if path.is_dir() else [path]):
            raise InputError(f"{path}: there are no photos in this folder")
        photos += found
    return photos


def _subfolders(folder: Path) -> list[Path]:
    """The subfolders that have photos."""
    return [path for path in _entries(folder) if path.is_dir() and any(_walk(path))]


def _has_loose_photos(folder: Path) -> bool:
    return any(PHOTO_ENDINGS.fullmatch(path.suffix) and not path.is_dir() for path in _entries(folder))


def _check_count(folder: Path, count: int, shape: Shape) -> None:
    if count > (most := LARGEST_DATA_BYTES // prod(shape)):
        raise InputError(
            f"{folder}: a data set may take at most {LARGEST_DATA_BYTES:,} bytes, which is {most:,} photos "
            f"of {show_shape(shape)}, and this has more; use fewer, or a smaller --input"
        )


def _classes_in(folder: Path, shape: Shape) -> Classes:
    classes: Classes = {}
    count = 0
    for path in _entries(folder):
        if path.is_dir() and (photos := photos_in(path)):
            # macOS spells an accent as two code points, and it is still the same class.
            classes.setdefault(unicodedata.normalize("NFC", path.name), []).extend(photos)
            count += len(photos)
            _check_count(folder, count, shape)  # now, since listing all of ImageNet is slow
    if not classes:
        hint = ", or with `edgecl learn`, --label NAME for the photos of one" * _has_loose_photos(folder)
        raise InputError(f"{folder}: no data set found; it needs a subfolder of photos for each class{hint}")
    return classes


def _splits_in(folder: Path) -> dict[str, Path]:
    """The folder for "train", and perhaps for the other splits. Where it is unclear, it does not guess."""
    inside = _subfolders(folder)
    # A class of vehicles may be called train too, but it has its photos directly in it.
    nested = [path for path in inside if not _has_loose_photos(path)]
    splits: dict[str, Path] = {}
    for split, name in SPLIT_NAMES:
        for path in nested if split == "train" else inside:
            if re.search(rf"(?<![a-z])({name})(set)?(?![a-z])", path.name.lower()):
                splits.setdefault(split, path)
    if "train" not in splits:
        if len(inside) == len(nested) == 1:
            raise InputError(
                f"{folder}: holds only {inside[0].name}, with folders in it; if those are the classes, "
                f"name {inside[0]}, and if it is one class, put photos directly in it"
            )
        if stray := [path for path in inside if path.name.lower() in NO_CLASS_NAMES]:
            raise InputError(
                f"{folder}: {stray[0].name} looks like a test set, but there is no train folder with a "
                "subfolder for each class beside it; move it away, or rename it if it is a class"
            )
        return {"train": folder}
    if others := [path for path in inside if path not in splits.values()]:
        raise InputError(
            f"{folder}: {splits['train'].name} looks like a training set of class folders, but "
            f"{others[0].name} beside it is no test set; move or rename one of them"
        )
    return splits


def _test_classes(splits: dict[str, Path], train: Classes, shape: Shape) -> Classes:
    """The test photos by class, from the first split with labels.

    ImageNet's test/ has none, so its val/ serves.
    """
    for split in ("test", "validation"):
        if (folder := splits.get(split)) is None:
            continue
        if [path.name for path in _subfolders(folder)] == ["images"] and "images" not in train:
            folder /= "images"  # Tiny-ImageNet's
        if split == "validation" and _has_loose_photos(folder) and (labels := label_list(splits[split])):
            return listed_classes(labels, photos_in(folder), train)
        if _subfolders(folder):
            classes = _classes_in(folder, shape)
            if unknown := classes.keys() - train.keys():
                raise InputError(f"{folder}: class {min(unknown)!r} has no photos in {splits['train']}")
            return classes
    return {}


def find_photos(folder: Path, shape: Shape) -> PhotoList:
    splits = _splits_in(unnested(folder))
    train = _classes_in(splits["train"], shape)
    return PhotoList(folder, train, _test_classes(splits, train, shape))


def read_photos(found: PhotoList, shape: Shape, seed: int, progress: bool) -> Dataset:
    """Reads the photos into a data set, shuffled by `seed`.

    One class after another is the hardest stream there is.
    """
    source, count = found.source, len(found)
    _check_count(source, count, shape)
    places = {name: place for place, name in enumerate(found.train)}
    parts, generator = {}, np.random.default_rng(seed)
    with tqdm(desc="reading", total=count, unit=" photos", disable=not progress, delay=2, leave=False) as bar:
        for part, classes in (("train", found.train), ("test", found.test)):
            listed = [(path, places[name]) for name, photos in classes.items() for path in photos]
            images = room_for((len(listed), shape[1], shape[2], shape[0]))
            labels = np.empty(len(listed), np.intp)
            rows = generator.permutation(len(listed)) if found.shuffled else range(len(listed))
            for row, (path, place) in zip(rows, listed, strict=True):
                images[row], labels[row] = read_photo(path, shape), place
                bar.update()
            parts[part] = images, labels
    with blamed_on(source):
        return make_dataset(parts, list(places))
