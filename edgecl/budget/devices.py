"""Device profiles, built in or from a TOML file, and the flash that a learner needs."""

import tomllib
from dataclasses import dataclass, fields
from importlib import resources
from pathlib import Path
from typing import Any

from edgecl.budget.cost import Costs
from edgecl.budget.units import parse_bytes, parse_count
from edgecl.errors import InputError
from edgecl.files import blamed_on, field_name, read_toml

FIGURES = ("ram", "flash", "macs_per_second")
CHECKPOINTS = 2  # one stays whole while the other is written
LOG_FACTOR = 3  # a buffer in flash is a circular log, with slack so that it wears evenly


@dataclass(frozen=True)
class Device:
    name: str
    about: str
    ram: int
    flash: int | None
    macs_per_second: int | None
    buffer_in: str
    frozen_in: str
    unverified: tuple[str, ...]  # figures that are second-hand or estimated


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
    rate = table.get("macs_per_second")
    return Device(
        name=str(table.get("name", name)),
        about=str(table.get("about", "")),
        ram=parse_bytes("ram", table["ram"]),
        flash=parse_bytes("flash", table["flash"]) if "flash" in table else None,
        macs_per_second=None if rate is None else parse_count("macs_per_second", rate),
        buffer_in=_place(table, "buffer_in"),
        frozen_in=_place(table, "frozen_in"),
        unverified=tuple(map(field_name, unverified)),
    )


def _place(table: dict[str, Any], name: str) -> str:
    place = str(table.get(name, "ram")).strip().lower()
    if place not in ("ram", "flash"):
        raise InputError(f"{name} must be ram or flash, not {place!r}")
    return place


def flash_needed(costs: Costs, device: Device | None) -> dict[str, int]:
    """Bytes by purpose, to survive a power cut. The firmware's own code comes on top."""
    flash = {"frozen weights": costs.frozen_bytes} if costs.frozen_bytes else {}
    changing = costs.model_bytes - costs.frozen_bytes + costs.momentum_bytes
    flash["model, in two checkpoints"] = CHECKPOINTS * changing
    if costs.buffer_bytes and device and device.buffer_in == "flash":
        flash["buffer, as a log"] = LOG_FACTOR * costs.buffer_bytes
    elif costs.buffer_bytes:
        flash["buffer, in two checkpoints"] = CHECKPOINTS * costs.buffer_bytes
    return flash
