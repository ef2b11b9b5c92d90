"""What is learned: the network, the memory, the replay, the loss and the update, as plain typed data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from math import prod
from numbers import Real
from typing import Any

from edgecl.errors import InputError, whole_number
from edgecl.files import field_name

Shape = tuple[int, int, int]  # channels, height, width
Settings = Mapping[str, Any]  # the fields that the user has set; the others follow from them and the limits

DEFAULT_SHAPE: Shape = (3, 32, 32)
DEFAULT_WIDTHS = {
    "reduced-resnet18": 20,
    "compact": 16,
    "mlp": 100,
    "convnet": 128,
    "resnet32": 16,
    "resnet18": 64,
}
SCENARIOS = ("class", "domain", "task")
SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def option(about: str, *, among: tuple[str, ...] = (), within: tuple[float, float] = (0, 0)) -> Any:
    return field(metadata={"about": about, "among": among, "within": within})


@dataclass(frozen=True)
class Recipe:
    """Every field has a value here. `complete` makes one from the few that a user sets."""

    model: str = option("the network", among=tuple(DEFAULT_WIDTHS))
    width: int = option("channels of the first layer, or the MLP's hidden units", within=(1, 1024))
    method: str = option("how new and stored images are learned", among=("replay", "ace", "finetune"))
    prior: bool = option("correct the loss for the label shares of recent batches")
    store: str = option("how the buffer keeps an image", among=("raw", "jpeg"))
    quality: int = option("JPEG quality", within=(1, 100))
    select: str = option("which images stay in the buffer", among=("ess", "reservoir", "random", "balanced"))
    batch: int = option("new images in a step", within=(1, 1024))
    replay: int = option("stored images in a step", within=(0, 1024))
    replay_by: str = option("draw a class first, or examples directly", among=("class", "example"))
    steps: int = option("steps on each batch of new images", within=(1, 100))
    train_share: float = option("the share of batches that MACs are set aside for", within=(0.01, 1))
    crop: int = option("shift each image by up to this many pixels; 0 is off", within=(0, 128))
    flip: bool = option("mirror half of the images; switch it off for digits and text")
    learning_rate: float = option("SGD's step size", within=(1e-6, 10))
    weight_decay: float = option("SGD's weight decay", within=(0, 0.1))
    average: int = option("predict with weights averaged over this many images; 0 is off", within=(0, 10**7))

    @property
    def rehearses(self) -> bool:
        return self.method != "finetune"


FIELDS = {entry.name: entry for entry in fields(Recipe)}


def parse_setting(key: str, value: object) -> tuple[str, Any]:
    """One field, checked and in its own type. The value may be text, as a command line gives it."""
    name = field_name(key)
    if name not in FIELDS:
        raise InputError(f"{key!r} is not a recipe field; the fields are {', '.join(FIELDS)}")
    kind, rules = FIELDS[name].type, FIELDS[name].metadata
    word = str(value).strip().lower()
    if kind is str:
        if word not in rules["among"]:
            raise InputError(f"{name} must be one of {', '.join(rules['among'])}, not {value!r}")
        return name, word
    switch = SWITCH_WORDS.get(word)
    if kind is bool:
        if switch is None and word not in ("0", "1"):
            raise InputError(f"{name} must be true or false, not {value!r}")
        return name, switch or word == "1"
    number = 0 if switch is False else _number(value)
    lowest, highest = rules["within"]
    if kind is int:
        return name, whole_number(name, number, lowest, highest)
    if isinstance(number, bool) or not isinstance(number, Real | int) or not lowest <= number <= highest:
        raise InputError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}")
    return name, float(number)


def _number(value: object) -> object:
    """The number that a text spells; anything else is left for the caller to refuse."""
    try:
        number = float(value) if isinstance(value, str | float) else value
    except ValueError:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number


def complete(settings: Settings, input_shape: Shape) -> Recipe:
    """The default recipe with `settings` in it. Some defaults follow from other fields."""
    model = settings.get("model", "reduced-resnet18")
    rehearses = settings.get("method") != "finetune"
    batch = settings.get("batch", 10)
    replay = settings.get("replay", batch if rehearses else 0)
    # A dense network does not share weights between positions, so moving the image only confuses it.
    convolutional = model != "mlp"
    full_rate = {"reduced-resnet18": 0.04, "compact": 0.1, "mlp": min(0.05, 50 / prod(input_shape))}.get(
        model, 0.02
    )
    defaults = {
        "model": model,
        "width": DEFAULT_WIDTHS[model],
        "method": "replay",
        "prior": "method" not in settings,  # a named method brings all of its losses
        "store": "jpeg",
        "quality": 35,
        "select": "ess",
        "batch": batch,
        "replay": replay,
        "replay_by": "class",
        "steps": 1,
        "train_share": 1.0,
        "crop": min(input_shape[1:]) // 16 if convolutional else 0,
        "flip": convolutional,
        "learning_rate": float(f"{full_rate * min(1, (batch + replay) / 20) ** 0.75:.2g}"),
        "weight_decay": 5e-4,
        "average": 3000,
    }
    recipe = Recipe(**defaults | dict(settings))
    check(recipe, input_shape)
    return recipe


def check(recipe: Recipe, input_shape: Shape) -> None:
    """Refuses the combinations that make no sense."""
    if recipe.rehearses and recipe.replay == 0:
        raise InputError(f"method {recipe.method} needs replay of at least 1; finetune does without")
    if not recipe.rehearses and recipe.replay:
        raise InputError("method finetune keeps no buffer, so replay must be 0")
    if recipe.crop >= min(input_shape[1:]):
        raise InputError(f"crop {recipe.crop} must be less than the image's side, {min(input_shape[1:])}")
