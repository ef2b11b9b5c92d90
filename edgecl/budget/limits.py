"""The three limits, and the budget that keeps the one on MACs."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from edgecl.budget.devices import Device, find_device
from edgecl.budget.units import parse_bytes, parse_count
from edgecl.errors import InputError, MacsOverspent, checked_integer

DEFAULT_BUFFER_BYTES = 300_000


@dataclass(init=False, eq=False)
class Limits:
    """What a learner may use. Each holds at every moment, or the work is refused before it starts.

    `ram` and `buffer` are bytes, and `macs` is per incoming image: numbers, or text such as "32MiB",
    "300KB" and "330M". RAM and MACs have no limit unless given. The buffer has 300KB, unless
    `buffer_examples` limits it by count instead. `program_flash` is the bytes for the code and the
    constants. `device` is a profile's name or TOML file, and supplies what the others leave out. `reserve` is
    the RAM to keep back for the application, in place of the device's default.
    """

    ram_bytes: int | None
    buffer_bytes: int | None
    macs_per_image: int | None
    buffer_examples: int | None

    def __init__(
        self,
        *,
        ram: float | str | None = None,
        buffer: float | str | None = None,
        macs: float | str | None = None,
        buffer_examples: int | None = None,
        program_flash: float | str | None = None,
        device: str | os.PathLike[str] | Device | None = None,
        reserve: float | str | None = None,
    ) -> None:
        if not isinstance(device, str | os.PathLike | Device | None):
            raise InputError(f"device must be a profile's name or the path of a TOML file, not {device!r}")
        self.device = device if isinstance(device, Device | None) else find_device(os.fspath(device))
        self.program_flash_bytes = (
            None if program_flash is None else parse_bytes("program_flash", program_flash)
        )
        if reserve is not None and ram is None and not self.device:
            raise InputError("reserve needs ram or a device, to take it from")
        self.reserve_bytes = None if reserve is None else parse_bytes("reserve", reserve)
        self._left_open = [name for name, size in (("ram", ram), ("buffer", buffer)) if size is None]
        if ram is None and self.device:
            ram = self.device.ram
        if buffer_examples is not None:
            buffer_examples = checked_integer("buffer_examples", buffer_examples, 0, 10**7)
        elif buffer is None:
            buffer = DEFAULT_BUFFER_BYTES
        self.ram_bytes = None if ram is None else parse_bytes("ram", ram)
        self.buffer_bytes = None if buffer is None else parse_bytes("buffer", buffer)
        self.macs_per_image = None if macs is None else parse_count("macs", macs)
        self.buffer_examples = buffer_examples

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that rebuild these limits: `Limits(**limits.arguments())`."""
        arguments: dict[str, Any] = {
            "ram": self.ram_bytes,
            "buffer": self.buffer_bytes,
            "macs": self.macs_per_image,
            "buffer_examples": self.buffer_examples,
        }
        if self.program_flash_bytes is not None:
            arguments["program_flash"] = self.program_flash_bytes
        if self.reserve_bytes is not None:
            arguments["reserve"] = self.reserve_bytes
        if self.device or self.program_flash_bytes is not None:
            arguments |= dict.fromkeys(self._left_open)
        if self.device:
            arguments["device"] = self.device
        return arguments

    def changed(self, **arguments: Any) -> "Limits":
        """A copy with some of the arguments replaced."""
        return Limits(**self.arguments() | arguments)

    def as_dict(self) -> dict[str, int | None]:
        """The limits as reports have them."""
        flash = self.program_flash_bytes
        return asdict(self) | ({} if flash is None else {"program_flash_bytes": flash})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Limits) and self.arguments() == other.arguments()


@dataclass
class MacBudget:
    """A budget of multiply-accumulates (MACs).

    Each image earns some; they may be saved, and never borrowed.
    """

    balance: int = 0
    spent: int = 0

    def earn(self, macs: int) -> None:
        self.balance += macs

    def spend(self, macs: int) -> None:
        """Charges the budget.

        Call it before the work, so that a miscounted step fails and the limit holds.
        """
        if macs > self.balance:
            raise MacsOverspent(
                f"{macs:,} MACs were about to be spent from a balance of {self.balance:,}; "
                "the method's step_macs or task_macs is too low"
            )
        self.balance -= macs
        self.spent += macs

    def state_dict(self) -> dict[str, Any]:
        return {"credit": self.balance, "spent": self.spent}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.balance, self.spent = int(state["credit"]), int(state["spent"])
