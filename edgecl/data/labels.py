"""Checking a caller's labels."""

import unicodedata
from numbers import Integral
from typing import Any

from edgecl.errors import InputError

Label = str | int

LONGEST_NAME = 1000


def checked_labels(labels: Any, count: int, known: list[Label]) -> list[Label]:
    """Checks `count` labels, and returns them as plain Python values of the same type as those `known`."""
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
        raise InputError(f"labels must be a list with one label for each image, not {labels!r}")
    plain = [_plain(label) for label in values]
    if len(plain) != count:
        raise InputError(f"there are {count} images and {len(plain)} labels")
    if plain:
        first = (known or plain)[0]
        for label in plain:
            if type(label) is not type(first):
                raise InputError(f"labels must be all text or all whole numbers, not {first!r} and {label!r}")
    return plain


def typed_like(names: list[str], known: list[Label]) -> list[Label]:
    """Labels from a command line, as text or as numbers, whichever the `known` ones are."""
    if not known or isinstance(known[0], str):
        return [unicodedata.normalize("NFC", name) if name not in known else name for name in names]
    try:
        return [*map(int, names)]
    except ValueError:
        raise InputError("this learner's classes are whole numbers, so the names must be too") from None


def _plain(label: object) -> Label:
    if isinstance(label, Integral) and not isinstance(label, bool):
        return int(label)
    if not isinstance(label, str):
        raise InputError(f"a label must be text or a whole number, not {label!r}")
    if len(label) > LONGEST_NAME:
        raise InputError(f"a label may have at most {LONGEST_NAME} characters, not {len(label):,}")
    if any("\ud800" <= character <= "\udfff" for character in label):
        raise InputError(f"the label {label!r} is not valid Unicode")
    return str(label)
