"""A zip file as a read-only tree of folders. Nothing is unpacked, so nothing is written anywhere."""

import lzma
import posixpath
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from edgecl.errors import InputError
from edgecl.support.files import blamed_on

ZIP_ENDINGS = (".zip", ".tm")  # a project of Teachable Machine is a zip
MOST_ENTRIES = 200_000
DEEPEST = 50  # folders
LARGEST_ENTRY_BYTES = 500_000_000
LARGEST_UNPACKED_BYTES = 20_000_000_000
ENCRYPTED, NAMED_IN_UTF_8 = 0x1, 0x800  # an entry's flags
DAMAGED = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, UnicodeDecodeError)

Parts = tuple[str, ...]


class _Archive:
    def __init__(self, path: Path) -> None:
        self.path, self.zip = path, zipfile.ZipFile(path)
        self.files: dict[Parts, zipfile.ZipInfo] = {}
        self.folders: dict[Parts, set[str]] = {(): set()}
        entries = self.zip.infolist()
        if len(entries) > MOST_ENTRIES:
            raise InputError(f"a zip may have at most {MOST_ENTRIES:,} entries, not {len(entries):,}")
        if sum(entry.file_size for entry in entries) > LARGEST_UNPACKED_BYTES:
            raise InputError(f"a zip may hold at most {LARGEST_UNPACKED_BYTES:,} bytes once unpacked")
        for entry in entries:
            if (name := _name_of(entry)).endswith("/"):
                continue
            parts = tuple(part for part in name.split("/") if part not in ("", "."))
            if ".." in parts or not 0 < len(parts) <= DEEPEST:
                raise InputError(f"its entry {name[:200]!r} lies outside it, or over {DEEPEST} folders deep")
            if entry.flag_bits & ENCRYPTED:
                raise InputError("it has a password; unpack it first")
            self.files[parts] = entry
            for depth, part in enumerate(parts):
                self.folders.setdefault(parts[:depth], set()).add(part)


def _name_of(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & NAMED_IN_UTF_8:  # macOS and Linux write UTF-8 without saying so
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


@dataclass(frozen=True)
class ZipPath:
    """A file or folder in a zip, with the calls of `Path` that readers use.

    `zipfile.Path` goes through all entries for each folder, and has no limits.
    """

    archive: _Archive
    inner: Parts = ()

    def __str__(self) -> str:
        return "/".join((str(self.archive.path), *self.inner))

    def __truediv__(self, path: str) -> "ZipPath":
        joined = posixpath.normpath(posixpath.join(".", *self.inner, path))
        return ZipPath(self.archive, PurePosixPath(joined).parts)

    @property
    def parts(self) -> Parts:
        return *self.archive.path.parts, *self.inner

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return posixpath.splitext(self.name)[0]

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1]

    @property
    def parent(self) -> "ZipPath":
        return ZipPath(self.archive, self.inner[:-1])

    def resolve(self) -> "ZipPath":
        return self

    def is_dir(self) -> bool:
        return self.inner in self.archive.folders

    def is_file(self) -> bool:
        return self.inner in self.archive.files

    def iterdir(self) -> list["ZipPath"]:
        return [ZipPath(self.archive, (*self.inner, name)) for name in self.archive.folders[self.inner]]

    def read(self, count: int = LARGEST_ENTRY_BYTES) -> bytes:
        """The first `count` bytes."""
        if size_of(self) > LARGEST_ENTRY_BYTES:
            raise InputError(f"a file in a zip may have at most {LARGEST_ENTRY_BYTES:,} bytes")
        try:
            with self.archive.zip.open(self.archive.files[self.inner]) as file:
                return file.read(min(count, size_of(self)))
        except DAMAGED as error:
            raise InputError(f"cannot be unpacked ({error})") from error


File = Path | ZipPath


def size_of(file: File) -> int:
    return file.stat().st_size if isinstance(file, Path) else file.archive.files[file.inner].file_size


def first_bytes(file: File, count: int) -> bytes:
    if isinstance(file, ZipPath):
        return file.read(count)
    with file.open("rb") as opened:
        return opened.read(count)


def is_zip(file: File) -> bool:
    """Whether a file is to be opened as a folder. A zip in a zip is not."""
    return isinstance(file, Path) and file.suffix.lower() in ZIP_ENDINGS and not file.is_dir()


def as_folder(file: File) -> File:
    """A zip's top folder. Anything else stays as it is."""
    if not isinstance(file, Path) or not is_zip(file):
        return file
    with blamed_on(file):
        try:
            return ZipPath(_Archive(file))
        except DAMAGED as error:
            raise InputError(f"not a zip file, or a damaged one ({error})") from error
