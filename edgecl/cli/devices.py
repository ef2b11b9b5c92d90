"""`edgecl devices`: lists the built-in device profiles."""

from argparse import Namespace
from dataclasses import asdict

from edgecl.budget.devices import Device, built_in_devices
from edgecl.budget.units import BINARY, COUNTS, show
from edgecl.cli.text import Result, table


def main(options: Namespace) -> Result:
    devices = built_in_devices().values()
    rows = [("device", "RAM ", "flash ", "MACs/s ", "buffer in", "")]
    for device in devices:
        ram, flash = _figure(device, "ram", BINARY), _figure(device, "flash", BINARY)
        rows.append(
            (
                device.name,
                ram,
                flash,
                _figure(device, "macs_per_second", COUNTS),
                device.buffer_in,
                device.about,
            )
        )
    note = (
        "* unverified: second-hand, or estimated. MAC rates come from the clock; no board has been measured."
    )
    return Result([asdict(device) for device in devices], [*table(rows, "<>>><<"), "", note])


def _figure(device: Device, name: str, units: dict[str, int]) -> str:
    value = getattr(device, name)
    return "- " if value is None else show(value, units) + ("*" if name in device.unverified else " ")
