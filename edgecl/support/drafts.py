"""The drafts that files are written to before they are renamed, and the folders that hold them."""

import errno
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

DRAFT_NAME = re.compile(r"\.edgecl-[0-9a-f]{12}\.tmp")
LONGEST_WRITE_SECONDS = 3600  # where there are no locks, an older draft counts as abandoned
NOT_SUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, errno.EBADF)


def draft_beside(target: Path) -> Path:
    return target.with_name(f".edgecl-{secrets.token_hex(6)}.tmp")


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Creates the folder, and removes the drafts that killed commands left in it. Syncs it on leaving.

    Every writer holds a shared lock on the folder. So whoever gets it alone knows that no draft is in use.
    """
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for created in missing:
        with _opened(created.parent) as above:
            _flush(above)
    with _opened(folder) as descriptor:
        _remove_abandoned(folder, is_alone=bool(_lock(descriptor, shared=False)))
        for _ in range(100):  # another writer has the lock alone only while it tidies
            if _lock(descriptor, shared=True) is not False:
                break
            time.sleep(0.01)
        yield
        _flush(descriptor)  # a new name is on the disk only once its folder is


def _remove_abandoned(folder: Path, is_alone: bool) -> None:
    # One entry at a time, as a list of them would count against a learner's RAM.
    with suppress(PermissionError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if DRAFT_NAME.fullmatch(entry.name) and (
                    is_alone or time.time() - entry.stat().st_mtime > LONGEST_WRITE_SECONDS
                ):
                    Path(entry).unlink()


@contextmanager
def _opened(folder: Path) -> Iterator[int | None]:
    """The folder's descriptor; None on Windows, and for a folder that may be written but not read."""
    descriptor = None
    with suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _lock(descriptor: int | None, shared: bool) -> bool | None:
    """Whether the lock was free; None where the folder cannot be locked."""
    if descriptor is None or sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _flush(descriptor: int | None) -> None:
    try:
        if descriptor is not None:
            os.fsync(descriptor)
    except OSError as error:
        if error.errno not in NOT_SUPPORTED:
            raise
