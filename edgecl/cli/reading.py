"""Reads a command's data, and says on standard error what was found in it."""

import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from edgecl.cli.text import printable
from edgecl.data.dataset import Dataset
from edgecl.data.decoding import outline_of
from edgecl.data.labels import Label
from edgecl.data.photo_list import PhotoList
from edgecl.data.read import listed, read_dataset
from edgecl.learner.learner import Learner, fixed_levels

CLASSES_SHOWN = 200


def source_of(options: Namespace) -> Any:
    """The data's path, or with `--label` the photos of its class."""
    return getattr(options, "labelled", None) or options.data


def listed_data(options: Namespace, shape: Any, learner: Learner | None = None) -> PhotoList | None:
    """The data's photos by class, none of them decoded; None for arrays. They are listed only once."""
    if "listed" not in options:
        known = learner.classes if learner else []
        source = source_of(options)
        found = source.respelt(known) if isinstance(source, PhotoList) else listed(source, shape, known)
        options.listed = found if isinstance(found, PhotoList) else None
        if isinstance(found, PhotoList):
            _show(options, _counts(found.sizes, len(found) - sum(found.sizes.values()), "photos"))
            show_warnings(options, found.warnings)
    photos: PhotoList | None = options.listed
    return photos


def outlined(options: Namespace, shape: Any, learner: Learner | None = None) -> Dataset | None:
    """The data's labels without its pixels, to check the limits before decoding; None for arrays."""
    photos = listed_data(options, shape, learner)
    return outline_of(photos) if photos and len(shape) == 3 else None


def read_and_show(options: Namespace, shape: Any, seed: int, learner: Learner | None = None) -> Dataset:
    """Reads the data. For a saved `learner`, it has that learner's spellings and levels."""
    photos = listed_data(options, shape, learner)
    data = read_dataset(
        photos or options.data,
        shape,
        seed,
        progress=True,
        known=learner.classes if learner else [],
        levels=(learner and fixed_levels(learner)) or getattr(options, "levels", None),
        skip_bad=options.skip_bad,
    )
    if not photos:
        sizes = dict.fromkeys(data.classes, 0) | Counter(data.names(data.train.labels))
        _show(options, _counts(sizes, len(data.test or ()), "vectors" if len(shape) == 1 else "images"))
    show_warnings(options, data.warnings)
    return data


def show_counts(options: Namespace, labels: Iterable[Label], what: str) -> None:
    _show(options, _counts(Counter(labels), 0, what))


def show_warnings(options: Namespace, warnings: Iterable[str]) -> None:
    for warning in warnings:
        _show(options, f"warning: {warning}")


def _counts(sizes: Mapping[Any, int], tested: int, what: str) -> str:
    shown = [f"{name} ({size:,})" for name, size in sizes.items()][:CLASSES_SHOWN]
    more = f" and {len(sizes) - len(shown):,} more" * (len(sizes) > len(shown))
    test = f"; and {tested:,} to test on" * bool(tested)
    total = sum(sizes.values())
    return (
        f"found {total:,} {what.removesuffix('s' * (total == 1))} of {len(sizes):,} "
        f"class{'es' * (len(sizes) > 1)}: {', '.join(shown)}{more}{test}"
    )


def _show(options: Namespace, line: str) -> None:
    """Prints a line once, although a command may read its data at several sizes."""
    if line not in (shown := vars(options).setdefault("shown", set())):
        shown.add(line)
        print(f"edgecl: {printable(line)}", file=sys.stderr)
