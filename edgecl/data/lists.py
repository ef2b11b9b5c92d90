"""Reading the text files that name a data set's classes or label its photos."""

from pathlib import Path

from edgecl.support.files import read_text

LARGEST_LIST_BYTES = 20_000_000


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, "a list", LARGEST_LIST_BYTES).splitlines()]
