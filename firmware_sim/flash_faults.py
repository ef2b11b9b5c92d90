"""The ways in which the simulated flash can fail, besides a power cut. c/nor.c acts them out."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from edgecl.firmware_sim.flash_file import HEAD, FlashFile

MOST_STUCK_BITS = 3
FAULTS = struct.Struct(f"<3I{MOST_STUCK_BITS}I")


@dataclass(frozen=True)
class StuckBit:
    """A bit that keeps its value through every later erase and program, though those report success."""

    address: int  # in the first 256 MiB
    bit: int
    value: int


@dataclass(frozen=True)
class FlashFaults:
    ecc: bool = False  # with error correction, a read that touches a torn page fails until that is erased
    stuck: Sequence[StuckBit] = ()
    reads_before_outage: int = 0  # after each start
    failed_reads: int = 0  # in a row, as when the bus to the chip is down

    def give_to(self, flash: FlashFile) -> None:
        """They replace any that it had, from the board's next start on."""
        stuck = [16 * (each.address + 1) + 2 * each.bit + each.value for each in self.stuck]
        stuck += [0] * (MOST_STUCK_BITS - len(stuck))
        with flash.path.open("r+b") as file:
            file.seek(HEAD.size - FAULTS.size)
            file.write(FAULTS.pack(self.ecc, self.reads_before_outage, self.failed_reads, *stuck))
