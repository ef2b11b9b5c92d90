"""What ImageNet's layouts add to class folders: some nesting, and a list that labels a flat val/."""

import re
from collections.abc import Iterable

from edgecl.data.lists import read_lines
from edgecl.data.zips import File
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

NESTING = ("ILSVRC", "Data", "CLS-LOC")
LIST_NAMES = ("loc_val_solution.csv", "val_annotations.txt")  # Kaggle's and Tiny-ImageNet's
WORD = re.compile(r"[\w.-]+")
WNID = re.compile(r"n\d{8}")


def unnested(folder: File) -> File:
    """The folder that has train/ and val/, whichever level of ILSVRC's tree the user has named."""
    inner = (folder / "/".join(NESTING[level:]) for level in range(len(NESTING)))
    return next((path for path in inner if path.is_dir()), folder)


def label_list(validation: File) -> File | None:
    """Finds the list of validation labels: in their folder, beside it, or above it in ILSVRC's tree."""
    folders = [validation, validation.parent.resolve()]
    while folders[-1].name in NESTING:
        folders.append(folders[-1].parent)
    for folder in folders:
        with blamed_on(str(folder)):
            if lists := [path for path in folder.iterdir() if path.name.lower() in LIST_NAMES]:
                return min(lists, key=str)
    return None


def listed_classes(path: File, photos: list[File], classes: Iterable[str]) -> dict[str, list[File]]:
    """Sorts validation photos into `classes` by a list of labels.

    Photos of other classes are left out, since a subset of ImageNet often comes with the whole of val/.
    """
    wnids, names = _wnids(path, photos), {name.lower(): name for name in classes}
    found: dict[str, list[File]] = {name: [] for name in names.values()}
    for photo in photos:
        if (wnid := wnids.get(photo.stem.lower())) is None:
            raise InputError(f"{path}: has no line for {photo.name}")
        if wnid in names:
            found[names[wnid]].append(photo)
    if not any(found.values()):
        raise InputError(f"{path}: none of its classes, such as {min(wnids.values())}, has a training folder")
    return found


def _wnids(path: File, photos: list[File]) -> dict[str, str]:
    """Each photo's WordNet ID.

    A line is read by its words, so separators, quotes, headers and the order of columns do not matter.
    """
    stems = {name.lower(): photo.stem.lower() for photo in photos for name in (photo.name, photo.stem)}
    wnids: dict[str, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        words = WORD.findall(line.lower())
        if stem := next((stems[word] for word in words if word in stems), None):
            wnid = next(filter(WNID.fullmatch, words), None)
            if wnid is None:
                raise InputError(f"{path}: line {number} has no WordNet ID, such as n01440764, for {stem}")
            if wnids.setdefault(stem, wnid) != wnid:
                raise InputError(
                    f"{path}: line {number} labels {stem} {wnid}, and an earlier one {wnids[stem]}"
                )
    return wnids
