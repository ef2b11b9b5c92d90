"""What is learned: the network, the memory, the replay, the loss and the update, as plain typed data."""

import os
from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from numbers import Real
from typing import Any

from edgecl.errors import InputError, checked_integer
from edgecl.methods.registry import CHOOSERS, COMPARISONS, WITH_TEACHER, Method
from edgecl.support.files import field_name

Shape = tuple[int, int, int]  # channels, height, width
Settings = Mapping[str, Any]  # the fields that the user has set; the others follow from them and the limits

DEFAULT_SHAPE: Shape = (3, 32, 32)
DEFAULT_WIDTHS = {
    "reduced-resnet18": 20,
    "compact": 16,
    "compact-max": 16,
    "mlp": 100,
    "convnet": 128,
    "resnet32": 16,
    "resnet18": 64,
}
BLOCKS = {  # before the last layer
    "reduced-resnet18": 8,
    "compact": 4,
    "compact-max": 4,
    "mlp": 2,
    "convnet": 3,
    "resnet32": 15,
    "resnet18": 8,
}
AUTO = "auto"  # a model that the limits choose; a fitted recipe names the choice
METHODS: tuple[str, ...] = (
    "replay",
    "ace",
    "finetune",
    "freeze",
    "joint",
    "distill",
    "dpncl",
    "ccmcl",
    "dcgm",
    "slda",
)
METHODS += (*COMPARISONS,)
STORES = ("raw", "jpeg", "latent", "composite", "composite+raw", "composite+jpeg")
SELECTIONS = ("ess", "reservoir", "random", "balanced", *CHOOSERS, "none")
WITHOUT_BUFFER = ("finetune", "freeze", "slda")
# The methods that start the network afresh after each task, and train it on this store alone.
OWN_STORES = {"joint": "raw", "ccmcl": "composite", "dcgm": "composite"}
SCENARIOS = ("class", "domain", "task")
SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


def option(
    about: str, *, among: tuple[str, ...] = (), within: tuple[float, float] = (0, 0), default: Any = MISSING
) -> Any:
    """A state file need not have a field that has a `default`."""
    return field(default=default, metadata={"about": about, "among": among, "within": within})


def keeps_buffer(method: str, scenario: str) -> bool:
    if method not in COMPARISONS:
        return method not in WITHOUT_BUFFER
    return COMPARISONS[method].family == "rehearsal" or (method, scenario) == ("gating", "class")


@dataclass(frozen=True)
class Recipe:
    """Every field has a value here. `defaults.complete` makes one from the few that a user sets."""

    model: str = option("the network", among=(*DEFAULT_WIDTHS, AUTO))
    width: int = option("channels of the first layer, or the MLP's hidden units", within=(1, 1024))
    method: str = option("how new and stored images are learned", among=METHODS)
    prior: bool = option("correct the loss for the label shares of recent batches")
    store: str = option("how the buffer keeps an image", among=STORES)
    quality: int = option("JPEG quality", within=(1, 100))
    tables: str = option(
        "JPEG's quantisation: flat ones keep a small image's detail", among=("flat", "standard")
    )
    select: str = option("which images stay in the buffer", among=SELECTIONS)
    batch: int = option("new images in a step", within=(1, 1024))
    replay: int = option("stored images in a step", within=(0, 1024))
    replay_by: str = option("draw a class first, or examples directly", among=("class", "example"))
    steps: int = option("steps on each batch of new images", within=(1, 100))
    train_share: float = option("the share of batches that MACs are set aside for", within=(0.01, 1))
    crop: int = option("shift each image by up to this many pixels; 0 is off", within=(0, 128))
    flip: bool = option("mirror half of the images; switch it off for digits and text")
    jitter: float = option("how far contrast, brightness and colour vary; 0 is off", within=(0, 1))
    whiten: bool = option("train the first convolution as if its pixels were uncorrelated")
    learning_rate: float = option("SGD's step size", within=(1e-6, 10))
    weight_decay: float = option("SGD's weight decay", within=(0, 0.1))
    average: int = option("predict with weights averaged over this many images; 0 is off", within=(0, 10**7))
    momentum: float = option("SGD's momentum", within=(0, 0.999))
    keep_per_class: int = option(
        "store no more of a class, or offline of a class from one task; 0 is no cap", within=(0, 10**7)
    )

    pretrained: str = option("ResNet18 weights to start from: a file, or a name on the Hugging Face Hub")
    frozen: int = option(
        "leading blocks that stay as pretrained, or as the base phase left them", within=(0, 15)
    )
    blocks: int = option("residual blocks that the network keeps; 0 is all", within=(0, 15))
    enlarge: int = option("the network first enlarges each image this many times", within=(1, 32))

    scenario: str = option("what changes from task to task", among=SCENARIOS)
    offline: bool = option("train on a whole task at a time, and fill the buffer once for it")
    epochs: int = option("passes over each task", within=(1, 10_000))
    task_steps: int = option("batches for each task, instead of epochs; 0 is off", within=(0, 10**7))
    base_epochs: int = option("passes over the base classes", within=(1, 10_000))
    base_rate: float = option("SGD's step size in the base phase", within=(1e-6, 10))
    drop_at: float = option(
        "the share of an offline task after which the step size is a tenth", within=(0, 1)
    )
    oversample: str = option("the stored share of an offline step", among=("noos", "bos", "cos"))
    retrain: bool = option("after each task, start the network afresh and train it on the buffer alone")

    distill: float = option("the weight of the teacher, where a method has one", within=(0, 100))
    precision_cap: float = option("the largest scale of dpncl's squared term", within=(0, 1000))
    count_prior: bool = option("take dpncl's prior from counts, as the thesis' code does, not from shares")

    bits: int = option("of each value in a composite or a latent: 32, 16, 8 or 4", within=(4, 32))
    component_size: float = option("a component's side over the image's; 0 follows the budget", within=(0, 1))
    examples_per_component: int = option("composed from a class's components", within=(1, 64))
    start: str = option("what condensation starts from", among=("real", "random"))
    restarts: int = option("proxy networks for each class", within=(0, 10_000))
    proxy_steps: int = option("real batches for each proxy", within=(1, 1000))
    matches: int = option("steps of the composite on each real batch", within=(1, 1000))
    real_batch: int = option("real images whose gradient is matched", within=(1, 1024))
    proxy_width: int = option("channels of the proxy ConvNet", within=(1, 1024))
    condense_rate: float = option("RMSprop's step size for the composite", within=(1e-6, 10))

    strength: float = option("of a method's penalty, or GEM's margin", within=(0, 1e9), default=0.0)
    candidates: int = option(
        "images that a method looks at before it chooses", within=(1, 10_000), default=50
    )
    merge: bool = option("EWC keeps one anchor for all tasks, and not one for each", default=True)
    sync: float = option("the weight of the Sync loss, in sync and hat", within=(0, 100), default=0.0)
    sync_over: str = option(
        "whose features it draws together", among=("images", "channels"), default="images"
    )
    claim: float = option(
        "the share of the free weights or units that a task keeps", within=(0.01, 1), default=0.5
    )
    goal: float = option("the held-out accuracy that CPG grows and prunes to", within=(0, 1), default=0.9)
    max_tasks: int = option("that the limits are planned for, if a method grows", within=(1, 200), default=10)

    @property
    def comparison(self) -> Method | None:
        return COMPARISONS.get(self.method)

    @property
    def isolates(self) -> bool:
        return self.comparison is not None and self.comparison.family == "isolation"

    @property
    def grows_with_tasks(self) -> bool:
        return self.isolates or self.method in ("gem", "bic") or (self.method == "ewc" and not self.merge)

    @property
    def compares_offline(self) -> bool:
        """Whether it is a comparison method that has work of its own for each task."""
        return self.comparison is not None and self.comparison.offline

    @property
    def rehearses(self) -> bool:
        return keeps_buffer(self.method, self.scenario)

    @property
    def keeps_everything(self) -> bool:
        """And so is outside the buffer limit."""
        return self.method == "joint"

    @property
    def condenses(self) -> bool:
        return self.store.startswith("composite")

    @property
    def stores_latents(self) -> bool:
        return self.rehearses and self.store == "latent"

    @property
    def learns_pixels(self) -> bool:
        """If not, an image goes through the frozen blocks once, as it came, and only their output is used."""
        return self.method != "slda" and not self.stores_latents

    @property
    def distils(self) -> bool:
        """Offline the teacher is the last task's network. Online it is the averaged one, if there is one."""
        return self.method in WITH_TEACHER and self.distill > 0 and (self.offline or self.average > 0)

    @property
    def costs_by_the_task(self) -> bool:
        """Whether its MACs for an image depend on the task's size and on the tasks before it."""
        own = self.task_steps or self.retrain or self.oversample != "bos" or self.store == "composite"
        return bool(own) or self.compares_offline

    @property
    def needs_tasks(self) -> str:
        """Why it cannot learn from a stream without boundaries; empty if it can."""
        reasons = {
            f"method {self.method} learns a task at a time": self.compares_offline
            or self.method in (*OWN_STORES, "freeze", "distill"),
            "select herding chooses from a whole task": self.select == "herding",
            "store composite condenses a task at a time": self.store == "composite",
            f"{self.epochs} epochs are passes over a task": self.epochs > 1,
            "the task scenario gives each task outputs of its own": self.scenario == "task",
            "an offline recipe learns a task at a time": self.offline,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")


FIELDS = {entry.name: entry for entry in fields(Recipe)}


def parse_setting(key: str, value: object) -> tuple[str, Any]:
    """One field, checked and in its own type. The value may be text, as a command line gives it."""
    name = field_name(key)
    if name not in FIELDS:
        raise InputError(f"{key!r} is not a recipe field; the fields are {', '.join(FIELDS)}")
    kind, rules = FIELDS[name].type, FIELDS[name].metadata
    word = str(value).strip().lower()
    if kind is str and not rules["among"]:
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"{name} must be a path or a name, not {value!r}")
        return name, os.fspath(value).strip()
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
        return name, checked_integer(name, number, lowest, highest)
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
