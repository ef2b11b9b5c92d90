"""What to change when a recipe does not fit, or fits only once lowered. Each change is tried first."""

from bisect import bisect_left
from dataclasses import asdict, replace

from edgecl.budget.cost import Costs
from edgecl.budget.fit import candidates
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli.request import Request
from edgecl.errors import DoesNotFit, InputError
from edgecl.recipe import complete

UNITS = {"ram": BINARY, "macs": COUNTS, "buffer": DECIMAL, "buffer_examples": COUNTS}
SMALLER_BUFFERS = (3_000_000, 1_000_000, 300_000, 200_000, 100_000, 50_000, 20_000)
LADDER_FIELDS = ("batch", "replay", "average", "select", "train_share")


def _fits(request: Request, **settings: object) -> bool:
    try:
        replace(request, settings={**request.settings, **settings}).fit()
    except (DoesNotFit, InputError):
        return False
    return True


def _with_limits(request: Request, changes: dict[str, int]) -> Request:
    return replace(request, limits=Limits(**request.limits.arguments() | changes))


def ways_to_fit(request: Request, refusal: DoesNotFit) -> list[str]:
    """Each is enough alone."""
    ways = []
    raised = {name: value for name, value in refusal.needed.items() if name in UNITS}
    singly = [{name: value} for name, value in raised.items() if _fits(_with_limits(request, {name: value}))]
    for changes in singly or ([raised] if raised and _fits(_with_limits(request, raised)) else []):
        flags = (
            f"--{name.replace('_', '-')} {show(v, UNITS[name], round_up=True)}" for name, v in changes.items()
        )
        origin = ", after what is reserved" if "ram" in changes and "reserved" in request.ram_origin else ""
        ways.append(f"a higher limit: {' '.join(flags)}{origin}")

    freed = {name: value for name, value in request.settings.items() if name not in LADDER_FIELDS}
    if freed != request.settings and _fits(replace(request, settings=freed)):
        ways.append(f"leave these unset, to be lowered: {', '.join(sorted(request.settings.keys() - freed))}")

    recipe = complete(request.settings, request.shape)
    for model in dict.fromkeys((recipe.model, "compact")):
        widths = range(
            1, (recipe if model == recipe.model else complete({"model": model}, request.shape)).width + 1
        )
        if widest := bisect_left(
            widths, True, key=lambda width: not _fits(request, model=model, width=width)
        ):
            ways.append(f"a smaller network: --model {model} --width {widest}")

    for smaller in SMALLER_BUFFERS:
        if smaller < (request.limits.buffer_bytes or 0) and _fits(_with_limits(request, {"buffer": smaller})):
            ways.append(f"a smaller buffer: --buffer {show(smaller, DECIMAL)}")
            break
    return ways


def what_was_lowered(request: Request, costs: Costs) -> list[str]:
    best = asdict(complete(request.settings, request.shape))
    lowered = [
        f"{name} {best[name]} -> {value}"
        for name, value in asdict(costs.recipe).items()
        if value != best[name]
    ]
    if not lowered:
        return []
    options = list(candidates(request.settings, request.shape, request.classes, request.limits))
    whole = min(
        (option for option in options if option.recipe == options[0].recipe),
        key=lambda option: (option.macs_per_image, option.ram_bytes),
    )
    ram, macs = (
        show(whole.ram_bytes, BINARY, round_up=True),
        show(whole.macs_per_image, COUNTS, round_up=True),
    )
    return [
        f"lowered to fit: {', '.join(lowered)}",
        f"nothing is lowered with {ram} of RAM and {macs} MACs an image",
    ]
