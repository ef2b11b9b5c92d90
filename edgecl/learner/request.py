"""Fitting a network that is trained to a device's RAM and flash. It loads no torch, so refusals are quick."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

from edgecl.budget import auto
from edgecl.budget.allowance import Allowance
from edgecl.budget.cost import Costs
from edgecl.budget.fit import fit, with_defaults_for_c
from edgecl.budget.flash import flash_needed, too_little_flash
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, DECIMAL, show
from edgecl.buffer.capacity import size_buffer
from edgecl.buffer.codecs import make_codec
from edgecl.errors import DoesNotFit, InputError
from edgecl.methods.registry import METHODS
from edgecl.models.classifier import layers_of, stored_shape
from edgecl.recipe.defaults import complete
from edgecl.recipe.fields import AUTO, Settings, Shape


@dataclass(frozen=True)
class Request(Allowance):
    """What a user asks of a learner without a backbone. `limits` is what the stated limits come to."""

    settings: Settings
    shape: Shape
    classes: int
    in_c: bool = False  # the C library is to learn, and not PyTorch
    base: bool = False  # a base phase fills the buffer before it is exported

    @cached_property
    def limits(self) -> Limits:
        if self.program_flash is not None:
            raise InputError("the limit on program flash is for a learner with a backbone")
        ram = self.ram
        if ram is None and self.device:
            ram = self.device.ram - self.buffer_in_ram + self.frozen_in_flash
        ram = None if ram is None else max(0, ram - self.reserve)
        return Limits(
            ram=ram, buffer=self.buffer, macs=self.macs_per_image, buffer_examples=self.buffer_examples
        )

    @cached_property
    def buffer_in_ram(self) -> int:
        """The bytes that the buffer takes from a device's RAM.

        It is 0 with `--ram`, which excludes the buffer.
        """
        recipe = complete(self.settings, self.shape, METHODS)
        if not self.buffer_takes_ram or not recipe.rehearses:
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
        if (
            self.in_c
            and (settings := with_defaults_for_c(self.settings, self.shape, METHODS)) != self.settings
        ):
            return replace(self, settings=settings).settled()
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
