"""Readers for data sets that come as arrays: .npz and IDX (MNIST's layout)."""

import gzip
import re
import struct
import zipfile
import zlib
from math import inf, prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecl.data.dataset import Dataset, check_size, make_dataset
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

IDX_NAME = re.compile(r"(train|t10k|test)[-_](images|labels)[-_.]idx[13][-_]ubyte(\.gz)?", re.IGNORECASE)
IDX_UNSIGNED_BYTES = b"\x00\x00\x08"


def read_npz(path: Path, vectors: bool = False) -> Dataset:
    with blamed_on(path):
        arrays = _npz_arrays(path)
        parts = {}
        for part in ("train", "test"):
            missing = [name for name in (f"x_{part}", f"y_{part}") if name not in arrays]
            if not missing:
                parts[part] = arrays[f"x_{part}"], arrays[f"y_{part}"]
            elif part == "train" or len(missing) == 1:
                raise InputError(
                    f"has no {missing[0]}; it needs x_train and y_train, and may have x_test and y_test"
                )
        return make_dataset(
            parts, arrays["classes"].ravel().tolist() if "classes" in arrays else None, vectors
        )


def _npz_arrays(path: Path) -> dict[str, NDArray[Any]]:
    arrays, wanted = {}, ("x_train", "y_train", "x_test", "y_test", "classes")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            check_size(sum(members[name].file_size for name in wanted if name in members))
            for name in members.keys() & wanted:
                with archive.open(members[name]) as file:
                    try:
                        array = np.lib.format.read_array(file, allow_pickle=False)
                    except (ValueError, MemoryError, TokenError) as error:
                        if _bytes_asked_for(error) <= members[name].file_size:  # so the header is sound
                            raise
                        raise InputError(
                            f"{name} is not a plain array of numbers or text ({error})"
                        ) from None
                arrays[name] = array.astype(str) if array.dtype.kind == "S" else array
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError) as error:
        raise InputError(f"not an .npz file, or a damaged one ({error})") from error
    return arrays


def _bytes_asked_for(error: Any) -> float:
    """The size of the array that NumPy could not allocate; infinite for any other error."""
    return prod(error.shape) * error.dtype.itemsize if hasattr(error, "shape") else inf


def read_idx(folder: Path) -> Dataset:
    files = {}
    for path in sorted(folder.iterdir()):
        if (match := IDX_NAME.fullmatch(path.name)) and path.is_file():
            files["train" if match[1].lower() == "train" else "test", match[2].lower()] = path
    parts = {}
    for part in sorted({"train"} | {part for part, _ in files}):
        for kind in ("images", "labels"):
            if (part, kind) not in files:
                raise InputError(f"{folder}: the IDX file of the {part} {kind} is missing")
        parts[part] = _idx_array(files[part, "images"]), _idx_array(files[part, "labels"])
    with blamed_on(folder):
        return make_dataset(parts)


def _idx_array(path: Path) -> NDArray[np.uint8]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with blamed_on(path, EOFError, zlib.error), opener(path, "rb") as file:
        magic = file.read(4)
        sides = file.read(4 * magic[3]) if magic[:-1] == IDX_UNSIGNED_BYTES else b""
        if not sides or len(sides) != 4 * magic[3] or magic[3] > 4:
            raise InputError("not an IDX file of unsigned bytes")
        shape = struct.unpack(f">{magic[3]}I", sides)
        check_size(prod(shape))
        content = file.read(prod(shape) + 1)
        if len(content) != prod(shape):
            raise InputError(f"its length is not the {prod(shape):,} bytes that its header announces")
        return np.frombuffer(content, np.uint8).reshape(shape)
