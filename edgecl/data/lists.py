"""Reading the text files that name a data set's classes or label its photos."""

from pathlib import Path

from edgecl.errors import InputError
from edgecl.files import blamed_on

LARGEST_LIST_BYTES = 20_000_000


def read_lines(path: Path) -> list[str]:
    with blamed_on(path):
        if path.stat().st_size > LARGEST_LIST_BYTES:
            raise InputError(f"a list may have at most {LARGEST_LIST_BYTES:,} bytes")
        try:
            return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
        except UnicodeDecodeError as error:
            raise InputError("not UTF-8 text; save it as UTF-8") from error
