"""Reads and writes the `.ecl` state file, which docs/formats.md specifies.

It is safetensors, with one JSON entry that holds a version, a checksum and all that is not an array.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from edgecl.errors import InputError
from edgecl.support.files import blamed_on

State = dict[str, dict[str, Any]]  # part -> name -> an array, or anything that JSON holds

VERSION = 4
LARGEST_STATE_BYTES = 4_000_000_000


def encode_state(state: State) -> bytes:
    arrays: dict[str, Any] = {}
    plain: State = {}
    for part, entries in state.items():
        plain[part] = {name: value for name, value in entries.items() if not isinstance(value, np.ndarray)}
        arrays |= {f"{part}/{name}": value for name, value in entries.items() if name not in plain[part]}
    text = json.dumps(plain, sort_keys=True)
    # One entry, because safetensors writes several in no fixed order, and equal states are equal files.
    entry = f"{VERSION} {_checksum(text, arrays)} {text}"
    return safetensors.numpy.save(arrays, metadata={"edgecl": entry})


def read_state(path: Path) -> tuple[int, State]:
    """The file's version, and what it holds."""
    with blamed_on(path):
        if path.is_dir():
            raise InputError("is a folder, not an edgecl state file")
        if path.stat().st_size > LARGEST_STATE_BYTES:
            raise InputError(f"a state file may have at most {LARGEST_STATE_BYTES:,} bytes")
        try:
            with safetensors.safe_open(path, framework="numpy") as file:
                version, checksum, text = (file.metadata() or {})["edgecl"].split(" ", 2)
                if int(version) > VERSION:
                    raise InputError(f"has format version {version}, and this edgecl reads up to {VERSION}")
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        except InputError:
            raise
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError("not an edgecl state file, or one that is cut short or damaged") from error
        if int(version) < 1 or checksum != _checksum(text, arrays):
            raise InputError("the state file is damaged: its checksum does not match")
    state: State = json.loads(text)
    for key, array in arrays.items():
        part, name = key.split("/", 1)
        state[part][name] = array
    return int(version), state


def _checksum(text: str, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {'x'.join(map(str, array.shape))}\n".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).data)
    return digest.hexdigest()
