"""`edgecl plan`: searches for the best recipe within the limits."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from edgecl.budget.arena import planned_ram
from edgecl.budget.backbone import BackbonePlan
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.limits import Limits
from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show
from edgecl.cli import running
from edgecl.cli.request import (
    AnyRequest,
    chosen_settings,
    chosen_shape,
    data_name,
    make_request,
    read_data,
    stated_limits,
)
from edgecl.cli.starting import outline_and_request, read_for_backbone
from edgecl.cli.text import Result, table
from edgecl.data.dataset import Dataset
from edgecl.data.streams import HELD_OUT_SHARE
from edgecl.engines import C
from edgecl.errors import DoesNotFit, InputError
from edgecl.evaluation.summary import recipe_in_words
from edgecl.evaluation.templates import render
from edgecl.learner.request import Request
from edgecl.planning.recipe_file import recipe_toml
from edgecl.planning.search import Candidate, search
from edgecl.recipe.backbone import BackboneRecipe, backbone_name, is_backbone_path, uses_backbone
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
    if asked := outline_and_request(options, settings):
        _check_that_one_fits(options, *asked)
    read = cache(partial(read_data, options, seed=seed))
    whole = (
        read_for_backbone(options, settings, read)[0]
        if uses_backbone(settings)
        else read(chosen_shape(options))
    )
    data = whole.hold_out(HELD_OUT_SHARE, seed)  # so its test set is never used
    options.test_per_class = options.test_per_class or max(MOST_SCORED // len(data.classes), 1)
    scenario, _ = running.chosen_scenario(options, data, settings.get("scenario", "class"))
    classes, refusals = options.max_classes or len(data.classes), list[Exception]()
    trained = [] if uses_backbone(settings) else _trained_candidates(options, settings, whole, data, refusals)
    # The backbones come early, so that a search which runs out of time has tried one.
    tried = [*trained[:1], *_backbone_candidates(options, settings, read, refusals), *trained[1:]]
    if not tried:
        raise refusals[0]

    seconds = options.time - (time.monotonic() - started)
    sizes = search(tried, data, seconds, lambda text: print(text, file=sys.stderr))
    ranked = sorted(tried, key=Candidate.rank, reverse=True)
    if ranked[0].failure and not ranked[0].rounds:
        raise InputError(f"no recipe could be tried: {ranked[0].failure}")
    if isinstance(best := ranked[0].costs, BackbonePlan):
        request = BackboneRequest(settings, None, classes, **stated_limits(options))
        limits = request.limits_for(best.head, best.limits.buffer_bytes)
    else:
        limits = make_request(options, settings, data.shape, classes).limits
    advice = _limits(limits, classes, options.engine)
    plan = {
        "data": data_name(options),
        "limits": limits.as_dict(),
        "validation_images": sum(len(task.test) for task in scenario.tasks),
        "images_a_class": sizes,
        "candidates": [_described(each) for each in ranked],
    }
    verdict = _verdict(ranked[0], plan)
    contents = (
        recipe_toml(
            _fields(ranked[0].costs.recipe, settings),
            [f"From edgecl plan: {verdict}.", f"Use it with --config, and {advice}."],
        ),
        json.dumps(plan, indent=2),
        render("plan.html", plan=plan, verdict=verdict, limits=advice),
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


def _check_that_one_fits(options: Namespace, outline: Dataset, request: AnyRequest) -> None:
    """Refuses at once if no candidate would fit, and not after every photo is decoded."""
    requests: Iterable[AnyRequest] = [request]
    if isinstance(request, Request):
        settings = {"backbone": AUTO, **request.settings}
        with_backbone = BackboneRequest(settings, options.input, request.classes, **stated_limits(options))
        requests = chain((variant.settled() for _, variant in _variants(request)), [with_backbone])
    refusals = []
    for each in requests:
        try:
            return running.check_fits(options, outline, each)
        except (InputError, DoesNotFit) as error:
            refusals.append(error)
    raise refusals[0]


def _trained_candidates(
    options: Namespace, settings: Settings, whole: Dataset, data: Dataset, refusals: list[Exception]
) -> list[Candidate]:
    """The recipes without a backbone that fit. `data` is `whole` with its validation images held out."""
    as_in_run = running.chosen_scenario(options, whole, settings.get("scenario", "class"))[0]
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))
    candidates: dict[object, Candidate] = {}
    for why, variant in _variants(request):
        try:
            settled = variant.settled()
            costs = running.fitted(settled, as_in_run)
        except (InputError, DoesNotFit) as error:
            refusals.append(error)
            continue
        trial = running.as_trial(options, settled, costs, data)
        if costs.recipe.costs_by_the_task:  # it fits the whole tasks, and a round's shorter ones earn less
            trial = replace(trial, limits=Limits(**trial.limits.arguments() | {"macs": None}))
        candidates.setdefault((costs.recipe, costs.buffer_bytes), Candidate(why, costs, trial))
    return [*candidates.values()]


def _backbone_candidates(
    options: Namespace, settings: Settings, read: Callable[[Any], Dataset], refusals: list[Exception]
) -> list[Candidate]:
    """The named backbone or `auto`, and cheaper ones. Settings for a trained network allow none."""
    settings, candidates, macs = {"backbone": AUTO, **settings}, dict[object, Candidate](), options.macs
    for why in (
        f"--backbone {backbone_name(settings['backbone'])}",
        "a cheaper backbone",
        "a yet cheaper backbone",
    ):
        try:
            whole, request = read_for_backbone(Namespace(**vars(options) | {"macs": macs}), settings, read)
            data = whole.hold_out(HELD_OUT_SHARE, options.seed or 0)
            trial = running.backbone_trial(options, request, data)
        except (InputError, DoesNotFit) as error:
            refusals.append(error)
            break
        assert trial.backbone
        candidates.setdefault(trial.backbone.recipe, Candidate(why, trial.backbone, trial, data))
        macs = trial.backbone.head.least_macs // 2
    return [*candidates.values()]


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
    if isinstance(costs, BackbonePlan):
        ram, buffer, macs = costs.ram_bytes, costs.head.buffer_bytes, costs.head.least_macs
    else:
        ram, buffer, macs = planned_ram(costs), costs.buffer_bytes, costs.macs_per_image
    return {
        "why": candidate.why,
        "recipe": recipe_in_words(costs.recipe),
        "accuracies": [figures["final_accuracy"] for figures in candidate.rounds],
        "ram_bytes": ram,
        "buffer_bytes": buffer,
        "macs_per_image": candidate.rounds[-1]["macs_per_image"] if candidate.rounds else macs,
        "failure": candidate.failure,
    }


def _verdict(best: Candidate, plan: dict[str, Any]) -> str:
    if not best.rounds:
        return "not measured, as the time was too short for any recipe"
    accuracy, size = best.rounds[-1]["final_accuracy"], plan["images_a_class"][len(best.rounds) - 1]
    return f"{accuracy:.1%} on {plan['validation_images']:,} validation images, after {size:,} images a class"


def _limits(limits: Limits, classes: int, engine: str) -> str:
    named = (
        ("RAM", limits.ram_bytes, BINARY),
        ("buffer", limits.buffer_bytes, DECIMAL),
        ("MACs", limits.macs_per_image, COUNTS),
    )
    return (
        "the same limits: "
        + ", ".join(f"{name} {'any' if size is None else show(size, units)}" for name, size, units in named)
        + f", and --max-classes {classes}"
        + " --engine c" * (engine == C)
    )


def _fields(recipe: Recipe | BackboneRecipe, settings: Settings) -> dict[str, Any]:
    """The fields to write to recipe.toml: all, so that later defaults do not change it.

    `max_tasks` is left out unless it was set, as another stream may have more tasks.
    """
    fields = {
        name: value for name, value in recipe.as_dict().items() if name != "max_tasks" or name in settings
    }
    # In a file, a path is read from that file's folder.
    if is_backbone_path(source := settings.get("backbone", "")):
        fields["backbone"] = str(Path(source).expanduser().resolve())
    if isinstance(recipe, Recipe) and is_weights_file(recipe.pretrained):
        fields["pretrained"] = str(Path(recipe.pretrained).resolve())
    return fields
