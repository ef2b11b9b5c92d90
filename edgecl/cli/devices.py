"""`edgecl devices`: lists the built-in device profiles."""

from argparse import Namespace
from dataclasses import asdict

from edgecl.budget.devices import Device, built_in_devices
from edgecl.budget.units import BINARY, COUNTS, show
from edgecl.cli.text import Result, table


def main(options: Namespace) -> Result:
    devices = built_in_devices().values()
    rows = [("device", "RAM ", "flash ", "MACs/s ", "program ", "reserved", "RAM is", "buffer in", "")]
    for device in devices:
        shared = device.flash is not None and device.program_flash is None
        rows.append(
            (
                device.name,
                _figure(device, "ram", BINARY),
                _figure(device, "flash", BINARY),
                _figure(device, "macs_per_second", COUNTS),
                "shared " if shared else _figure(device, "program_flash", BINARY),
                ", ".join(show(size, BINARY) for size in (device.reserve, device.reserve_flash) if size),
                device.ram_region,
                device.buffer_in,
                device.about,
            )
        )
    notes = [
        "The flash is for data, and for the program if shared. The reserved RAM and flash are yours.",
        "* unverified: second-hand, or estimated. MAC rates come from the clock; no board has been measured.",
    ]
    return Result([asdict(device) for device in devices], [*table(rows, "<>>>><<<<"), "", *notes])


def _figure(device: Device, name: str, units: dict[str, int]) -> str:
    value = getattr(device, name)
    return "- " if value is None else show(value, units) + ("*" if name in device.unverified else " ")
