"""Device profiles, built in or from a TOML file, and the flash that a learner needs."""

import tomllib
from dataclasses import dataclass, fields
from importlib import resources
from pathlib import Path
from typing import Any

from edgecl.budget.arena import PAGE_BYTES, Arena
from edgecl.budget.cores import CORES
from edgecl.budget.cost import Costs
from edgecl.budget.units import BINARY, parse_bytes, parse_count, show
from edgecl.errors import DoesNotFit, InputError
from edgecl.support.files import blamed_on, field_name, read_toml

FIGURES = ("ram", "flash", "macs_per_second", "clock", "sector", "endurance")
SECTOR_BYTES, ENDURANCE = 4096, 100_000  # of common serial NOR flash
CHECKPOINTS = 2  # one stays whole while the other is written
LOG_FACTOR = 3  # a buffer in flash is in both checkpoints, each with a journal of half its size


@dataclass(frozen=True)
class Device:
    """A device profile: a board's RAM, flash and speed."""

    name: str
    about: str
    ram: int
    flash: int | None
    macs_per_second: int | None
    buffer_in: str
    frozen_in: str
    unverified: tuple[str, ...]  # figures that are second-hand or estimated
    core: str | None = None
    clock: int | None = None  # cycles a second
    sector: int = SECTOR_BYTES
    endurance: int = ENDURANCE  # erases that a sector lasts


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
    )


def _positive(table: dict[str, Any], name: str) -> int:
    if not (count := parse_count(name, table[name])):
        raise InputError(f"{name} must be more than 0")
    return count


def _place(table: dict[str, Any], name: str) -> str:
    place = str(table.get(name, "ram")).strip().lower()
    if place not in ("ram", "flash"):
        raise InputError(f"{name} must be ram or flash, not {place!r}")
    return place


def arena_on(costs: Costs, device: Device | None) -> Arena:
    return Arena(costs, bool(costs.capacity and device and device.buffer_in == "flash"))


def flash_needed(costs: Costs, device: Device | None, filled: int = 0) -> dict[str, int]:
    """The flash needed to survive a power cut, in bytes by purpose, without the firmware's own code.

    For the C library it is exact, with `filled` bytes of the buffer in use in the exported state.
    """
    if costs.plan.in_c:
        return arena_on(costs, device).flash(device.sector if device else SECTOR_BYTES, filled)
    flash = {"frozen weights": costs.frozen_bytes} if costs.frozen_bytes else {}
    changing = costs.model_bytes - costs.frozen_bytes + costs.momentum_bytes
    flash["model, in two checkpoints"] = CHECKPOINTS * changing
    if costs.buffer_bytes and device and device.buffer_in == "flash":
        flash["buffer, as a log"] = LOG_FACTOR * costs.buffer_bytes
    elif costs.buffer_bytes:
        flash["buffer, in two checkpoints"] = CHECKPOINTS * costs.buffer_bytes
    return flash


def too_little_flash(needed: int, device: Device) -> DoesNotFit:
    return DoesNotFit(
        f"the checkpoints and the buffer need at least {show(needed, BINARY, round_up=True)} of flash "
        f"({needed:,} bytes), and {device.name} has {show(device.flash or 0, BINARY)}",
        {"flash": needed},
    )
