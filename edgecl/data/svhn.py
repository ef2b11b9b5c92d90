"""The reader for SVHN's cropped digits, which come as MATLAB files."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data.dataset import Dataset, check_size, make_dataset
from edgecl.data.images import show_shape
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

SVHN_NAME = re.compile(r"(train|test|extra)_32x32\.mat", re.IGNORECASE)
NUMBERS = re.compile(r"u?int\d+|single|double")  # MATLAB's names, which NumPy knows too
ZERO_LABEL = 10


def read_svhn(folder: Path) -> Dataset:
    named = {match[1].lower(): path for path in folder.iterdir() if (match := SVHN_NAME.fullmatch(path.name))}
    if "train" not in named:
        raise InputError(f"{folder}: train_32x32.mat is missing")
    files = {part: named[part] for part in ("train", "test") if part in named}
    size = sum(map(_announced_bytes, files.values()))
    with blamed_on(folder):
        check_size(size)
    parts = {part: _digits(path) for part, path in files.items()}
    with blamed_on(folder):
        return make_dataset(parts)


@contextmanager
def _matlab(path: Path) -> Iterator[Any]:
    """The open file, with whatever SciPy raises on a bad one turned into an InputError."""
    from scipy.io.matlab import MatReadError

    with blamed_on(path), path.open("rb") as file:
        try:
            yield file
        except NotImplementedError as error:
            raise InputError("MATLAB's version 7.3 is not read; save it with -v7") from error
        except (MatReadError, OSError, ValueError, TypeError, LookupError, zlib.error) as error:
            raise InputError(f"not a MATLAB file, or a damaged one ({error})") from error


def _announced_bytes(path: Path) -> int:
    """Checks the file's headers, and returns the size of its arrays without reading them."""
    from scipy.io import whosmat

    with _matlab(path) as file:
        arrays = {name: (shape, kind) for name, shape, kind in whosmat(file) if name in ("X", "y")}
    for name in ("X", "y"):
        if name not in arrays or not NUMBERS.fullmatch(arrays[name][1]):
            raise InputError(f"{path}: has no array of numbers called {name}; it needs X and y")
    if arrays["X"][0][:-1] != (32, 32, 3):
        raise InputError(f"{path}: X must be 32x32x3xN, not {show_shape(arrays['X'][0])}")
    return sum(prod(shape) * np.dtype(kind).itemsize for shape, kind in arrays.values())


def _digits(path: Path) -> tuple[NDArray[Any], NDArray[Any]]:
    from scipy.io import loadmat

    with _matlab(path) as file:
        arrays = loadmat(file, variable_names=("X", "y"))
    labels = arrays["y"].ravel()
    if (wrong := labels[~np.isin(labels, range(ZERO_LABEL + 1))]).size:
        raise InputError(f"{path}: y must hold digits, with {ZERO_LABEL} for zero, not {wrong[0]}")
    return np.ascontiguousarray(np.moveaxis(arrays["X"], 3, 0)), labels % ZERO_LABEL
