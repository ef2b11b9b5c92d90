"""What every list of labels comes to: entries, the photos that they name, and their checks."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from edgecl.data.names import name_key
from edgecl.data.photo_list import Classes, PhotoList
from edgecl.data.split_names import TEST, TRAIN, VALIDATION, split_mentioned, split_named
from edgecl.data.tree import Folder, is_file, natural_order, some_files
from edgecl.data.zips import File
from edgecl.errors import InputError

ELSEWHERE = re.compile(r"/|[a-z][a-z0-9]*:/", re.IGNORECASE)  # from a root, a drive or a server
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to a file's name
BOXES = "marks boxes or shapes, as for object detection, and edgecl needs one class for each whole photo"


@dataclass(frozen=True)
class Entry:
    place: str  # such as "line 3"
    photo: str
    labels: list[str]  # empty if it was never labelled
    split: str = TRAIN


class PhotoFinder:
    """Finds the photos that a list names, in and below the list's folder. It never fetches an address."""

    def __init__(self, listing: File) -> None:
        self.folder, self._split = listing.parent, split_mentioned(listing.stem)

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        photos: dict[str, list[File]] = {}
        for photo in Folder(self.folder).photos:
            for name in {_plain(photo.name), _plain(photo.stem)}:
                photos.setdefault(name, []).append(photo)
        return photos

    def exactly(self, name: str) -> File:
        return self.folder / name.replace("\\", "/")

    def find(self, name: str) -> list[File]:
        """The files that fit a name best: a path, the end of one, an address, or an id without an ending."""
        if is_file(file := self.exactly(name)):
            return [file]
        if elsewhere := bool(ELSEWHERE.match(name := name.replace("\\", "/"))):
            name = unquote(name.replace("?d=", "/").partition("?")[0])
        *folders, last = (
            (part for part in _plain(name).split("/") if part != ".") if name.strip("./") else [""]
        )
        fits: dict[tuple[int, bool], list[File]] = {}
        for photo in self._by_name.get(last) or self._by_name.get(UPLOAD_PREFIX.sub("", last), []):
            own = photo.parts[len(self.folder.parts) : -1]
            shared = sum(takewhile(bool, map(eq, reversed(folders), map(_plain, reversed(own)))))
            if elsewhere or shared == min(len(folders), len(own)):  # cat/1.jpg is never dog/1.jpg
                in_split = bool(self._split) and self._split in map(split_mentioned, own)
                fits.setdefault((shared, in_split), []).append(photo)
        return fits[max(fits)] if fits else []


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def gathered(listing: File, entries: Iterable[Entry], finder: PhotoFinder) -> PhotoList:
    """The photos that class folders would give, whatever the order of the entries."""
    splits: dict[str, Classes] = {TRAIN: {}, TEST: {}, VALIDATION: {}}
    seen: dict[str, tuple[str, str]] = {}
    unlabelled, missing = [], []
    for entry in entries:
        if not entry.labels:
            unlabelled.append(entry.photo)
            continue
        name, split = _checked(entry)
        if len(files := finder.find(entry.photo)) > 1:
            raise InputError(f"{entry.place} has {entry.photo}, which could be any of {some_files(files)}")
        if not files:
            missing.append(f"{entry.place} names no file: {finder.exactly(entry.photo)}")
            continue
        key = os.path.abspath(files[0]) if isinstance(files[0], Path) else str(files[0])  # noqa: PTH100 (links may differ)
        if key not in seen:
            splits[split].setdefault(name, []).append(files[0])
        earlier, earlier_split = seen.setdefault(key, (name, split))
        if (name_key(earlier), earlier_split) != (name_key(name), split):
            raise InputError(
                f"{entry.place} has {entry.photo} as {name!r} in {split}, "
                f"and an earlier one as {earlier!r} in {earlier_split}"
            )
    if missing and not seen:
        raise InputError(f"{missing[0]}; none of its photos is in its folder or below, so put them there")
    if not seen:
        raise InputError("none of its photos has a label")
    test = splits[TEST] or splits[VALIDATION]
    train, test = (splits[TRAIN], test) if splits[TRAIN] else (test, {})  # a list of one split
    return PhotoList(
        str(listing),
        _in_order(train),
        _in_order(test),
        warnings=[f"{listing}: passed over, as they have no label: {some_files(unlabelled)}"]
        * bool(unlabelled),
        missing=[f"{listing}: {fault}" for fault in missing],
    )


def _checked(entry: Entry) -> tuple[str, str]:
    """An entry's one label, and its split."""
    name, split = unicodedata.normalize("NFC", entry.labels[0]), split_named(entry.split)
    faults = {
        "has no photo": not entry.photo,
        "has no label": not name.strip(),
        f"has the labels {some_files([*map(repr, entry.labels)])}, and a photo may have one": entry.labels[
            1:
        ],
        "has a line break in its label; is a quote not closed?": len(name.splitlines()) > 1,
        f"has the split {entry.split!r}, which must be train, test or val": not split,
    }
    for fault in (fault for fault, holds in faults.items() if holds):
        raise InputError(f"{entry.place} {fault}")
    return name, split


def _in_order(classes: Classes) -> Classes:
    def order(photo: File) -> list[object]:
        return [*map(natural_order, photo.parts)]

    return {name: sorted(classes[name], key=order) for name in sorted(classes, key=natural_order)}
