"""A backbone and its head as they were fitted to the limits, and the RAM and flash that they take."""

from dataclasses import dataclass, replace
from typing import Any

from edgecl.budget.head import SECTOR_BYTES, HeadCosts, plan_head, round_up
from edgecl.budget.int8_placement import KERNEL_CODE_BYTES, scratch_bytes
from edgecl.budget.limits import Limits
from edgecl.errors import DoesNotFit
from edgecl.models.backbones.frozen import FrozenBackbone
from edgecl.models.backbones.int8 import Int8Network
from edgecl.recipe.backbone import BackboneRecipe, backbone_recipe
from edgecl.support.state import State


@dataclass(frozen=True, eq=False)
class BackbonePlan:
    """All that a learner with a backbone is made from. Its figures are the C library's, on every engine."""

    recipe: BackboneRecipe
    backbone: FrozenBackbone
    head: HeadCosts
    limits: Limits
    weights_in_ram: bool = False  # the device cannot read constants in place

    @property
    def ram(self) -> dict[str, int]:
        """Bytes by purpose, without the buffer."""
        copied = self.backbone.weight_bytes * self.weights_in_ram
        return self.head.ram | ({"backbone weights": copied} if copied else {})

    @property
    def ram_bytes(self) -> int:
        return sum(self.ram.values())

    @property
    def model_bytes(self) -> int:
        return self.backbone.weight_bytes + self.head.ram["head"]

    def program_flash(self, examples: int = 0) -> dict[str, int]:
        """The code and the constants by purpose, with this many photos in the export."""
        return self.head.program_flash(examples, KERNEL_CODE_BYTES if self.backbone.network else 0)

    def flash(self, sector: int = SECTOR_BYTES, examples: int = 0) -> dict[str, int]:
        """All flash by purpose: the program, and the region that the library writes."""
        return self.program_flash(examples) | self.head.data_flash(sector)

    def with_room_for(self, classes: int) -> "BackbonePlan":
        """The plan with a head of at least so many classes. It grows only where the RAM has no limit."""
        head = self.head
        if classes <= head.max_classes:
            return self
        if self.limits.ram_bytes is not None:
            raise DoesNotFit(
                f"these labels need max_classes of at least {classes}, "
                f"and the limits were planned for {head.max_classes}; "
                "give a new learner more with --max-classes",
                {"max_classes": classes},
            )
        plan_head(head.features, head.groups, classes, buffer_examples=head.slots)  # it may refuse so many
        grown = replace(self, head=replace(head, max_classes=classes))
        program, limit = sum(grown.program_flash().values()), self.limits.program_flash_bytes
        if limit is not None and program > limit:
            raise DoesNotFit(
                f"{classes} classes need {program:,} bytes of program flash, and the limit is {limit:,}",
                {"program_flash": program},
            )
        return grown

    def calibrated(self, photos: Any) -> "BackbonePlan":
        """The plan with its network quantised on these photos, if that waits for any. Its costs stay."""
        backbone = self.backbone.calibrated(photos)
        if backbone is self.backbone:
            return self
        if backbone_sizes(backbone) != backbone_sizes(self.backbone):
            backbone = replace(self.backbone, quantise=None)
        return replace(self, backbone=backbone)

    def state(self) -> State:
        sizes = ("max_classes", "slots", "rank", "block", "buffer_in_flash")
        return {
            "recipe": self.recipe.as_dict(),
            "limits": self.limits.arguments(),
            "plan": {name: getattr(self.head, name) for name in sizes}
            | {"weights_in_ram": self.weights_in_ram},
            "backbone": self.backbone.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "BackbonePlan":
        """The plan as it was saved. Nothing is fitted again: a later release must not change a learner."""
        recipe, sizes = backbone_recipe(state["recipe"]), dict(state["plan"])
        backbone = FrozenBackbone.from_state(
            state["backbone"], state["learner"]["input_shape"], recipe.enlarge
        )
        weights_in_ram = bool(sizes.pop("weights_in_ram"))
        head = HeadCosts(
            backbone.features, backbone.groups, select=recipe.select, **sizes, **backbone_sizes(backbone)
        )
        largest = plan_head(head.features, head.groups, head.max_classes, buffer_examples=head.slots)
        if head.slots != largest.slots or not 0 < head.block <= largest.block <= head.rank <= largest.rank:
            raise ValueError("the head's sizes are out of range")
        if head.rank % largest.block or head.block not in (4, 8, 16):
            raise ValueError("the head's sizes are out of range")
        return cls(recipe, backbone, head, Limits(**state["limits"]), weights_in_ram)


def backbone_sizes(backbone: FrozenBackbone) -> dict[str, Any]:
    """What the head's costs need to know of a backbone. An enlarged image lies after the activations."""
    return {
        "backbone_macs": backbone.macs,
        "backbone_scratch_bytes": activation_bytes(backbone) + backbone.enlarged_bytes,
        "backbone_weight_bytes": backbone.weight_bytes,
    }


def activation_bytes(backbone: FrozenBackbone) -> int:
    """The network's RAM. It is an estimate for one that an outside runtime runs."""
    network = backbone.network
    if isinstance(network, Int8Network):
        return round_up(scratch_bytes(network), 8)
    return network.activation_bytes if network else 0
