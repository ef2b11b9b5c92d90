"""The file that holds the simulated flash. c/nor.c describes its bytes, and enforces its rules."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecl.budget.arena import PAGE_BYTES

NAME = "flash.bin"
HEAD = struct.Struct("<IIQ24x")  # flash_faults.py fills the last bytes


@dataclass(frozen=True)
class FlashFile:
    folder: Path
    size: int
    sector: int

    @property
    def path(self) -> Path:
        return self.folder / NAME

    @property
    def data_at(self) -> int:
        return HEAD.size + 4 * (self.size // self.sector) + self.size // PAGE_BYTES

    def blank(self) -> None:
        with self.path.open("wb") as file:
            file.write(HEAD.pack(self.size, self.sector, 0))
            file.truncate(self.data_at + self.size)

    def contents(self) -> bytes:
        """What a programmer would read from the chip."""
        return (~np.fromfile(self.path, np.uint8, offset=self.data_at)).tobytes()

    def fill(self, contents: bytes) -> None:
        """Makes it a sound chip that holds a copy of another's."""
        self.blank()
        with self.path.open("r+b") as file:
            file.seek(self.data_at)
            file.write((~np.frombuffer(contents, np.uint8)).tobytes())

    def programmed_bytes(self) -> int:
        return PAGE_BYTES * int(np.fromfile(self.path, "<u8", 2)[1])

    def erases(self) -> NDArray[np.uint32]:
        """How often each sector has been erased."""
        return np.fromfile(self.path, "<u4", self.size // self.sector, offset=HEAD.size)
