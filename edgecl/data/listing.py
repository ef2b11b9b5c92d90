"""The reader for a CSV or TSV list of photos and their labels, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from pathlib import Path

from edgecl.data.folders import PHOTO_ENDINGS, SPLIT_NAMES, natural_order
from edgecl.data.lists import LARGEST_LIST_BYTES
from edgecl.data.photo_list import Classes, PhotoList
from edgecl.errors import InputError
from edgecl.support.files import blamed_on, read_text

LIST_ENDINGS = (".csv", ".tsv", ".txt")
SEPARATORS = "\t;,|"
LABEL_HEADER = re.compile(r"(label|class|category)([ _-]?name)?s?", re.IGNORECASE)
SPLIT_HEADER = re.compile(r"split|set|subset", re.IGNORECASE)
PATH_LIKE = re.compile(r"\S*\w\.\w{2,4}|\S*/\S*\d\S*")

Row = tuple[int, list[str]]  # its line's number, and its cells


def listed_photos(path: Path) -> PhotoList:
    """The photos that class folders would give, whatever the order of the list's rows."""
    text = read_text(path, "a list", LARGEST_LIST_BYTES)
    with blamed_on(path, csv.Error):
        splits = _listed(text, path.parent)
    train, test = splits["train"], splits["test"] or splits["validation"]
    return PhotoList(path, _in_order(train), _in_order(test))


def _in_order(classes: Classes) -> Classes:
    def order(photo: Path) -> list[object]:
        return [*map(natural_order, photo.parts)]

    return {name: sorted(classes[name], key=order) for name in sorted(classes, key=natural_order)}


def _listed(text: str, folder: Path) -> dict[str, Classes]:
    header, rows = _table(text, folder)
    photo, label, split = _columns(header, rows)
    splits: dict[str, Classes] = {name: {} for name, _ in SPLIT_NAMES}
    seen: dict[Path, tuple[str, str]] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        name, file = unicodedata.normalize("NFC", cells[label]), _file(folder, cells[photo])
        part = "train" if split is None else _split_named(cells[split])
        other = spellings.setdefault(name.casefold(), name)
        earlier = seen.get(key := Path(os.path.abspath(file)), (name, part))  # noqa: PTH100 (links may differ)
        faults = {
            "has no photo": not cells[photo],
            "has no label": not name,
            "has a line break in its label; is a quote not closed?": len(name.splitlines()) > 1,
            "has more cells than the header; put a label with a separator in quotes": header
            and any(cells[max(place for place, title in enumerate(header) if title) + 1 :]),
            f"names no file: {file}": not os.path.isfile(file),  # noqa: PTH113 (false for any bad name)
            f"has the label {name!r}, and an earlier one {other!r}; make them alike": other != name,
            f"has the split {cells[split or 0]!r}, which must be train, test or val": not part,
            f"has {cells[photo]} as {name!r} in {part}, "
            f"and an earlier one as {earlier[0]!r} in {earlier[1]}": earlier != (name, part),
        }
        for fault in (fault for fault, holds in faults.items() if holds):
            raise InputError(f"line {line} {fault}")
        if key not in seen:
            splits[part].setdefault(name, []).append(file)
        seen[key] = name, part
    if unknown := {*splits["test"], *splits["validation"]} - {*splits["train"]}:
        raise InputError(f"the label {min(unknown)!r} has no training photos")
    return splits


def _file(folder: Path, cell: str) -> Path:
    return folder / cell.replace("\\", "/")


def _table(text: str, folder: Path) -> tuple[list[str], list[Row]]:
    """The header, if there is one, and the rows after it that are not empty. All are equally long."""

    def rows_by(separator: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(line, cells) for line, cells in rows if any(cells)]

    def is_entry(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1 and any(map(_is_photo, cells))

    rows = max(map(rows_by, SEPARATORS), key=lambda rows: sum(is_entry(cells) for _, cells in rows))
    if not any(is_entry(cells) for _, cells in rows):
        raise InputError("no row has both a photo's path, such as cat/1.jpg, and a label")
    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    first = next(place for place, (_, cells) in enumerate(rows) if any(map(_is_photo, cells)))
    column = [*map(_is_photo, rows[first][1])].index(True)
    # A mistyped path just above is no title.
    while first and sum(map(bool, cells := rows[first - 1][1])) > 1:
        if not (PATH_LIKE.fullmatch(cells[column]) or os.path.isfile(_file(folder, cells[column]))):  # noqa: PTH113
            break
        first -= 1
    above = [cells for _, cells in rows[:first]]
    header = next((cells for cells in reversed(above) if sum(map(bool, cells)) > 1), [])
    return header, [row for row in rows[first:] if row[1] not in above]  # joined files repeat their header


def _columns(header: list[str], rows: list[Row]) -> tuple[int, int, int | None]:
    """Finds the columns of the photo, the label and any split: by the header, or else by what they hold."""
    columns = {place: [cells[place] for _, cells in rows] for place in range(len(rows[0][1]))}
    photo = max(columns, key=lambda place: sum(map(_is_photo, columns[place])))
    others = [place for place in columns if place != photo and any(columns[place])]

    def titled(name: re.Pattern[str]) -> list[int]:
        return [place for place, title in enumerate(header) if place != photo and name.fullmatch(title)]

    splits = titled(SPLIT_HEADER)
    if not splits and len(others) > 1:
        splits = [place for place in others if all(map(_split_named, columns[place]))]
    labels = titled(LABEL_HEADER) or [place for place in others if place not in splits]
    if len(labels) != 1:
        raise InputError("it is unclear which column has the labels; call just one label in a header row")
    return photo, labels[0], next((place for place in splits if place != labels[0]), None)


def _is_photo(cell: str) -> bool:
    return bool(PHOTO_ENDINGS.fullmatch(f".{cell.rpartition('.')[2]}")) and "." in cell


def _split_named(cell: str) -> str:
    return next((split for split, names in SPLIT_NAMES if re.fullmatch(names, cell.lower())), "")
