"""A recipe and its use of the limits in words, for the terminal and the page alike."""

from dataclasses import dataclass

from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.recipe import Recipe


@dataclass(frozen=True)
class Gauge:
    name: str
    used: float
    limit: int | None
    units: dict[str, int]

    @property
    def text(self) -> str:
        used = show(self.used, self.units)
        return f"{used}, no limit" if self.limit is None else f"{used} of {show(self.limit, self.units)}"


def gauges(limits: Limits, ram_bytes: int, buffer_bytes: int, examples: int, macs: float) -> list[Gauge]:
    shown = [
        Gauge("RAM", ram_bytes, limits.ram_bytes, BINARY),
        Gauge("buffer", buffer_bytes, limits.buffer_bytes, DECIMAL),
        Gauge("MACs an image", macs, limits.macs_per_image, COUNTS),
    ]
    if limits.buffer_examples is not None:
        shown.insert(2, Gauge("buffer examples", examples, limits.buffer_examples, {"": 1}))
    return shown


def recipe_in_words(recipe: Recipe) -> str:
    parts = {
        f"{recipe.model} of width {recipe.width}": True,
        recipe.method: True,
        f"{recipe.batch} new + {recipe.replay} stored": recipe.rehearses,
        f"batches of {recipe.batch}": not recipe.rehearses,
        f"{recipe.steps} steps a batch": recipe.steps > 1,
        f"{recipe.store} store, {recipe.select}": recipe.rehearses,
        "prior": recipe.prior,
        "crop": recipe.crop,
        "flip": recipe.flip,
        "averaged weights": recipe.average,
        f"trains on at least {recipe.train_share:.1%} of the stream": recipe.train_share < 1,
    }
    return ", ".join(text for text, used in parts.items() if used)
