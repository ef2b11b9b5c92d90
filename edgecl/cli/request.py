"""Turns the limit and recipe options into a fitted recipe.

Nothing here loads torch, so refusals are quick.
"""

from argparse import Namespace
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from pathlib import Path

from edgecl.budget import auto
from edgecl.budget.cost import Costs
from edgecl.budget.devices import Device, find_device, flash_needed, too_little_flash
from edgecl.budget.fit import fit
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, DECIMAL, parse_bytes, parse_count, show
from edgecl.buffer.capacity import size_buffer
from edgecl.buffer.codecs import make_codec
from edgecl.cli.parser import RECIPE_FLAGS
from edgecl.data.dataset import Dataset
from edgecl.data.images import show_shape
from edgecl.data.read import read_dataset
from edgecl.engines import C
from edgecl.errors import DoesNotFit, InputError
from edgecl.learner.learner import Learner
from edgecl.methods.registry import METHODS
from edgecl.models.classifier import layers_of, stored_shape
from edgecl.models.networks import checked_shape
from edgecl.recipe.defaults import complete
from edgecl.recipe.fields import AUTO, DEFAULT_SHAPE, Settings, Shape
from edgecl.recipe.presets import gather_settings
from edgecl.support.files import blamed_on


@dataclass(frozen=True)
class Request:
    """The recipe and limits that a command line asks for.

    The limit fields are the options as given, and `limits` is what they come to.
    """

    settings: Settings
    shape: Shape
    classes: int
    device: Device | None
    ram: int | None
    reserve: int
    buffer: int | None
    buffer_examples: int | None
    macs: int | None
    images_per_second: float | None
    in_c: bool = False  # the C library is to learn, and not PyTorch
    base: bool = False  # a base phase fills the buffer before it is exported

    @cached_property
    def limits(self) -> Limits:
        ram, macs, device = self.ram, self.macs, self.device
        if ram is None and device:
            ram = device.ram - self.buffer_in_ram + self.frozen_in_flash
        if macs is None and device and device.macs_per_second is not None and self.images_per_second:
            macs = int(device.macs_per_second / self.images_per_second)
        ram = None if ram is None else max(0, ram - self.reserve)
        return Limits(ram=ram, buffer=self.buffer, macs=macs, buffer_examples=self.buffer_examples)

    @cached_property
    def buffer_in_ram(self) -> int:
        """The bytes that the buffer takes from a device's RAM.

        It is 0 with `--ram`, which excludes the buffer.
        """
        recipe = complete(self.settings, self.shape, METHODS)
        if self.ram is not None or not self.device or self.device.buffer_in != "ram" or not recipe.rehearses:
            return 0
        limits = Limits(buffer=self.buffer, buffer_examples=self.buffer_examples)
        if recipe.traits.unlimited_buffer:
            return 0
        codec = make_codec(recipe, stored_shape(recipe, self.shape))
        capacity, _ = size_buffer(codec, limits.buffer_bytes, limits.buffer_examples)
        return capacity

    @cached_property
    def frozen_in_flash(self) -> int:
        """The bytes of frozen weights that a device reads from flash.

        A learner counts them as RAM, so its limit is raised by as much.
        """
        if self.ram is not None or not self.device or self.device.frozen_in != "flash":
            return 0
        recipe = complete(self.settings, self.shape, METHODS)
        layers = layers_of(recipe, self.shape, self.classes) if recipe.frozen else ()
        return sum(layer.stored_bytes for layer in layers if layer.frozen)

    @property
    def ram_origin(self) -> str:
        """How the RAM limit came about, if it is not simply what was typed."""
        if self.ram is None and self.device:
            origin = f"{self.device.name}'s {show(self.device.ram, BINARY)}"
        elif self.ram is not None and self.reserve:
            origin = show(self.ram, BINARY)
        else:
            return ""
        origin += f", less {show(self.buffer_in_ram, DECIMAL)} for the buffer" if self.buffer_in_ram else ""
        if self.frozen_in_flash:
            origin += f", and {show(self.frozen_in_flash, BINARY)} for frozen weights in flash"
        return origin + (f", less {show(self.reserve, BINARY)} reserved" if self.reserve else "")

    def with_settings(self, **settings: object) -> "Request":
        return replace(self, settings={**self.settings, **settings})

    def settled(self) -> "Request":
        """This request with `auto`'s network chosen, if the RAM limit depends on its frozen weights."""
        if self.settings.get("model") != AUTO or not self.frozen_in_flash:
            return self
        options = [self.with_settings(**network) for network in auto.networks(self.settings)]
        return max(options, key=Request._accuracy_gain)

    def _accuracy_gain(self) -> float:
        with suppress(DoesNotFit):
            return auto.accuracy_gain(self.fit().recipe, self.shape)
        return -inf

    def _flash_bytes(self, costs: Costs) -> int:
        return sum(flash_needed(costs, self.device, costs.buffer_bytes * self.base).values())

    def _flash_holds(self, costs: Costs) -> bool:
        flash = self.device.flash if self.device else None
        return flash is None or self._flash_bytes(costs) <= flash

    def fit(self) -> Costs:
        try:
            costs = fit(
                self.settings, self.shape, self.classes, self.limits, METHODS, self._flash_holds, self.in_c
            )
        except DoesNotFit as error:
            if "ram" in error.needed and self.ram_origin:
                raise DoesNotFit(f"{error}; that RAM is {self.ram_origin}", error.needed) from error
            raise
        if self._flash_holds(costs):
            return costs
        if costs.recipe.average and "average" not in self.settings:  # the only fallback that saves flash
            return self.with_settings(average=0).fit()
        assert self.device
        raise too_little_flash(self._flash_bytes(costs), self.device)


def make_request(
    options: Namespace, settings: Settings, shape: Shape, classes: int, in_c: bool = False
) -> Request:
    device = None if options.device is None else find_device(options.device)
    if options.reserve is not None and options.ram is None and not device:
        raise InputError("--reserve needs --ram or --device, to take it from")
    if options.images_per_second and options.macs is None and (not device or device.macs_per_second is None):
        raise InputError("--images-per-second needs a --device that has a MAC rate")
    return Request(
        settings,
        shape,
        classes,
        device,
        ram=None if options.ram is None else parse_bytes("--ram", options.ram),
        reserve=0 if options.reserve is None else parse_bytes("--reserve", options.reserve),
        buffer=None if options.buffer is None else parse_bytes("--buffer", options.buffer),
        buffer_examples=options.buffer_examples,
        macs=None if options.macs is None else parse_count("--macs", options.macs),
        images_per_second=options.images_per_second,
        in_c=in_c or options.engine == C,
        base=bool(getattr(options, "base_classes", 0)),
    ).settled()


def request_for_saved(options: Namespace, learner: Learner, classes: int) -> Request:
    """The request to run a saved learner in C.

    Its limits stay, but for the RAM if the options give that or a device.
    """
    own = learner.view.limits.arguments()
    if options.ram is not None or options.device is not None:
        own["ram"] = options.ram
    again = Namespace(engine=C, device=options.device, reserve=options.reserve, images_per_second=None, **own)
    return make_request(again, learner.recipe, learner.input_shape, classes)


def chosen_settings(options: Namespace) -> Settings:
    flags = {name: getattr(options, name) for name in RECIPE_FLAGS if getattr(options, name) is not None}
    return gather_settings(options.preset, options.config, dict(options.set) | flags, METHODS)


def chosen_shape(options: Namespace) -> Shape:
    return checked_shape(options.input or DEFAULT_SHAPE)


def data_name(options: Namespace) -> str:
    """The data set's name for reports, which hold no local path."""
    return options.data.resolve().name if options.data else "the embedded sample of Fashion-MNIST"


def read_data(options: Namespace, shape: Shape, seed: int) -> Dataset:
    data = read_dataset(options.data, shape, seed, progress=True)
    with blamed_on(options.data or "the embedded sample"):
        checked_shape(data.shape)
        if options.input and data.shape != options.input:
            raise InputError(f"arrays keep their size, {show_shape(data.shape)}; --input is for photos")
    return data


def read_data_for(shape: Shape, state: Path, path: Path | None, seed: int) -> Dataset:
    """Reads a data set for the learner in the file `state`, and refuses images that are not of `shape`."""
    data = read_dataset(path, shape, seed, progress=True)
    if data.shape != shape:
        raise InputError(
            f"{path or 'the embedded sample'}: its images are {show_shape(data.shape)}, "
            f"and {state} takes {show_shape(shape)}"
        )
    return data
