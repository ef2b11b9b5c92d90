"""Device profiles, built in or from a TOML file."""

import re
import tomllib
from dataclasses import dataclass, fields, replace
from importlib import resources
from pathlib import Path
from typing import Any

from edgecl.budget.cores import CORES
from edgecl.budget.units import parse_bytes, parse_count
from edgecl.errors import InputError
from edgecl.support.files import blamed_on, field_name, read_toml

FIGURES = ("ram", "flash", "program_flash", "macs_per_second", "clock", "sector", "endurance")
PAGE_BYTES = 256  # the unit in which the C library programs flash
SECTOR_BYTES, ENDURANCE = 4096, 100_000  # of common serial NOR flash
# What these profiles once gave as their RAM. Stored learners have limits that came from it.
FORMER_RAM = {"openmv-h7-plus": "32MiB", "rp2350": "520KiB", "teensy41": "512KiB", "stm32n6": "32MiB"}


@dataclass(frozen=True)
class Device:
    """A device profile: a board's RAM, flash and speed."""

    name: str
    about: str
    ram: int
    flash: int | None  # for what the library writes, and for the program too if that has none of its own
    macs_per_second: int | None
    buffer_in: str
    frozen_in: str
    unverified: tuple[str, ...]  # figures that are second-hand or estimated
    core: str | None = None
    clock: int | None = None  # cycles a second
    sector: int = SECTOR_BYTES
    endurance: int = ENDURANCE  # erases that a sector lasts
    program_flash: int | None = None  # for code and constants, where they have a flash of their own
    reserve: int = 0  # the RAM that is kept back for the application, unless the user names another amount
    reserve_flash: int = 0  # the program flash that is kept back for it
    ram_region: str = ""  # what the board's documents call `ram`
    ram_section: str = ""  # the linker section that lies there, if .bss does not
    constants_section: str = ""  # one that stays in flash, if .rodata does not

    def as_formerly(self) -> "Device":
        """The profile with nothing kept back, and with the RAM that older learners were fitted to."""
        is_changed = self.name in FORMER_RAM and self == built_in_devices()[self.name]
        ram = parse_bytes("ram", FORMER_RAM[self.name]) if is_changed else self.ram
        return replace(self, ram=ram, reserve=0, reserve_flash=0)


def built_in_devices() -> dict[str, Device]:
    text = (resources.files("edgecl.budget") / "devices.toml").read_text(encoding="utf-8")
    return {name: _parse(name, table) for name, table in tomllib.loads(text).items()}


def find_device(name: str) -> Device:
    devices, path = built_in_devices(), Path(name)
    if name.lower() in devices:
        return devices[name.lower()]
    if path.suffix.lower() != ".toml" and not path.is_file():
        raise InputError(f"--device must be a TOML file or one of {', '.join(devices)}, not {name!r}")
    table = read_toml(path)
    with blamed_on(path):
        return _parse(path.stem, table)


def _parse(name: str, written: dict[str, Any]) -> Device:
    table = {field_name(key): value for key, value in written.items()}
    known = [entry.name for entry in fields(Device)]
    if len(table) < len(written):
        raise InputError("a field is set twice, in two spellings")
    if unknown := table.keys() - known:
        raise InputError(f"{min(unknown)!r} is not a device field; the fields are {', '.join(known)}")
    if "ram" not in table:
        raise InputError('a device needs its RAM, such as ram = "8MiB"')
    unverified = table.get("unverified", [])
    if not isinstance(unverified, list) or any(field_name(figure) not in FIGURES for figure in unverified):
        raise InputError(f"unverified must be a list from {', '.join(FIGURES)}, not {unverified!r}")
    rate, sector = table.get("macs_per_second"), parse_bytes("sector", table.get("sector", SECTOR_BYTES))
    if not sector or sector % PAGE_BYTES:
        raise InputError(f"sector must be a multiple of {PAGE_BYTES} bytes, such as 4KiB, not {sector:,}")
    core = str(table["core"]).strip().lower() if "core" in table else None
    if core not in (*CORES, None):
        raise InputError(f"core must be one of {', '.join(CORES)}, or left out, not {core!r}")
    return Device(
        name=str(table.get("name", name)),
        about=str(table.get("about", "")),
        ram=parse_bytes("ram", table["ram"]),
        flash=parse_bytes("flash", table["flash"]) if "flash" in table else None,
        macs_per_second=None if rate is None else parse_count("macs_per_second", rate),
        buffer_in=_place(table, "buffer_in"),
        frozen_in=_place(table, "frozen_in"),
        unverified=tuple(map(field_name, unverified)),
        core=core,
        clock=_positive(table, "clock") if "clock" in table else None,
        sector=sector,
        endurance=_positive(table, "endurance") if "endurance" in table else ENDURANCE,
        program_flash=parse_bytes("program_flash", table["program_flash"])
        if "program_flash" in table
        else None,
        reserve=parse_bytes("reserve", table.get("reserve", 0)),
        reserve_flash=parse_bytes("reserve_flash", table.get("reserve_flash", 0)),
        ram_region=str(table.get("ram_region", "")),
        ram_section=_section(table, "ram_section"),
        constants_section=_section(table, "constants_section"),
    )


def _section(table: dict[str, Any], name: str) -> str:
    section = table.get(name, "")
    if not isinstance(section, str) or not re.fullmatch(r"[\w.]{0,64}", section, re.ASCII):
        raise InputError(f'{name} must be the name of a linker section, such as ".sdram", not {section!r}')
    return section


def _positive(table: dict[str, Any], name: str) -> int:
    if not (count := parse_count(name, table[name])):
        raise InputError(f"{name} must be more than 0")
    return count


def _place(table: dict[str, Any], name: str) -> str:
    place = str(table.get(name, "ram")).strip().lower()
    if place not in ("ram", "flash"):
        raise InputError(f"{name} must be ram or flash, not {place!r}")
    return place
