"""`edgecl run`"""

import json
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

import edgecl
from edgecl.budget.admission import Admission
from edgecl.budget.buffers import plan_buffer
from edgecl.budget.cost import Costs
from edgecl.budget.units import COUNTS, show
from edgecl.cli.request import Request, chosen_settings, chosen_shape, data_name, make_request, read_data
from edgecl.cli.text import Result, table
from edgecl.data.streams import Scenario, make_scenario, parse_order
from edgecl.defaults import complete
from edgecl.errors import InputError
from edgecl.evaluation.summary import composition_in_words, recipe_in_words
from edgecl.files import check_writable, write_files
from edgecl.methods.finished import forget

FILES = ("report.json", "report.html", "learner.ecl", "model.onnx")
AMPLE_MACS = 10**17
UNFINISHED = "unfinished"  # condensed classes, until the run has written its files


def main(options: Namespace) -> Result:
    paths = [options.out / name for name in FILES]
    seed, settings = options.seed or 0, chosen_settings(options)
    for path in paths:
        check_writable(path)
    data = read_data(options, chosen_shape(options), seed)
    order = None if options.class_order is None else parse_order(options.class_order, data)
    stream: dict[str, Any] = {
        "base_classes": options.base_classes,
        "per_class": options.per_class,
        "test_per_class": options.test_per_class,
        "camera": sorted(set(options.stream)),
    }
    kind = settings.get("scenario", "class")
    scenario = make_scenario(data, kind=kind, tasks=options.tasks, order=order, seed=seed, **stream)
    if not any(len(task.test) for task in scenario.tasks):
        raise InputError(
            f"{options.data}: nothing to score on; it needs test images, or two images of a class"
        )
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))
    costs = _fitted(request, scenario)

    # These load torch, so they wait until the limits are known to hold.
    from edgecl.evaluation.page import make_page, report_gauges
    from edgecl.evaluation.play import play
    from edgecl.evaluation.report import make_report
    from edgecl.export.onnx_file import checked_onnx
    from edgecl.methods.condense import chosen_device

    chosen_device(options.accelerator)
    learner = edgecl.Learner(
        data.shape, request.classes, seed, limits=request.limits, recipe=asdict(costs.recipe)
    )
    stream |= {
        "data": data_name(options),
        "rehearse": options.rehearse,
        "class_order": [data.classes[label] for label in order] if order else data.classes,
    }
    unfinished, by_task = options.out / UNFINISHED, bool(costs.recipe.needs_tasks)
    stages = play(
        learner,
        scenario,
        by_task,
        progress=True,
        rehearse=options.rehearse,
        resume=unfinished,
        accelerator=options.accelerator,
    )
    report = make_report(learner, scenario, stages, request.classes, stream)
    page = make_page(report, learner)
    contents = (
        json.dumps(report, indent=2).encode(),
        page.encode(),
        learner._encoded(),
        checked_onnx(learner)[0],
    )
    write_files(dict(zip(paths, contents, strict=True)))
    if costs.composition:
        forget(unfinished)

    metrics, seconds = report["metrics"], report["timing"]["learn_seconds"]
    tested, trained = sum(len(task.test) for task in scenario.tasks), report["used"]["images_trained"]
    scored = f"{tested:,} {'held-out' if scenario.held_out else 'test'} images of {len(data.classes)} classes"
    rows = [
        ("final accuracy", f"{metrics['final_accuracy']:.1%} on {scored}"),
        ("learned", f"{scenario.images:,} images in {seconds:.0f} s; trained on {trained:,}"),
        ("recipe", recipe_in_words(costs.recipe)),
        *((gauge.name, gauge.text) for gauge in report_gauges(report, learner)),
        ("efficiency", ", ".join(f"{name} {metrics[name]:.3f}" for name in ("SSS", "CE", "MS"))),
        ("wrote", f"{options.out}: {', '.join(FILES)}"),
    ]
    if base := report["base"]:
        cost = f"{show(base['macs'], COUNTS)} MACs in {base['learn_seconds']:.0f} s"
        rows.insert(2, ("base phase", f"{base['images']:,} of those images; {cost}, outside the limits"))
    if costs.composition:
        rows.insert(-2, ("composites", composition_in_words(costs.composition)))
    return Result(report, table(rows, "<<"))


def _fitted(request: Request, scenario: Scenario) -> Costs:
    """What depends on the tasks is checked first, so that a refusal names a value that will do for them."""
    recipe, limits = complete(request.settings, request.shape), request.limits
    if recipe.needs_tasks and not scenario.bounded:
        raise InputError(f"{recipe.needs_tasks}, and a gradual or returning stream has no task boundaries")
    if recipe.condenses and scenario.base:
        plan_buffer(recipe, request.shape, request.classes, limits, len(scenario.tasks[0].classes))
    ample = recipe.costs_by_the_task and limits.macs_per_image is not None
    costs = (replace(request, macs=AMPLE_MACS) if ample else request).fit()
    labels = [scenario.data.names(task.train.labels) for task in scenario.tasks]
    Admission(costs, limits).check_run(labels, scenario.base)
    return costs
