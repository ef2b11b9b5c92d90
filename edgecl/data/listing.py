"""The reader for a CSV or TSV list of photos and their labels, as a spreadsheet saves it."""

import csv
import io
import re
import unicodedata
from pathlib import Path

from edgecl.data.dataset import Dataset
from edgecl.data.folders import PHOTO_ENDINGS, SPLIT_NAMES, Classes, natural_order, read_photos
from edgecl.data.lists import LARGEST_LIST_BYTES
from edgecl.errors import InputError
from edgecl.files import blamed_on, read_text
from edgecl.recipe import Shape

LIST_ENDINGS = (".csv", ".tsv", ".txt")
SEPARATORS = "\t;,|"
LABEL_HEADER = re.compile(r"(label|class|category)([ _-]?name)?s?", re.IGNORECASE)
SPLIT_HEADER = re.compile(r"split|set|subset", re.IGNORECASE)

Row = tuple[int, list[str]]  # its line's number, and its cells


def read_listing(path: Path, shape: Shape, seed: int, progress: bool) -> Dataset:
    """The same data set as class folders of these photos would give, whatever the order of the rows."""
    text = read_text(path, "a list", LARGEST_LIST_BYTES)
    with blamed_on(path, csv.Error):
        splits = _listed(text, path.parent)
    train, test = splits["train"], splits["test"] or splits["validation"]
    return read_photos(path, {"train": _in_order(train), "test": _in_order(test)}, shape, seed, progress)


def _in_order(classes: Classes) -> Classes:
    def order(photo: Path) -> list[object]:
        return [*map(natural_order, photo.parts)]

    return {name: sorted(classes[name], key=order) for name in sorted(classes, key=natural_order)}


def _listed(text: str, folder: Path) -> dict[str, Classes]:
    above, rows = _table(text)
    photo, label, split = _columns(above, rows)
    splits: dict[str, Classes] = {name: {} for name, _ in SPLIT_NAMES}
    labels: dict[Path, str] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        if not cells[photo] or not (name := unicodedata.normalize("NFC", cells[label])):
            raise InputError(f"line {line} has no {'label' if cells[photo] else 'photo'}")
        if not (file := folder / cells[photo].replace("\\", "/")).is_file():
            raise InputError(f"line {line}: there is no file {file}")
        if spellings.setdefault(name.casefold(), name) != name:
            other = spellings[name.casefold()]
            raise InputError(
                f"line {line} has the label {name!r}, and an earlier one {other!r}; make them alike"
            )
        if labels.get(file, name) != name:
            raise InputError(
                f"line {line} labels {cells[photo]} {name!r}, and an earlier one {labels[file]!r}"
            )
        if not (part := "train" if split is None else _split_named(cells[split])):
            raise InputError(f"line {line}: its split must be train, test or val, not {cells[split or 0]!r}")
        if file not in labels:
            splits[part].setdefault(name, []).append(file)
        labels[file] = name
    if unknown := {*splits["test"], *splits["validation"]} - {*splits["train"]}:
        raise InputError(f"the label {min(unknown)!r} has no training photos")
    return splits


def _table(text: str) -> tuple[list[list[str]], list[Row]]:
    """What stands above the first photo, and the rows from there on that are not empty."""

    def rows_by(separator: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(line, cells) for line, cells in rows if any(cells)]

    def is_entry(cells: list[str]) -> bool:
        return sum(map(bool, cells)) > 1 and any(map(_is_photo, cells))

    rows = max(map(rows_by, SEPARATORS), key=lambda rows: sum(is_entry(cells) for _, cells in rows))
    first = next((place for place, (_, cells) in enumerate(rows) if any(map(_is_photo, cells))), None)
    if first is None or not any(is_entry(cells) for _, cells in rows):
        raise InputError("no row has both a photo's path, such as cat/1.jpg, and a label")
    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    above = [cells for _, cells in rows[:first]]
    return above, [row for row in rows[first:] if row[1] not in above]  # joined files repeat their header


def _columns(above: list[list[str]], rows: list[Row]) -> tuple[int, int, int | None]:
    """Of the photo, the label and any split: by the header, or else by what they hold."""
    columns = {place: [cells[place] for _, cells in rows] for place in range(len(rows[0][1]))}
    photo = max(columns, key=lambda place: sum(map(_is_photo, columns[place])))
    others = [place for place in columns if place != photo and any(columns[place])]
    header = next((cells for cells in reversed(above) if sum(map(bool, cells)) > 1), [])

    def titled(name: re.Pattern[str]) -> list[int]:
        return [place for place in others if header and name.fullmatch(header[place])]

    splits = titled(SPLIT_HEADER) or [place for place in others if all(map(_split_named, columns[place]))]
    labels = titled(LABEL_HEADER) or [place for place in others if place not in splits] or others
    if len(labels) != 1:
        raise InputError("it is unclear which column has the labels; call just one label in a header row")
    return photo, labels[0], next((place for place in splits if place != labels[0]), None)


def _is_photo(cell: str) -> bool:
    return bool(PHOTO_ENDINGS.fullmatch(f".{cell.rpartition('.')[2]}")) and "." in cell


def _split_named(cell: str) -> str:
    return next((split for split, names in SPLIT_NAMES if re.fullmatch(names, cell.lower())), "")
