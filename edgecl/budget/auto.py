"""`--model auto`: its candidate recipes, and each one's estimated accuracy gain.

It takes the one with the highest gain that fits. More RAM or MACs only add to those that fit, so they never
give a recipe with a lower estimate.
"""

from collections.abc import Iterator, Mapping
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


def accuracy_gain(recipe: Recipe, shape: Shape) -> float:
    """A recipe's estimated accuracy gain, in points. It serves only to rank recipes."""
    points = _between(SHARE, recipe.train_share)
    if recipe.pretrained:
        side = recipe.enlarge * min(shape[1:])
        by_blocks = {blocks: _between(sides, side) for blocks, sides in PRETRAINED.items()}
        points += _between(by_blocks, recipe.blocks or BLOCKS[recipe.model])
    else:
        points += _between(WIDTH, recipe.width)
    if not recipe.traits.closed_form:
        points += _between(STEP_IMAGES, recipe.batch + recipe.replay) + _between(STEPS, recipe.steps)
        points += _between(REPLAY_RATIO, max(recipe.replay / recipe.batch, 1))
        points += 0 if recipe.average else NOT_AVERAGED
    return round(points, 6)


def _between(points: Mapping[Any, float], size: float) -> float:
    """Interpolates linearly over the logarithm of `size`, and stays level beyond the ends."""
    return float(np.interp(np.log(size), np.log([*points]), [*points.values()]))
