"""Fitting a backbone and its head to the limits on RAM, flash, the buffer and MACs."""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod
from typing import Any

from edgecl.budget.allowance import Allowance
from edgecl.budget.backbone import BackbonePlan, backbone_sizes
from edgecl.budget.head import MOST_RANK, SECTOR_BYTES, HeadCosts, plan_head
from edgecl.budget.limits import DEFAULT_BUFFER_BYTES, Limits
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.errors import DoesNotFit
from edgecl.models.backbones.choices import backbone_choices
from edgecl.models.backbones.frozen import FrozenBackbone
from edgecl.recipe.backbone import BackboneRecipe, backbone_recipe
from edgecl.recipe.fields import Settings

# A larger backbone is no gain if it leaves less than this to the head and the buffer.
AMPLE_RANK = MOST_RANK // 2
AMPLE_PHOTOS_A_CLASS, AMPLE_BUFFER_BYTES = 20, DEFAULT_BUFFER_BYTES // 2
LEAST_PHOTOS_A_CLASS = 5  # where no backbone leaves that much, one that leaves these is preferred

LIMITS_IN_WORDS = {
    "ram": ("of RAM", BINARY),
    "macs": ("MACs a photo", COUNTS),
}


@dataclass(frozen=True)
class BackboneRequest(Allowance):
    """What a user asks of a learner with a backbone. With no `shape`, the backbone's own serves."""

    settings: Settings
    shape: tuple[int, ...] | None
    classes: int

    @property
    def sector(self) -> int:
        return self.device.sector if self.device else SECTOR_BYTES

    def fit(self) -> BackbonePlan:
        """The most accurate plan within the limits. Raises DoesNotFit with the least values that would do."""
        cramped, refusals = [], []
        for recipe, backbone in backbone_choices(backbone_recipe(self.settings), self.shape):
            try:
                plan = self.plan_for(recipe, backbone)
            except DoesNotFit as refusal:
                refusals.append(refusal)
                continue
            if self._is_ample(plan):
                return plan
            cramped.append(plan)
        if cramped:
            return max(cramped, key=lambda plan: min(plan.head.slots, LEAST_PHOTOS_A_CLASS * self.classes))
        raise min(refusals, key=lambda refusal: (len(refusal.needed), sum(refusal.needed.values())))

    def _is_ample(self, plan: BackbonePlan) -> bool:
        """Whether the backbone leaves enough to the head, the buffer, and the application's one image."""
        head = plan.head
        if not self.holds_image(plan):
            return False
        roomy = head.slots >= AMPLE_PHOTOS_A_CLASS * self.classes or head.buffer_bytes >= AMPLE_BUFFER_BYTES
        is_given = self.buffer is not None or self.buffer_examples is not None
        return _has_ample_rank(head) and (roomy or is_given)

    def holds_image(self, plan: BackbonePlan) -> bool:
        """Whether a device has RAM for the application's one image, beside the learner and the reserve."""
        if not self.device or self.ram is not None:
            return True
        return plan.ram_bytes + prod(plan.backbone.input_shape) <= (plan.limits.ram_bytes or 0)

    def why_no_better(self, plan: BackbonePlan) -> str:
        """What kept `auto` from the next more accurate backbone, if there is one."""
        choices = backbone_choices(backbone_recipe(self.settings), self.shape)
        better = [*takewhile(lambda choice: choice[0] != plan.recipe, choices)]
        if not better:
            return ""
        recipe, backbone = better[-1]
        side = backbone.input_shape[1] * recipe.enlarge
        name = f"The next more accurate cut, {recipe.backbone_cut} at {side},"
        try:
            other = self.plan_for(recipe, backbone, subject=name)
        except DoesNotFit as refusal:
            return f"{refusal}."
        lacks = "the head or the buffer" if self.holds_image(other) else "the application's image"
        return f"{name} would leave too little to {lacks}."

    def plan_for(
        self, recipe: BackboneRecipe, backbone: FrozenBackbone, is_new: bool = True, subject: str = ""
    ) -> BackbonePlan:
        """The plan with this backbone, and the head of the highest rank that fits beside it.

        A new learner leaves a device room for exporting a full buffer.
        """
        buffer = self.buffer
        if buffer is None and self.buffer_examples is None:
            buffer = self._default_buffer(recipe, backbone)
        unlimited = self._unlimited(recipe, backbone, buffer)
        limits = self.limits_for(unlimited.head, buffer)
        plan, ram, needed = replace(unlimited, limits=limits), limits.ram_bytes, {}
        copied = plan.ram_bytes - plan.head.ram_bytes
        try:
            within = {"ram": ram and max(0, ram - copied), "macs": limits.macs_per_image}
            plan = replace(plan, head=self._head(recipe, backbone, buffer, **within))
        except DoesNotFit as refusal:
            needed = {name: least + copied * (name == "ram") for name, least in refusal.needed.items()}
        if ram and is_new and not needed and not self.holds_image(plan):
            within["ram"] = max(0, ram - copied - prod(backbone.input_shape))
            with suppress(DoesNotFit):  # a smaller head, if that makes room for the application's image
                leaner = self._head(recipe, backbone, buffer, **within)
                plan = replace(plan, head=leaner) if _has_ample_rank(leaner) else plan
        if needed := needed | self.flash_shortfall(self.planned_flash(plan, is_new)):
            raise self.refusal(plan, needed, subject)
        return plan

    def limits_for(self, head: HeadCosts, buffer: int | None) -> Limits:
        """What the stated limits come to, for a head with this buffer."""
        ram = self.device.ram if self.ram is None and self.device else self.ram
        taken = self.ram_reserve + head.buffer_bytes * self.buffer_takes_ram
        return Limits(
            ram=None if ram is None else max(0, ram - taken),
            buffer=buffer,
            macs=self.macs_per_image,
            buffer_examples=self.buffer_examples,
            program_flash=self.program_flash,
        )

    def planned_flash(self, plan: BackbonePlan, is_new: bool = True) -> dict[str, int]:
        """The flash by purpose. On a device it has a full buffer among the constants.

        A stated `program_flash` bounds the weights and the code alone, so those photos are then apart.
        """
        empty = plan.flash(self.sector)
        if not self.device or not is_new:
            return empty
        full = plan.flash(self.sector, plan.head.slots)
        if self.program_flash is None:
            return full
        photos = sum(full.values()) - sum(empty.values())
        return empty | {"photos, when exported": photos} if self.shares_flash else empty

    def refusal(self, plan: BackbonePlan, needed: dict[str, int], subject: str = "") -> DoesNotFit:
        limits = {"ram": plan.limits.ram_bytes, "macs": plan.limits.macs_per_image}
        wants = [
            f"{show(needed[name], units, round_up=True)} {what} "
            f"({needed[name]:,}{' bytes' * (units is BINARY)}; the limit is {show(limits[name] or 0, units)})"
            for name, (what, units) in LIMITS_IN_WORDS.items()
            if name in needed
        ] + self.flash_wanted(needed)
        origin = f"; that RAM is {self.ram_origin(plan)}" if "ram" in needed and self.ram_origin(plan) else ""
        subject = subject or f"{plan.recipe.backbone} with its head"
        return DoesNotFit(f"{subject} needs at least {' and '.join(wants)}{origin}", needed)

    def ram_origin(self, plan: BackbonePlan) -> str:
        """How the RAM limit came about, if it is not simply what was typed."""
        if self.ram is None and self.device:
            origin = f"{self.device.name}'s {show(self.device.ram, BINARY)}"
        elif self.ram is not None and self.reserve:
            origin = show(self.ram, BINARY)
        else:
            return ""
        origin += f", less {show(plan.head.buffer_bytes, DECIMAL)} for the buffer" * self.buffer_takes_ram
        return origin + f", less {show(self.ram_reserve, BINARY)} reserved" * bool(self.ram_reserve)

    def _default_buffer(self, recipe: BackboneRecipe, backbone: FrozenBackbone) -> int:
        """300 KB, or what the device leaves if that is less. A full buffer can then be exported."""
        if not self.device:
            return DEFAULT_BUFFER_BYTES
        plan = self._unlimited(recipe, backbone, DEFAULT_BUFFER_BYTES)

        def overflows(slots: int) -> bool:
            head = replace(plan.head, slots=slots)
            short = self.flash_shortfall(self.planned_flash(replace(plan, head=head))).keys()
            lean = replace(head, rank=min(head.rank, AMPLE_RANK))
            shared = replace(plan, head=lean, limits=self.limits_for(lean, None))
            return bool(short - ["program_flash"] * (self.program_flash is not None)) or (
                self.buffer_takes_ram and not self.holds_image(shared)
            )

        slots = bisect_right(range(1, plan.head.slots + 1), False, key=overflows)
        fewer = max(slots, self.classes) * plan.head.record_bytes
        return DEFAULT_BUFFER_BYTES if slots == plan.head.slots else fewer

    def _unlimited(
        self, recipe: BackboneRecipe, backbone: FrozenBackbone, buffer: int | None
    ) -> BackbonePlan:
        """The plan with this buffer, if RAM and MACs had no limit."""
        weights_in_ram = self.device is not None and self.device.frozen_in == "ram"
        return BackbonePlan(recipe, backbone, self._head(recipe, backbone, buffer), Limits(), weights_in_ram)

    def _head(
        self, recipe: BackboneRecipe, backbone: FrozenBackbone, buffer: int | None, **within: Any
    ) -> HeadCosts:
        return plan_head(
            backbone.features,
            backbone.groups,
            self.classes,
            buffer_bytes=buffer,
            buffer_examples=self.buffer_examples,
            select=recipe.select,
            buffer_in_flash=self.device is not None and self.device.buffer_in == "flash",
            **backbone_sizes(backbone),
            **within,
        )


def _has_ample_rank(head: HeadCosts) -> bool:
    return head.rank >= min(AMPLE_RANK, head.features)
