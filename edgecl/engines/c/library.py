"""The C library, linked with one learner's tables and loaded into this process."""

import ctypes
import os
import tempfile
import weakref
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.placement import ALIGNMENT
from edgecl.engines.c.toolchain import LIBRARY, Toolchain, host_toolchain, library_objects
from edgecl.errors import FirmwareFault
from edgecl.support.files import blamed_on, cache_folder

HOST_CALLS = Path(__file__).with_name("host.c")
THREAD_FLAGS = ("-fopenmp", "-DEDGECL_THREADS")
THREADS_VARIABLE = "OMP_NUM_THREADS"

Sink = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint32)


class Library:
    """One copy of the library and its arena. `calls` has the C functions, which take `learner` first."""

    def __init__(self, model_source: str, constants: Mapping[str, bytes], arena_bytes: int) -> None:
        """`constants` fill the arrays that the source leaves empty, by their names."""
        toolchain = _shared_library_toolchain(host_toolchain())
        self.calls = _linked(model_source, toolchain)
        weakref.finalize(self, _unload, self.calls).atexit = False
        for name, content in constants.items():
            ctypes.memmove((ctypes.c_char * len(content)).in_dll(self.calls, name), content, len(content))
        self.threads = _wanted_threads() if THREAD_FLAGS[0] in toolchain.command else 1
        ctypes.c_int.in_dll(self.calls, "ecl_threads").value = self.threads

        block = np.zeros(arena_bytes + ALIGNMENT, np.uint8)
        self.arena: NDArray[np.uint8] = block[-block.ctypes.data % ALIGNMENT :][:arena_bytes]
        self.learner = ctypes.c_void_p(self.arena.ctypes.data)

    def dump(self) -> tuple[int, bytes]:
        """The status of `edgecl_dump`, and the bytes that it wrote."""
        pieces: list[bytes] = []

        def write(context: int, start: int, length: int) -> int:
            pieces.append(ctypes.string_at(start, length))
            return 0

        return self.calls.edgecl_dump(self.learner, Sink(write), None), b"".join(pieces)


def _wanted_threads() -> int:
    text = os.environ.get(THREADS_VARIABLE, "")
    return min(int(text), 1024) if text.isdecimal() and int(text) else os.cpu_count() or 1


@cache
def _shared_library_toolchain(host: Toolchain) -> Toolchain:
    """The host's compiler, set to build a shared library: with threads, if it has OpenMP."""
    plain = host.with_flags("-fPIC", "-fno-semantic-interposition")
    threaded = plain.with_flags(*THREAD_FLAGS)
    try:
        # This one is never unloaded, and so OpenMP's runtime stays: its idle threads would crash without it.
        _loaded(threaded, "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }\n")
    except (FirmwareFault, OSError):
        return plain
    return threaded


def _linked(model_source: str, toolchain: Toolchain) -> ctypes.CDLL:
    includes = (f"-I{LIBRARY / folder}" for folder in ("include", "src"))
    return _loaded(toolchain, model_source, *includes, HOST_CALLS, *library_objects(toolchain), "-lm")


def _loaded(toolchain: Toolchain, source: str, *more: str | Path) -> ctypes.CDLL:
    # Beside the cached objects, since many systems run no code from the temporary folder.
    folder = cache_folder()
    with blamed_on(folder):
        folder.mkdir(parents=True, exist_ok=True)
        drafts = tempfile.TemporaryDirectory(dir=folder)
    with drafts as name:
        Path(name, "model.c").write_text(source, encoding="utf-8")
        toolchain.run("-shared", Path(name, "model.c"), *more, "-o", Path(name, "model.so"))
        return ctypes.CDLL(str(Path(name, "model.so")))


def _unload(library: ctypes.CDLL) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))
