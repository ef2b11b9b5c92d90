"""What a run's result depends on beside its settings and data: the code that runs it."""

import hashlib
import inspect
from functools import cache
from pathlib import Path

from edgecl.engines.c.toolchain import LIBRARY
from edgecl.methods.registry import METHODS

PACKAGE = Path(__file__).parents[1]


@cache
def code_digest(method: str = "") -> str:
    """A digest of edgecl's source, and of the file of a method from another package.

    The version number would not do, as it is the same for every commit between two releases.
    """
    if method:
        file = inspect.getsourcefile(type(METHODS.method(method)))
        return hashlib.sha256(code_digest().encode() + (Path(file).read_bytes() if file else b"")).hexdigest()
    # These two are in the package only when it is installed, and no run depends on their Python.
    elsewhere = (PACKAGE / "export", PACKAGE / "firmware_sim")
    python = [path for path in PACKAGE.rglob("*.py") if not any(map(path.is_relative_to, elsewhere))]
    digest = hashlib.sha256()
    for path in (*sorted(python), *sorted(LIBRARY.rglob("*.[ch]"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()
