"""Compiles an exported project with the simulator's driver. The library's objects are cached."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from edgecl.budget.arena import STACK_BYTES
from edgecl.budget.cores import Core
from edgecl.budget.units import BINARY, show
from edgecl.errors import FirmwareFault, InputError
from edgecl.export.c_project import LIBRARY, MODEL_SOURCE, CProject
from edgecl.support.files import blamed_on

SOURCES = Path(__file__).parent / "c"
FLAGS = ("-std=c99", "-O2", "-fno-math-errno")
ARM_COMPILER, QEMU = "arm-none-eabi-gcc", "qemu-system-arm"
QEMU_OPTIONS = (
    *("-nic", "none", "-display", "none", "-serial", "none", "-monitor", "none"),
    *("-semihosting-config", "enable=on,target=native", "-icount", "shift=0,sleep=off"),
)
INSTALL = "on Debian or Ubuntu: sudo apt install"
DRIVER_BYTES = 2**20  # ample for the simulator's own data, and the model's tables


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]  # the compiler, with its flags
    core: Core | None = None

    def with_flags(self, *flags: str) -> "Toolchain":
        return replace(self, command=(*self.command, *flags))

    def run(self, *arguments: str | Path) -> str:
        done = subprocess.run(
            [*self.command, *arguments], input="", capture_output=True, text=True, errors="replace"
        )
        if done.returncode:
            lines = done.stderr.splitlines() or ["no message"]
            cause = next((line for line in lines if "error" in line and "collect2" not in line), lines[0])
            raise FirmwareFault(f"{self.command[0]} failed: {cause}")
        return done.stdout

    def macros(self) -> str:
        """They tell one compiler, and one processor's instructions, from another."""
        return self.run("-dM", "-E", "-x", "c", "-")


def host_toolchain() -> Toolchain:
    """The compiler that `CC` names, or the system's."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if not shutil.which(compiler[0]):
        raise InputError(f"there is no C compiler {compiler[0]!r}; {INSTALL} gcc libc6-dev, or set CC")
    plain = Toolchain((*compiler, *FLAGS))
    try:
        (native := plain.with_flags("-march=native")).macros()
    except FirmwareFault:
        return plain
    return native


def arm_toolchain(core: Core) -> Toolchain:
    toolchain = Toolchain((ARM_COMPILER, *FLAGS, *core.flags, "-mthumb", "-mfloat-abi=hard"), core)
    missing = [tool for tool in (QEMU, ARM_COMPILER) if not shutil.which(tool)]
    if not missing and not Path(toolchain.run("-print-file-name=libc.a").strip()).is_absolute():
        missing = ["newlib"]
    if missing:
        packages = "qemu-system-arm gcc-arm-none-eabi libnewlib-arm-none-eabi"
        raise InputError(f"--qemu needs {' and '.join(missing)}; {INSTALL} {packages}")
    return toolchain


def library_objects(toolchain: Toolchain) -> list[Path]:
    """No model changes them. They are kept beside PyTorch's downloads, so TORCH_HOME moves them."""
    files = sorted([*LIBRARY.glob("src/*"), *LIBRARY.glob("include/*")])
    key = hashlib.sha256(repr((toolchain.command, toolchain.macros())).encode())
    for file in files:
        key.update(file.read_bytes())
    cache = Path(torch.hub.get_dir(), "edgecl", f"c-{key.hexdigest()[:16]}")
    sources = {cache / f"{file.stem}.o": file for file in files if file.suffix == ".c"}
    with blamed_on(cache):
        cache.mkdir(parents=True, exist_ok=True)

        def compile_one(target: Path) -> None:
            with tempfile.TemporaryDirectory(dir=cache) as drafts:  # another build may be at the same work
                draft = Path(drafts, target.name)
                toolchain.run("-I", LIBRARY / "include", "-c", sources[target], "-o", draft)
                draft.replace(target)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(compile_one, [target for target in sources if not target.exists()]))
    return [*sources]


def link(project: CProject, toolchain: Toolchain, folder: Path, *more: str | Path) -> Path:
    """A program of the library, the model and `more`: sources and flags."""
    for name, content in project.generated().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    includes = [f"-I{path}" for path in (folder / "include", LIBRARY / "include", LIBRARY / "src")]
    toolchain.run(*includes, "-c", folder / MODEL_SOURCE, "-o", folder / "model.o")
    program = folder / "firmware"
    toolchain.run(*includes, *more, folder / "model.o", *library_objects(toolchain), "-lm", "-o", program)
    return program


def build(project: CProject, toolchain: Toolchain, folder: Path) -> Sequence[str | Path]:
    """Gives the command that starts the simulated firmware."""
    driver, core = (SOURCES / "driver.c", SOURCES / "nor.c"), toolchain.core
    if not core:
        return [link(project, toolchain, folder, *driver, SOURCES / "host.c")]
    program = link(
        project, toolchain, folder, *driver, SOURCES / "cortex_m.c", *_board_options(project, core)
    )
    return [QEMU, "-M", core.machine, *QEMU_OPTIONS, "-kernel", program]


def _board_options(project: CProject, core: Core) -> list[str]:
    arena = project.arena
    taken = arena.size + STACK_BYTES
    constants = project.flash["exported state"] + arena.costs.frozen_bytes
    if (needed := taken + constants + DRIVER_BYTES) > core.ram_bytes:
        raise InputError(
            f"the emulated {core.title} has {show(core.ram_bytes, BINARY)} for RAM and constants together, "
            f"and this needs {show(needed, BINARY, round_up=True)}; use --core m55, or a lower --ram"
        )
    # The limit counts frozen weights and leaves out the buffer.
    ram = project.learner._limits.ram_bytes
    limit = taken if ram is None else ram - arena.costs.frozen_bytes + arena.buffer_ram
    symbols = {
        "CODE_AT": core.code_at,
        "RAM_AT": core.ram_at,
        "RAM_BYTES": core.ram_bytes,
        "LEARNER_BYTES": limit,
    }
    return [
        f"-DSIM_TICKS_PER_MICROSECOND={core.ticks_per_microsecond}",
        '-DSIM_ARENA_SECTION=".arena"',
        "-nostartfiles",
        *(f"-Wl,--defsym={name}={value}" for name, value in symbols.items()),
        f"-T{SOURCES / 'board.ld'}",
    ]
