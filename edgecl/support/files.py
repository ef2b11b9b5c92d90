"""Reading settings files, and writing results so that a failure loses nothing."""

import logging
import os
import re
import shutil
import sys
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from edgecl.errors import InputError
from edgecl.support.drafts import NOT_SUPPORTED, draft_beside, writing_in

LARGEST_TOML_BYTES = 1_000_000
ENCODINGS = ["utf-8", "windows-1252", "utf-16le", "utf-16be"]  # as editors and spreadsheets save text
WEIGHTS_ENDINGS = (".safetensors", ".pth", ".pt", ".bin")


@contextmanager
def blamed_on(path: Path | str, *also: type[BaseException]) -> Iterator[None]:
    """Turns what goes wrong with a file into one InputError that names it."""
    expected: tuple[type[BaseException], ...] = (InputError, *also)
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except expected as error:
        raise InputError(f"{path}: {error}") from error


def read_text(path: Path, what: str, largest: int) -> str:
    with blamed_on(path):
        if path.stat().st_size > largest:
            raise InputError(f"{what} may have at most {largest:,} bytes")
        return as_text(path.read_bytes())


def as_text(content: bytes) -> str:
    from bs4 import UnicodeDammit

    if not content:  # which older releases of the library turn into "b''"
        return ""
    logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # what it would warn of is refused here
    # By a byte order mark, or else by the first that decodes. A statistical guess misreads short UTF-8.
    text = UnicodeDammit(content, user_encodings=ENCODINGS[:2])
    guessed = text.contains_replacement_characters or text.original_encoding not in (*ENCODINGS, None)
    if text.unicode_markup is None or (guessed and text.unicode_markup):
        raise InputError("not text; save it as UTF-8")
    return text.unicode_markup


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path, "a TOML file", LARGEST_TOML_BYTES)
    with blamed_on(path, tomllib.TOMLDecodeError):
        return tomllib.loads(text)


def field_name(key: object) -> str:
    """Normalises a field's name, so that `Learning-Rate` and `learning_rate` are the same."""
    return str(key).strip().lower().replace("-", "_")


def is_weights_file(source: str) -> bool:
    """Whether `source` is a path. Anything but `owner/name`, as the Hugging Face Hub has it, is one."""
    on_hub = (
        re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and Path(source).suffix.lower() not in WEIGHTS_ENDINGS
    )
    return bool(source) and not on_hub


def weights_name(source: str) -> str:
    """The weights' name for states and reports, which hold no local path."""
    return Path(source).name if is_weights_file(source) else source


def cache_folder() -> Path:
    """The folder for downloads and compiled code. It is beside PyTorch's, so TORCH_HOME moves it."""
    home = os.environ.get("TORCH_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "torch")
    return Path(home, "hub", "edgecl").expanduser()


def check_writable(path: Path) -> None:
    """Fails now, and not after an hour of training, if a file cannot be written at `path`."""
    with blamed_on(path):
        if path.is_dir():
            raise InputError("is a folder, where a file is to be written")
        if os.path.lexists(path) and not path.is_file():
            raise InputError("is not an ordinary file, so it is not replaced")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir():
            raise InputError(f"{folder} is a file, where a folder is needed")
        if not os.access(folder, os.W_OK):
            raise InputError(f"no permission to write in {folder}")


def check_is_not(out: Path, source: Path | None, name: str) -> None:
    if source and source.exists() and out.exists() and out.samefile(source):
        raise InputError(f"--out: {out} is {name} itself, which would be lost")


@contextmanager
def held_for_change(path: Path) -> Iterator[None]:
    """Locks a file for a change. Another command waits its turn, and then starts from the result."""
    check_writable(path)
    target = path.resolve()
    mark = target.with_name(f".{target.name[:200]}.lock")
    for attempt in count():
        with ExitStack() as held:
            with blamed_on(path):
                mark.parent.mkdir(parents=True, exist_ok=True)
                ours = _take_lock(mark, held)
            if ours:
                held.callback(_remove_if_possible, mark)
                yield
                return
        if not attempt:
            print(f"Waiting for another command to finish with {path}", file=sys.stderr)


def _take_lock(mark: Path, held: ExitStack) -> bool:
    """Whether the work may go on. On a file system that has no locks it may, after a warning."""
    from filelock import FileLock, Timeout

    opened = os.fstat(held.enter_context(mark.open("ab")).fileno())
    try:
        # The library's fallback is a lock that is the file's mere presence, which a kill would leave held.
        held.enter_context(FileLock(mark, fallback_to_soft=False).acquire(timeout=0.1))
        # A holder removes the file as it leaves, and a lock on a removed file excludes nobody.
        return os.path.samestat(opened, mark.stat())
    except (Timeout, FileNotFoundError):
        return False
    except OSError as error:
        if error.errno not in NOT_SUPPORTED:
            raise
    advice = "so run only one command at a time on a learner there"
    print(f"edgecl: warning: {mark.parent} has no file locks, {advice}", file=sys.stderr)
    return True


def _remove_if_possible(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Writes every file beside its place first, and renames them only when all are on disk."""
    targets = {}
    for path in contents:
        check_writable(path)
        with blamed_on(path):
            targets[path] = path.resolve()  # a link keeps pointing at the file
    drafts = {path: draft_beside(target) for path, target in targets.items()}
    with ExitStack() as writing:
        for folder in dict.fromkeys(target.parent for target in targets.values()):
            writing.enter_context(_blamed_writing_in(folder))
        for path, draft in drafts.items():
            writing.callback(_remove_if_possible, draft)
            with blamed_on(path):
                with draft.open("xb") as file:
                    file.write(contents[path])
                    file.flush()
                    os.fsync(file.fileno())
                if targets[path].exists():
                    shutil.copymode(targets[path], draft)
        for path, draft in drafts.items():
            with blamed_on(path):
                draft.replace(targets[path])


@contextmanager
def _blamed_writing_in(folder: Path) -> Iterator[None]:
    try:
        with writing_in(folder):
            yield
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
