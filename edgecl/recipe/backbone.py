"""The recipe of a learner with a backbone. It trains no network, so it has few fields."""

import re
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from edgecl.errors import InputError
from edgecl.recipe.fields import AUTO, Settings
from edgecl.recipe.options import Option

SHIPPED, FEATURES = "mobilenetv3-small", "features"
NAMED = (AUTO, SHIPPED, FEATURES)
FILE_ENDINGS = (".onnx", ".tflite")
SELECTIONS = ("ess", "balanced")
LARGEST_ENLARGEMENT = 8
CHOICES = f"{', '.join(NAMED)}, timm/NAME, a folder with timm's files, or an .onnx or .tflite file"

BACKBONE_FIELDS = {
    "backbone": Option(f"a frozen network with an exact head, in place of a model: {CHOICES}", ""),
    "backbone_cut": Option(f"the block after which {SHIPPED} ends, such as 3.1+", ""),
    "backbone_side": Option("the side of a square input, where no shape is given; 0 is unset", 0, (0, 1024)),
    "backbone_scaling": Option("the range of pixels that a network file expects, such as -1..1", ""),
    "backbone_tensor": Option("the tensor of a network file that holds the features", ""),
}


@dataclass(frozen=True)
class BackboneRecipe:
    """An empty text or 0 is unset. Fitting to the limits fills in the cut, the side and `enlarge`."""

    backbone: str
    backbone_cut: str = ""
    backbone_side: int = 0
    backbone_scaling: str = ""
    backbone_tensor: str = ""
    enlarge: int = 0
    select: str = "ess"
    scenario: str = "class"

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def is_file(self) -> bool:
        return is_network_file(self.backbone)


def uses_backbone(settings: Settings) -> bool:
    return bool(settings.get("backbone"))


def is_network_file(source: str) -> bool:
    return Path(source).suffix.lower() in FILE_ENDINGS


def is_backbone_path(source: str) -> bool:
    """Whether `source` is a file or a folder, and not the name of a backbone."""
    on_hub = re.fullmatch(r"timm/\w[\w.-]*", source) and not is_network_file(source)
    return bool(source) and source.lower() not in NAMED and not on_hub


def backbone_name(source: str) -> str:
    """The backbone's name in states and reports, which hold no local path."""
    return Path(source).expanduser().resolve().name if is_backbone_path(source) else source


def backbone_recipe(settings: Settings) -> BackboneRecipe:
    """The recipe with these settings. Those that a backbone would ignore are refused."""
    own = [each.name for each in fields(BackboneRecipe)]
    if foreign := [name for name in settings if name not in own]:
        raise InputError(
            f"{foreign[0]} is for a network that is trained, and a backbone is frozen; "
            f"with one, the fields are {', '.join(own)}"
        )
    name = settings["backbone"]
    values: dict[str, Any] = {**settings, "backbone": name.lower() if name.lower() in NAMED else name}
    recipe = BackboneRecipe(**values)
    faults = {
        f"with a backbone, select is {' or '.join(SELECTIONS)}, not {recipe.select}": (
            recipe.select not in SELECTIONS
        ),
        "a backbone's head answers among all of its classes, so the scenario is class or domain": (
            recipe.scenario == "task"
        ),
        f"backbone_cut is for {SHIPPED}": recipe.backbone_cut and recipe.backbone not in (AUTO, SHIPPED),
        "backbone_scaling and backbone_tensor are for an .onnx or .tflite file": (
            (recipe.backbone_scaling or recipe.backbone_tensor) and not recipe.is_file
        ),
        "a network file or features cannot be enlarged": (
            recipe.enlarge > 1 and (recipe.is_file or recipe.backbone == FEATURES)
        ),
        f"with a backbone, enlarge is at most {LARGEST_ENLARGEMENT}": recipe.enlarge > LARGEST_ENLARGEMENT,
    }
    for fault, holds in faults.items():
        if holds:
            raise InputError(fault)
    return recipe
