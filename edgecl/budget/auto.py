"""`--model auto`: its candidate recipes, and each one's estimated accuracy gain.

It takes the one with the highest gain that fits. More RAM or MACs only add to those that fit, so they never
give a recipe with a lower estimate.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import product
from math import ceil, prod
from typing import Any

import numpy as np

from edgecl.budget.limits import Limits
from edgecl.recipe.fields import BLOCKS, Recipe, Settings, Shape

# Points of accuracy, smoothed from the ladder's table in docs/results.md, and taken to add up.
# Width 2, one image a step and a share of 1% are extrapolated.
WIDTH = {2: -24, 4: -13.3, 8: -5.3, 12: -1.7, 16: 0, 24: 3.1, 32: 5, 48: 5.9}
STEP_IMAGES = {1: -12, 2: -4.4, 4: -1, 8: -0.4, 16: 0}
REPLAY_RATIO = {
    1: 0,
    2: 0.5,
    3: 0.6,
}  # more replay gains more in a narrow network, and nothing beside more steps
STEPS = {1: 0, 2: 2.3, 3: 2.6, 4: 2.7}
NOT_AVERAGED = -4.1
SHARE = {0.01: -45, 0.1: -22, 0.5: -4.4, 1: 0}
# A pretrained network, by the blocks that it keeps and the side that it sees; from the table of its sizes.
# A deep one needs a large image, so these do not add up. Eight blocks at 32 are extrapolated.
PRETRAINED: dict[int, dict[int, float]] = {
    2: {32: 48},
    4: {32: 60},
    6: {32: 59.7, 64: 70.6, 96: 73},
    8: {32: 45, 64: 65.5, 96: 75.8, 128: 77.6},
}

WIDTHS = (2, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48)
BATCHES = (8, 6, 4, 3, 2, 1)
# By the buffer's bits for each pixel of one image of each class. A small one needs more images.
QUALITIES = {0: 20, 40: 35, 400: 60}


def networks(settings: Settings) -> list[Settings]:
    """The networks to choose among, as settings, with the smallest first."""
    name, sizes = ("blocks", PRETRAINED) if settings.get("pretrained") else ("width", WIDTHS)
    if name in settings or (name == "blocks" and "frozen" in settings):
        return [{}]
    return [{name: size} for size in sizes]


def choices(
    usual: Recipe, settings: Settings, shape: Shape, classes: int, limits: Limits
) -> Iterator[Settings]:
    """Yields fields to lay under the user's settings, which alone give `usual`. The first need the least."""
    fixed: dict[str, object] = {"select": "balanced"} if usual.select == "ess" else {}  # ESS gains nothing
    if limits.buffer_bytes and limits.buffer_examples is None:
        room = 8 * limits.buffer_bytes / (classes * prod(shape[1:]))
        fixed["quality"] = max(quality for least, quality in QUALITIES.items() if room >= least)
    varied: dict[str, list[int]] = {"average": sorted({0, usual.average})}
    if usual.pretrained:
        factors = (ceil(side / min(shape[1:])) for side in PRETRAINED[8])
        varied["enlarge"] = sorted({min(factor, usual.enlarge + 1) for factor in factors})
    elif not usual.traits.closed_form:
        varied["steps"] = [*STEPS]
    batches = [settings["batch"]] if "batch" in settings else sorted(BATCHES[: -1 if usual.offline else None])
    ratios = (1, 1.5, 2, 3) if usual.rehearses else (0,)
    for network, batch, ratio, values in product(
        networks(settings), batches, ratios, product(*varied.values())
    ):
        step = {"batch": batch, "replay": min(int(batch * ratio), 1024)}
        yield fixed | dict(network) | step | dict(zip(varied, values, strict=True))


def accuracy_gain(recipe: Recipe, shape: Shape, changes: Settings | None = None) -> float:
    """The estimated gain in points of accuracy, with any fields changed. It serves only to rank recipes."""
    fields = vars(recipe) | dict(changes or {})
    points = _share_gain(fields["train_share"])
    if recipe.pretrained:
        points += _pretrained_gain(
            fields["blocks"] or BLOCKS[recipe.model], fields["enlarge"] * min(shape[1:])
        )
    else:
        points += _width_gain(fields["width"])
    if not recipe.traits.closed_form:
        points += _step_gain(fields["batch"], fields["replay"], fields["steps"])
        points += 0 if fields["average"] else NOT_AVERAGED
    return round(points, 6)


@cache
def _share_gain(share: float) -> float:
    return _between(SHARE, share)


@cache
def _width_gain(width: int) -> float:
    return _between(WIDTH, width)


@cache
def _pretrained_gain(blocks: int, side: int) -> float:
    return _between({kept: _between(sides, side) for kept, sides in PRETRAINED.items()}, blocks)


@cache
def _step_gain(batch: int, replay: int, steps: int) -> float:
    size = _between(STEP_IMAGES, batch + replay) + _between(STEPS, steps)
    return size + _between(REPLAY_RATIO, max(replay / batch, 1))


def _between(points: Mapping[Any, float], size: float) -> float:
    """Interpolates linearly over the logarithm of `size`, and stays level beyond the ends."""
    return float(np.interp(np.log(size), np.log([*points]), [*points.values()]))
