"""From the limit and recipe options to a fitted recipe. Nothing here loads torch, so refusals are quick."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from edgecl.budget.cost import Costs
from edgecl.budget.devices import Device, find_device, flash_needed
from edgecl.budget.fit import buffer_for, fit
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, DECIMAL, parse_bytes, parse_count, show
from edgecl.cli.parser import RECIPE_FLAGS
from edgecl.data.dataset import Dataset
from edgecl.data.images import show_shape
from edgecl.data.read import read_dataset
from edgecl.errors import DoesNotFit, InputError
from edgecl.files import blamed_on
from edgecl.models.networks import checked_shape
from edgecl.presets import gather_settings
from edgecl.recipe import DEFAULT_SHAPE, Settings, Shape, complete


@dataclass(frozen=True)
class Request:
    settings: Settings
    shape: Shape
    classes: int
    limits: Limits
    device: Device | None
    ram_origin: str  # how the RAM limit came about, if it is not simply what the user typed

    def fit(self) -> Costs:
        try:
            costs = fit(self.settings, self.shape, self.classes, self.limits)
        except DoesNotFit as error:
            if "ram" in error.needed and self.ram_origin:
                raise DoesNotFit(f"{error}; that RAM is {self.ram_origin}", error.needed) from error
            raise
        flash = sum(flash_needed(costs, self.device).values())
        if self.device and self.device.flash is not None and flash > self.device.flash:
            raise DoesNotFit(
                f"the checkpoints and the buffer need at least {show(flash, BINARY, round_up=True)} of flash "
                f"({flash:,} bytes), and {self.device.name} has {show(self.device.flash, BINARY)}",
                {"flash": flash},
            )
        return costs

    def learner_arguments(self) -> dict[str, Any]:
        return {
            "input_shape": self.shape,
            "max_classes": self.classes,
            "limits": self.limits,
            "recipe": self.settings,
        }


def chosen_settings(options: Namespace) -> Settings:
    flags = {name: getattr(options, name) for name in RECIPE_FLAGS if getattr(options, name) is not None}
    return gather_settings(options.preset, options.config, dict(options.set) | flags)


def chosen_shape(options: Namespace) -> Shape:
    return checked_shape(options.input or DEFAULT_SHAPE)


def read_data(options: Namespace, shape: Shape, seed: int) -> Dataset:
    data = read_dataset(options.data, shape, seed, progress=True)
    with blamed_on(options.data or "the embedded sample"):
        checked_shape(data.shape)
        if options.input and data.shape != options.input:
            raise InputError(f"arrays keep their size, {show_shape(data.shape)}; --input is for photos")
    return data


def make_request(options: Namespace, settings: Settings, shape: Shape, classes: int) -> Request:
    device = None if options.device is None else find_device(options.device)
    buffer = None if options.buffer is None else parse_bytes("--buffer", options.buffer)
    limits = Limits(buffer=buffer, macs=_macs(options, device), buffer_examples=options.buffer_examples)
    origin = ""
    if options.ram is not None:
        limits.ram_bytes = parse_bytes("--ram", options.ram)
    elif device:
        limits.ram_bytes, origin = device.ram, f"{device.name}'s {show(device.ram, BINARY)}"
        if device.buffer_in == "ram" and (
            sizing := buffer_for(complete(settings, shape), shape, classes, limits)
        ):
            limits.ram_bytes = max(0, device.ram - sizing.capacity)
            origin += f", less {show(sizing.capacity, DECIMAL)} for the buffer"
    if options.reserve is not None:
        reserve = parse_bytes("--reserve", options.reserve)
        if limits.ram_bytes is None:
            raise InputError("--reserve needs --ram or --device, to take it from")
        origin = f"{origin or show(limits.ram_bytes, BINARY)}, less {show(reserve, BINARY)} reserved"
        limits.ram_bytes = max(0, limits.ram_bytes - reserve)
    return Request(settings, shape, classes, limits, device, origin)


def _macs(options: Namespace, device: Device | None) -> int | None:
    if options.macs is not None:
        return parse_count("--macs", options.macs)
    if options.images_per_second is None:
        return None
    if device is None or device.macs_per_second is None:
        raise InputError("--images-per-second needs a --device that has a MAC rate")
    return int(device.macs_per_second / options.images_per_second)
