"""The limits as a user states them, before a device's figures and a reserve are worked in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from edgecl.budget.devices import Device
from edgecl.budget.units import BINARY, show

# The purposes of flash that the linker places. The library writes the others.
PROGRAM_PURPOSES = ("library", "frozen weights", "backbone weights", "exported state")


def program_bytes(flash: Mapping[str, int]) -> int:
    """The code and the constants, of the flash by purpose."""
    return sum(flash.get(purpose, 0) for purpose in PROGRAM_PURPOSES)


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """None is an option that was not given. One that was wins over the device."""

    device: Device | None = None
    ram: int | None = None
    reserve: int | None = None
    buffer: int | None = None
    buffer_examples: int | None = None
    macs: int | None = None
    images_per_second: float | None = None
    program_flash: int | None = None

    @property
    def macs_per_image(self) -> int | None:
        rate = self.device.macs_per_second if self.device else None
        if self.macs is None and rate is not None and self.images_per_second:
            return int(rate / self.images_per_second)
        return self.macs

    @property
    def buffer_takes_ram(self) -> bool:
        """Whether the buffer comes out of the device's RAM. `ram` is the RAM beside the buffer already."""
        return self.ram is None and self.device is not None and self.device.buffer_in == "ram"

    @property
    def ram_reserve(self) -> int:
        """The RAM that is kept back. A device's default is for its own RAM, and not for a stated `ram`."""
        if self.reserve is None:
            return self.device.reserve if self.device and self.ram is None else 0
        return self.reserve

    @property
    def flash_reserve(self) -> int:
        """The program flash that is kept back. A `reserve` of 0 keeps nothing back."""
        return self.device.reserve_flash if self.device and self.reserve != 0 else 0

    @property
    def shares_flash(self) -> bool:
        """Whether the program and the data are in one flash."""
        return not self.device or self.device.program_flash is None

    @property
    def program_flash_limit(self) -> int | None:
        if self.program_flash is None and self.device and self.device.program_flash is not None:
            return max(0, self.device.program_flash - self.flash_reserve)
        return self.program_flash

    @property
    def flash_limit(self) -> int | None:
        """The limit on the data, and on the program with it where they share a flash."""
        if not self.device or self.device.flash is None:
            return None
        return max(0, self.device.flash - self.flash_reserve * self.shares_flash)

    @property
    def plans_program(self) -> bool:
        """Whether the limits speak of the program's flash. A profile with `flash` alone does not."""
        return self.program_flash_limit is not None or bool(self.device and self.device.reserve_flash)

    def flash_shortfall(self, flash: Mapping[str, int]) -> dict[str, int]:
        """The limits that are too low for this flash by purpose, each with the value that would do."""
        program = program_bytes(flash)
        sizes = {
            "program_flash": (program, self.program_flash_limit),
            "flash": (sum(flash.values()) - program * (not self.shares_flash), self.flash_limit),
        }
        return {name: size for name, (size, limit) in sizes.items() if limit is not None and size > limit}

    def flash_wanted(self, needed: Mapping[str, int]) -> list[str]:
        """A shortfall in words, with how each limit came about."""
        wants = []
        for name, words, limit, holds_program in (
            ("program_flash", "program flash", self.program_flash_limit, True),
            ("flash", "flash", self.flash_limit, self.shares_flash),
        ):
            if name not in needed:
                continue
            origin = show(limit or 0, BINARY)
            if self.device and (name == "flash" or self.program_flash is None):
                origin = f"{self.device.name}'s {show(getattr(self.device, name), BINARY)}"
                if holds_program and self.flash_reserve:
                    origin += f", less {show(self.flash_reserve, BINARY)} reserved"
            size = show(needed[name], BINARY, round_up=True)
            wants.append(f"{size} of {words} ({needed[name]:,} bytes; the limit is {origin})")
        return wants

    def with_flash(self, name: str, limit: int) -> Self:
        """A copy in which "flash" or "program_flash" comes to this limit."""
        if not self.device or (name == "program_flash" and self.program_flash is not None):
            return replace(self, program_flash=limit)
        if name == "program_flash":
            return replace(self, device=replace(self.device, program_flash=limit + self.flash_reserve))
        return replace(
            self, device=replace(self.device, flash=limit + self.flash_reserve * self.shares_flash)
        )
