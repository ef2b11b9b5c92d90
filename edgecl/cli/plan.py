"""`edgecl plan`: searches for the best recipe within the limits."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edgecl.budget.arena import planned_ram
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli import running
from edgecl.cli.request import Request, chosen_settings, chosen_shape, data_name, make_request, read_data
from edgecl.cli.text import Result, table
from edgecl.data.streams import HELD_OUT_SHARE
from edgecl.errors import DoesNotFit, InputError
from edgecl.evaluation.summary import recipe_in_words
from edgecl.evaluation.templates import render
from edgecl.planning.recipe_file import recipe_toml
from edgecl.planning.search import Candidate, search
from edgecl.recipe.fields import AUTO, Recipe, Settings
from edgecl.support.files import check_writable, is_weights_file, write_files

FILES = ("recipe.toml", "plan.json", "plan.html")
MOST_SCORED = 1000
CHANGES: dict[str, dict[str, Any]] = {
    "no mirroring": {"flip": False},
    "no augmentation": {"flip": False, "crop": 0, "jitter": 0.0},
    "one step a batch": {"steps": 1},
    "small batches, four steps on each": {"batch": 4, "steps": 4},
    "a lower JPEG quality": {"quality": 15},
    "a higher JPEG quality": {"quality": 70},
}


def main(options: Namespace) -> Result:
    started, seed, settings = time.monotonic(), options.seed or 0, chosen_settings(options)
    for name in FILES:
        check_writable(options.out / name)
    whole = read_data(options, chosen_shape(options), seed)
    data = whole.hold_out(HELD_OUT_SHARE, seed)  # so its test set is never used
    options.test_per_class = options.test_per_class or max(MOST_SCORED // len(data.classes), 1)
    scenario, _ = running.chosen_scenario(options, data, settings.get("scenario", "class"))
    as_in_run = running.chosen_scenario(options, whole, scenario.kind)[0]
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))

    candidates: dict[object, Candidate] = {}
    refusal = None
    for why, variant in _variants(request):
        try:
            settled = variant.settled()
            costs = running.fitted(settled, as_in_run)
        except (InputError, DoesNotFit) as error:
            refusal = refusal or error
            continue
        trial = running.as_trial(options, settled, costs, data)
        if costs.recipe.costs_by_the_task:  # it fits the whole tasks, and a round's shorter ones earn less
            trial = replace(trial, limits=Limits(**trial.limits.arguments() | {"macs": None}))
        candidates.setdefault((costs.recipe, costs.buffer_bytes), Candidate(why, costs, trial))
    if refusal and not candidates:
        raise refusal

    seconds, tried = options.time - (time.monotonic() - started), [*candidates.values()]
    sizes = search(tried, data, seconds, lambda text: print(text, file=sys.stderr))
    ranked = sorted(tried, key=Candidate.rank, reverse=True)
    if ranked[0].failure and not ranked[0].rounds:
        raise InputError(f"no recipe could be tried: {ranked[0].failure}")
    plan = {
        "data": data_name(options),
        "limits": asdict(request.limits),
        "validation_images": sum(len(task.test) for task in scenario.tasks),
        "images_a_class": sizes,
        "candidates": [_described(each) for each in ranked],
    }
    verdict = _verdict(ranked[0], plan)
    contents = (
        recipe_toml(
            _fields(ranked[0].costs.recipe, settings),
            [f"From edgecl plan: {verdict}.", f"Use it with --config, and {_limits(request)}."],
        ),
        json.dumps(plan, indent=2),
        render("plan.html", plan=plan, verdict=verdict, limits=_limits(request)),
    )
    write_files({options.out / name: text.encode() for name, text in zip(FILES, contents, strict=True)})
    rows = [
        ("best", f"{ranked[0].why}: {verdict}"),
        ("recipe", recipe_in_words(ranked[0].costs.recipe)),
        (
            "tried",
            f"{sum(bool(each.rounds) for each in tried)} of {len(tried)} recipes, "
            f"in {time.monotonic() - started:.0f} s",
        ),
        ("wrote", f"{options.out}: {', '.join(FILES)}"),
    ]
    return Result(plan, table(rows, "<<"))


def _variants(request: Request) -> Iterator[tuple[str, Request]]:
    """Yields the candidates, each with its description. The first is what `run` would do.

    Fields that the user has set stay as they are.
    """
    yield "the ladder's choice", request
    base = request
    if "model" not in request.settings:
        with suppress(InputError, DoesNotFit):  # auto does not suit every recipe
            (auto := request.with_settings(model=AUTO).settled()).fit()
            yield "--model auto", (base := auto)
    try:
        costs = base.fit()
    except (InputError, DoesNotFit):
        return
    for parts in (4, 16):
        yield f"1/{parts} of the MACs", replace(base, macs=costs.macs_per_image // parts)
    yield "1/3 of the RAM", replace(base, ram=planned_ram(costs) // 3, reserve=0)
    if base.limits.buffer_bytes:
        yield "1/4 of the buffer", replace(base, buffer=base.limits.buffer_bytes // 4)
    # The changes are tried on a cheaper network too, or with no MAC limit they would take all of the time.
    changed = replace(base, macs=base.limits.macs_per_image or costs.macs_per_image // 4)
    models = {f"--model {model}": {"model": model} for model in ("compact", "mlp")}
    for why, change in (models | CHANGES).items():
        if not change.keys() & request.settings.keys():
            yield why, changed.with_settings(**change)


def _described(candidate: Candidate) -> dict[str, Any]:
    costs = candidate.costs
    return {
        "why": candidate.why,
        "recipe": recipe_in_words(costs.recipe),
        "accuracies": [figures["final_accuracy"] for figures in candidate.rounds],
        "ram_bytes": planned_ram(costs),
        "buffer_bytes": costs.buffer_bytes,
        "macs_per_image": candidate.rounds[-1]["macs_per_image"]
        if candidate.rounds
        else costs.macs_per_image,
        "failure": candidate.failure,
    }


def _verdict(best: Candidate, plan: dict[str, Any]) -> str:
    if not best.rounds:
        return "not measured, as the time was too short for any recipe"
    accuracy, size = best.rounds[-1]["final_accuracy"], plan["images_a_class"][len(best.rounds) - 1]
    return f"{accuracy:.1%} on {plan['validation_images']:,} validation images, after {size:,} images a class"


def _limits(request: Request) -> str:
    limits = request.limits
    named = (
        ("RAM", limits.ram_bytes, BINARY),
        ("buffer", limits.buffer_bytes, DECIMAL),
        ("MACs", limits.macs_per_image, COUNTS),
    )
    return (
        "the same limits: "
        + ", ".join(f"{name} {'any' if size is None else show(size, units)}" for name, size, units in named)
        + f", and --max-classes {request.classes}"
        + " --engine c" * request.in_c
    )


def _fields(recipe: Recipe, settings: Settings) -> dict[str, Any]:
    """The fields to write to recipe.toml: all, so that later defaults do not change it.

    `max_tasks` is left out unless it was set, as another stream may have more tasks.
    """
    fields = {
        name: value for name, value in recipe.as_dict().items() if name != "max_tasks" or name in settings
    }
    if is_weights_file(recipe.pretrained):  # in a file, a path is read from that file's folder
        fields["pretrained"] = str(Path(recipe.pretrained).resolve())
    return fields
