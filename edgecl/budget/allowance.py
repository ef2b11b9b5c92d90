"""The limits as a user states them, before a device's figures and a reserve are worked in."""

from dataclasses import dataclass

from edgecl.budget.devices import Device


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """None is an option that was not given. One that was wins over the device."""

    device: Device | None = None
    ram: int | None = None
    reserve: int = 0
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
    def device_flash(self) -> int | None:
        return self.device.flash if self.device else None

    @property
    def buffer_takes_ram(self) -> bool:
        """Whether the buffer comes out of the device's RAM. `ram` is the RAM beside the buffer already."""
        return self.ram is None and self.device is not None and self.device.buffer_in == "ram"
