"""Compiles an int8 network with nothing but its kernels, and runs it on the host or under QEMU."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.int8_placement import scratch_bytes
from edgecl.engines.c.network_tables import network_source
from edgecl.engines.c.toolchain import INCLUDES, LIBRARY, Toolchain
from edgecl.firmware_sim.build import SOURCES, bare_metal, emulator_command
from edgecl.models.backbones.int8 import Int8Network

BACKBONE, DRIVERS = LIBRARY / "backbone", Path(__file__).parent / "c"
KERNEL_SOURCES = (BACKBONE / "network.c", *sorted(BACKBONE.glob("int8_*.c")))
STACK_BYTES = 8192


@dataclass(frozen=True)
class Embedded:
    features: NDArray[np.float32]  # (N, features)
    instructions: int  # for the last image; 0 on the host
    stack_bytes: int


class Kernels:
    """The network's object files, compiled once for any number of networks."""

    def __init__(self, toolchain: Toolchain, emulator: Sequence[str] = ()) -> None:
        """`emulator` is the command that runs another processor's Linux programs."""
        self.emulator = emulator
        self.toolchain = toolchain.with_flags(*INCLUDES)
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self.objects = [self.folder / f"{source.stem}.o" for source in KERNEL_SOURCES]
        for source, target in zip(KERNEL_SOURCES, self.objects, strict=True):
            self.toolchain.run("-c", source, "-o", target)

    def __enter__(self) -> "Kernels":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def model_object(self, network: Int8Network, *flags: str) -> Path:
        """board.ld knows it by its name."""
        (self.folder / "model.c").write_text(network_source(network))
        self.toolchain.run(*flags, "-c", self.folder / "model.c", "-o", self.folder / "model.o")
        return self.folder / "model.o"

    def embed(self, network: Int8Network, images: NDArray[np.uint8]) -> Embedded:
        sizes = {
            "IMAGE_BYTES": prod(network.input_shape),
            "SCRATCH_BYTES": scratch_bytes(network),
            "FEATURES": network.features,
        }
        defines = [f"-D{name}={size}" for name, size in sizes.items()]
        program: list[str | Path] = [*defines, DRIVERS / "embed.c", self.model_object(network), *self.objects]
        replies = run_program(self.toolchain, self.folder, program, images.tobytes(), self.emulator)
        words = np.frombuffer(replies, np.uint32).reshape(len(images), 2 + network.features)
        return Embedded(words[:, 2:].view(np.float32), int(words[-1, 0]), int(words[-1, 1]))


def run_program(
    toolchain: Toolchain,
    folder: Path,
    parts: Sequence[str | Path],
    requests: bytes,
    emulator: Sequence[str] = (),
) -> bytes:
    """Links `parts`, which define `sim_serve`, with the simulator's platform, and gives what that sends."""
    (folder / "edgecl_model.h").write_text(f"#define EDGECL_STACK_BYTES {STACK_BYTES}\n")
    (folder / "flash.bin").write_bytes(b"unused")
    program, core = folder / "program", toolchain.core
    platform: list[str | Path] = [SOURCES / "host.c"]
    command: list[str | Path] = [*emulator, program]
    if core:
        platform, command = bare_metal(core, STACK_BYTES), emulator_command(core, program)
    toolchain.run(f"-I{folder}", f"-I{SOURCES}", *parts, *platform, "-o", program)
    done = subprocess.run(command, input=requests, capture_output=True, cwd=folder, timeout=600)
    if done.returncode:
        raise RuntimeError(f"status {done.returncode}: {done.stderr.decode(errors='replace')[:2000]}")
    return done.stdout
