"""Fits a recipe to the limits: it tries step plans, then the fallbacks (the docs' ladder), then refuses."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from edgecl.budget import auto
from edgecl.budget.arena import check_runs_in_c, planned_ram
from edgecl.budget.buffers import plan_buffer
from edgecl.budget.cost import Costs
from edgecl.budget.limits import Limits
from edgecl.budget.method_costs import Methods
from edgecl.budget.plans import StepPlan, c_plans, step_plans
from edgecl.budget.units import BINARY, COUNTS, show
from edgecl.errors import DoesNotFit, InputError
from edgecl.models.classifier import layers_of, stored_shape
from edgecl.recipe.defaults import complete
from edgecl.recipe.fields import AUTO, Settings, Shape

# Best first. A fallback changes only the fields that the user left unset; replay and the learning rate follow
# the batch. docs/results.md has the measurements behind the order.
FALLBACKS: tuple[Settings, ...] = (
    {},
    {"batch": 8},
    {"batch": 6},
    {"batch": 5},
    {"batch": 4},
    {"batch": 3},
    {"batch": 2},
    {"batch": 4, "average": 0},
    {"batch": 3, "average": 0},
    {"batch": 2, "average": 0},
    {"batch": 1, "average": 0},
)
# A fallback is skipped if its recomputing and selecting leave it less than this share of the training that
# the cheapest fallback could pay for.
TOLERATED_SHARE = 0.85
# With MACs for less than this share of the stream, more steps are worth more than larger ones.
SCARCE_SHARE, SCARCE_BATCH = 0.3, 4
LEAST_SHARE = 0.01
LARGEST_MODEL_BYTES = 500_000_000


def fit(
    settings: Settings,
    shape: Shape,
    classes: int,
    limits: Limits,
    methods: Methods,
    suits: Callable[[Costs], bool] = bool,
    in_c: bool = False,
) -> Costs:
    """The best recipe and plan within `limits`. Raises DoesNotFit with the smallest values that would do.

    Where the model is to be chosen, one that `suits` is preferred. With `in_c`, the RAM is the C library's.
    """
    if in_c:
        check_runs_in_c(complete(settings, shape, methods))
    if settings.get("model") == AUTO:
        return _chosen(settings, shape, classes, limits, methods, suits, in_c)
    try:
        return _lowered(settings, shape, classes, limits, methods, in_c)
    except DoesNotFit:
        if "steady" in settings or not complete(settings, shape, methods).is_steady:
            raise
    # Steadiness takes RAM for each slot of the buffer, and is the last thing to be given up.
    return _lowered({**settings, "steady": False}, shape, classes, limits, methods, in_c)


def _lowered(
    settings: Settings, shape: Shape, classes: int, limits: Limits, methods: Methods, in_c: bool
) -> Costs:
    """The first fallback and step plan that fit, for a model that is named."""
    options = list(candidates(settings, shape, classes, limits, methods, in_c))
    least_share = settings.get("train_share", 1 if options[0].recipe.costs_by_the_task else LEAST_SHARE)
    # Working out the RAM is slow, so it is asked only of those that could be chosen.
    shares = [(costs, costs.share_within(limits.macs_per_image)) for costs in options]
    by_share = sorted(shares, key=lambda pair: -pair[1])
    best = next((share for costs, share in by_share if _holds(limits, costs)), 0)
    if best < round(least_share, 3):
        raise _refusal(options, [costs for costs in options if _holds(limits, costs)], least_share, limits)
    wanted = round(settings.get("train_share", max(LEAST_SHARE, TOLERATED_SHARE * best)), 3)
    preferred = sorted(shares, key=lambda pair: best < SCARCE_SHARE and pair[0].recipe.batch > SCARCE_BATCH)
    costs, share = next(pair for pair in preferred if pair[1] >= wanted and _holds(limits, pair[0]))
    return replace(costs, recipe=replace(costs.recipe, train_share=settings.get("train_share", share)))


def with_defaults_for_c(settings: Settings, shape: Shape, methods: Methods) -> Settings:
    """The settings for the C library. It has no discriminant, so frozen blocks default to latent replay."""
    chose_it = "method" not in settings and complete(settings, shape, methods).traits.closed_form
    return {"store": "latent", **settings} if chose_it else settings


def _holds(limits: Limits, costs: Costs) -> bool:
    ram = limits.ram_bytes
    return ram is None or (costs.model_bytes <= ram and planned_ram(costs) <= ram)  # the first is quick


def _chosen(
    settings: Settings,
    shape: Shape,
    classes: int,
    limits: Limits,
    methods: Methods,
    suits: Callable[[Costs], bool],
    in_c: bool,
) -> Costs:
    choices = list(auto.choices(complete(settings, shape, methods), settings, shape, classes, limits))
    recipes = list(dict.fromkeys(complete({**choice, **settings}, shape, methods) for choice in choices))
    if recipes[0].costs_by_the_task:
        raise InputError(
            "model auto weighs MACs for each image, and this recipe's depend on the task; name a model"
        )
    ram, paid_for, buffers = limits.ram_bytes, [], {}
    for recipe in recipes:
        layers, stored = layers_of(recipe, shape, classes), stored_shape(recipe, shape)
        if stored not in buffers:
            with suppress(DoesNotFit):  # a latent may be too large for the buffer
                buffers[stored] = plan_buffer(recipe, shape, classes, limits)
        if stored in buffers:
            costs = Costs(layers, recipe, StepPlan(in_c=in_c), *buffers[stored], methods.cost_classes(recipe))
            share = costs.share_within(limits.macs_per_image)
            if share >= round(settings.get("train_share", LEAST_SHARE), 3):
                paid_for.append(
                    replace(costs, recipe=replace(recipe, train_share=settings.get("train_share", share)))
                )
    for costs in sorted(paid_for, key=lambda costs: -auto.accuracy_gain(costs.recipe, shape)):
        if (ram is None or costs.model_bytes < ram) and suits(costs):
            plans = (c_plans if in_c else step_plans)(costs.layers)
            for plan in takewhile(lambda plan: not plan.recompute_blocks, plans):
                if _holds(limits, replace(costs, plan=plan)):
                    return replace(costs, plan=plan)
    # Nothing fits as it is, so the smallest network is tried with the ordinary fallbacks.
    smallest = {
        name: value for name, value in choices[0].items() if name not in ("batch", "replay", "average")
    }
    return fit(
        {**smallest, **settings, "model": recipes[0].model}, shape, classes, limits, methods, in_c=in_c
    )


def candidates(
    settings: Settings, shape: Shape, classes: int, limits: Limits, methods: Methods, in_c: bool = False
) -> Iterator[Costs]:
    """Yields the costs of each fallback under each step plan, in the order of preference."""
    # ESS is given up before the batch shrinks: most of its gain is the class balance.
    best, selects = complete(settings, shape, methods), ["ess", "balanced"]
    if best.select != "ess":
        selects = [best.select]
    elif best.costs_by_the_task and limits.macs_per_image is not None:
        selects = ["balanced"]  # whether ESS could be paid for would show only with the tasks
    fallbacks = (
        FALLBACKS[:-1] if best.offline and not best.rehearses else FALLBACKS
    )  # the last has one image a step
    choices = [{**fallback, "select": select} for fallback in fallbacks for select in selects]
    recipes = list(dict.fromkeys(complete({**fallback, **settings}, shape, methods) for fallback in choices))
    layers = layers_of(recipes[0], shape, classes)
    if (size := sum(layer.stored_bytes for layer in layers)) > LARGEST_MODEL_BYTES:
        raise InputError(f"a model may have at most {LARGEST_MODEL_BYTES:,} bytes, and this has {size:,}")
    for recipe in recipes:
        capacity, composition = plan_buffer(recipe, shape, classes, limits)
        for plan in (c_plans if in_c else step_plans)(layers):
            exact = not plan.recompute_blocks and plan.saved_bits == 32
            if exact or not recipe.traits.exact_plan:
                costs = Costs(layers, recipe, plan, capacity, composition, methods.cost_classes(recipe))
                _ = costs.parts  # a method's costs may refuse the network, even where no limit asks for them
                yield costs


def _refusal(options: list[Costs], in_ram: list[Costs], share: float, limits: Limits) -> DoesNotFit:
    """The refusal, which names each limit that would do if it alone were raised, or both if neither would."""
    ram, macs = limits.ram_bytes, limits.macs_per_image
    in_macs = [costs for costs in options if costs.share_within(macs) >= round(share, 3)]
    needed = {}
    if in_macs:
        needed["ram"] = min(map(planned_ram, in_macs))
    if in_ram:
        needed["macs"] = min(costs.macs_at(share) for costs in in_ram)
    joint = " or " if needed else " and "
    if not needed:
        ram_bytes, least_macs = min((planned_ram(costs), costs.macs_at(share)) for costs in options)
        needed = {"ram": ram_bytes, "macs": least_macs}
    wants = [
        f"at least {show(needed[name], units, round_up=True)} {what} "
        f"({needed[name]:,}{unit}; the limit is {show(limit, units)})"
        for name, limit, units, what, unit in (
            ("ram", ram, BINARY, "of RAM", " bytes"),
            ("macs", macs, COUNTS, "MACs an image", ""),
        )
        if name in needed and limit is not None
    ]
    return DoesNotFit(f"{options[0].recipe.model} needs {joint.join(wants)}", needed)
