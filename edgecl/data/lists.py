"""Reading the text files that name a data set's classes or label its photos."""

from edgecl.data.zips import File, first_bytes, size_of
from edgecl.errors import InputError
from edgecl.support.files import as_text, blamed_on

LARGEST_LIST_BYTES = 20_000_000


def read_list(file: File) -> str:
    with blamed_on(str(file)):
        if size_of(file) > LARGEST_LIST_BYTES:
            raise InputError(f"a list may have at most {LARGEST_LIST_BYTES:,} bytes")
        return as_text(first_bytes(file, LARGEST_LIST_BYTES))


def read_lines(file: File) -> list[str]:
    return [line.strip() for line in read_list(file).splitlines()]
