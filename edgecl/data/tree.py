"""The photos in a tree of folders, on disk or in a zip."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from edgecl.data.zips import File, as_folder, first_bytes
from edgecl.errors import InputError
from edgecl.support.files import blamed_on

PHOTO_ENDINGS = re.compile(
    r"\.(jp(e|e?g|2)|jfif?|mpo|a?png|bmp|gif|tiff?|webp|p[bgpn]m|avif|hei[cf]|hif)", re.IGNORECASE
)
NO_ENDING = re.compile(r"(\.\d+)?")
# JPEG, PNG, GIF, WebP, TIFF, and HEIC or AVIF.
SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(hei|mif1|avif)", re.DOTALL
)
UNREAD_ENDINGS = re.compile(
    r"\.(dng|cr[23w]|nef|nrw|arw|raf|orf|rw2|pef|srw|raw|jxl|exr|psd|dcm)", re.IGNORECASE
)
LITTER = re.compile(
    r"\..*|__MACOSX|@eaDir|@__thumb|#recycle|\$RECYCLE\.BIN|"
    r"System Volume Information|lost\+found|__pycache__",
    re.IGNORECASE,
)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key like a file manager's: 2 comes before 10, and letter case is ignored."""
    pieces = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def is_file(file: File) -> bool:
    """Unlike `Path.is_file`, it is false for any name that the system refuses."""
    return os.path.isfile(file) if isinstance(file, Path) else file.is_file()  # noqa: PTH113


def _is_photo(file: File) -> bool:
    """By its ending, or by its first bytes if it has none."""
    if NO_ENDING.fullmatch(file.suffix) and is_file(file):
        with suppress(OSError, InputError):
            return bool(SIGNATURES.match(first_bytes(file, 12)))
    return bool(PHOTO_ENDINGS.fullmatch(file.suffix))


class Folder:
    """A folder without its hidden files and its system's litter. It is listed once, when first asked."""

    def __init__(self, path: File) -> None:
        self.path = path

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        """macOS spells an accent as two code points, and it is still the same name."""
        return unicodedata.normalize("NFC", self.path.name)

    @cached_property
    def _entries(self) -> list["File | Folder"]:
        with blamed_on(str(self)):
            paths = [path for path in self.path.iterdir() if not LITTER.fullmatch(path.name)]
            paths.sort(key=lambda path: natural_order(path.name))
            entries = [Folder(path) if path.is_dir() else path for path in paths]
        return [each for each in entries if not (isinstance(each, Folder) and self._is_within(each.path))]

    def _is_within(self, path: File) -> bool:
        """Whether `path` is a link back up, which would never end."""
        return isinstance(path, Path) and Path(str(self)).resolve().is_relative_to(path.resolve())

    @cached_property
    def files(self) -> list[File]:
        return [entry for entry in self._entries if not isinstance(entry, Folder)]

    @cached_property
    def folders(self) -> list["Folder"]:
        return [entry for entry in self._entries if isinstance(entry, Folder)]

    @cached_property
    def loose(self) -> list[File]:
        """The photos directly in it."""
        return [file for file in self.files if _is_photo(file)]

    @cached_property
    def has_photos(self) -> bool:
        return bool(self.loose) or any(folder.has_photos for folder in self.folders)

    @cached_property
    def photos(self) -> list[File]:
        """The photos in it at any depth."""
        photos, loose = [], set(self.loose)
        for entry in self._entries:
            photos += entry.photos if isinstance(entry, Folder) else [entry] * (entry in loose)
        return photos

    def unread(self) -> Iterator[File]:
        """The pictures at any depth in formats that are not read, unless a photo has the same name."""
        stems = {photo.stem for photo in self.loose}
        yield from (
            file for file in self.files if UNREAD_ENDINGS.fullmatch(file.suffix) and file.stem not in stems
        )
        for folder in self.folders:
            yield from folder.unread()


def photos_at(paths: Sequence[Path]) -> list[File]:
    """The files that are named, and the photos in the folders and zips that are."""
    photos: list[File] = []
    for path in map(as_folder, paths):
        if not (found := Folder(path).photos if path.is_dir() else [path]):
            raise InputError(f"{path}: there are no photos in this folder")
        photos += found
    return photos


def some_files(files: Sequence[object], most: int = 3) -> str:
    return ", ".join(map(str, files[:most])) + (f" and {len(files) - most:,} more" if files[most:] else "")
