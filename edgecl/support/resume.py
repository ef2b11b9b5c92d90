"""Condensed classes kept on disk, so that interrupted work resumes after the last one."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

from edgecl.support.files import blamed_on, write_files

ENDING = ".condensed"
CHECKSUM_BYTES = 32


def cached(
    folder: Path, inputs: Iterable[bytes | memoryview], length: int, make: Callable[[], bytes]
) -> bytes:
    """Caches on disk what `make` returns, which must depend only on `inputs`. A damaged file is made anew."""
    digest = hashlib.sha256()
    for part in inputs:
        digest.update(part)
    path = folder / f"{digest.hexdigest()}{ENDING}"
    with blamed_on(path):
        content = (
            path.read_bytes() if path.is_file() and path.stat().st_size == length + CHECKSUM_BYTES else b""
        )
    if content[length:] == hashlib.sha256(content[:length]).digest():
        return content[:length]
    payload = make()
    write_files({path: payload + hashlib.sha256(payload).digest()})
    return payload


def forget(folder: Path) -> None:
    """Removes what `cached` wrote, and the folder if nothing else is in it."""
    with blamed_on(folder):
        for path in folder.glob("[0-9a-f]" * 64 + ENDING):
            path.unlink()
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
