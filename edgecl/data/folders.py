"""The reader for photos in a folder per class."""

import re
import unicodedata
from math import prod
from pathlib import Path

import numpy as np
from tqdm import tqdm

from edgecl.data.dataset import Dataset, check_size, make_dataset
from edgecl.data.images import read_photo
from edgecl.errors import InputError
from edgecl.files import blamed_on
from edgecl.recipe import Shape

# HEIC cannot be read, and is here so that a phone's photos are refused by name and not passed over.
PHOTO_ENDINGS = re.compile(r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf])", re.IGNORECASE)
LITTER = re.compile(r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN")
SPLIT_NAMES = (("train", "train|training"), ("test", "test|testing"), ("validation", "val|valid|validation"))


def _entries(folder: Path) -> list[Path]:
    """In the order of a file manager: 2 before 10, and whatever the letter case."""

    def order(path: Path) -> tuple[list[str | int], str]:
        pieces = re.split(r"(\d+)", path.name.casefold())
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name

    with blamed_on(folder):
        return sorted((path for path in folder.iterdir() if not LITTER.fullmatch(path.name)), key=order)


def photos_in(folder: Path) -> list[Path]:
    """At any depth."""
    photos = []
    for path in _entries(folder):
        if path.is_dir():
            if not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
                photos += photos_in(path)
        elif PHOTO_ENDINGS.fullmatch(path.suffix):
            photos.append(path)
    return photos


def _classes_in(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for path in _entries(folder):
        if path.is_dir() and (photos := photos_in(path)):
            # macOS spells an accent as two code points, and it is still the same class.
            classes.setdefault(unicodedata.normalize("NFC", path.name), []).extend(photos)
    if not classes:
        raise InputError(f"{folder}: no data set found; it needs a subfolder of photos for each class")
    return classes


def _splits_in(folder: Path) -> dict[str, Path]:
    """The folder of classes for "train", and perhaps for "test". Where it is unclear, it does not guess."""
    photos = {path: photos_in(path) for path in _entries(folder) if path.is_dir()}
    inside = [path for path in photos if photos[path]]
    # A class of vehicles may be called train too, but it has its photos directly in it.
    nested = [path for path in inside if all(photo.parent != path for photo in photos[path])]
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
        return {"train": folder}
    if others := [path for path in inside if path not in splits.values()]:
        raise InputError(
            f"{folder}: {splits['train'].name} looks like a training set of class folders, but "
            f"{others[0].name} beside it is no test set; move or rename one of them"
        )
    test = splits.get("test", splits.get("validation"))
    return {"train": splits["train"]} | ({"test": test} if test else {})


def read_folders(folder: Path, shape: Shape, seed: int, progress: bool) -> Dataset:
    """The photos are shuffled: one class after another, each in one piece, is the hardest stream there is."""
    splits = _splits_in(folder)
    found = {part: _classes_in(path) for part, path in splits.items()}
    if unknown := found.get("test", {}).keys() - found["train"].keys():
        raise InputError(f"{splits['test']}: class {min(unknown)!r} has no photos in {splits['train']}")

    count = sum(len(photos) for classes in found.values() for photos in classes.values())
    with blamed_on(folder):
        check_size(count * prod(shape))
    places = {name: place for place, name in enumerate(found["train"])}
    parts, generator = {}, np.random.default_rng(seed)
    with tqdm(desc="reading", total=count, unit=" photos", disable=not progress, delay=2, leave=False) as bar:
        for part, classes in found.items():
            listed = [(path, places[name]) for name, photos in classes.items() for path in photos]
            images = np.empty((len(listed), shape[1], shape[2], shape[0]), np.uint8)
            labels = np.empty(len(listed), np.intp)
            for row, (path, place) in zip(generator.permutation(len(listed)), listed, strict=True):
                images[row], labels[row] = read_photo(path, shape), place
                bar.update()
            parts[part] = images, labels
    with blamed_on(folder):
        return make_dataset(parts, list(places))
