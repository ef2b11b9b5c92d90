"""Checking the feature vectors that a caller gives in place of images."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.errors import InputError
from edgecl.support.files import blamed_on


def checked_vectors(vectors: Any, length: int | None = None) -> NDArray[np.float32]:
    """The vectors as finite float32 (N, length). With no `length`, they may have any."""
    expected = f"features must be N vectors of {length or 'equally many'} numbers"
    try:
        array = np.asarray(vectors)
    except (TypeError, ValueError):
        raise InputError(f"{expected}, and these differ in length") from None
    if array.shape == (0,) and length:
        array = array.reshape(0, length)
    if array.dtype.kind not in "fiu" or array.ndim != 2 or array.shape[1] != (length or array.shape[1]):
        raise InputError(f"{expected}, not {array.dtype} of shape {array.shape}")
    with np.errstate(over="ignore"):
        floats = array.astype(np.float32, order="C")
    if not (finite := np.isfinite(floats).all(axis=1)).all():
        raise InputError(f"vector {finite.argmin()} has a NaN, an infinity or a number past float32's range")
    return floats


def read_vectors(path: Path, length: int) -> NDArray[np.float32]:
    """The vectors (N, length) in a .npy file, which may also hold a single one."""
    with blamed_on(path):
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, TokenError) as error:
            raise InputError("the learner takes features, and this is not a .npy file of numbers") from error
        return checked_vectors(np.atleast_2d(array), length)
