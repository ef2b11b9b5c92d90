"""`edgecl forgetting`: shows which layers cause forgetting."""

import json
from argparse import Namespace
from math import ceil
from typing import Any

from edgecl.cli.request import chosen_shape, data_name, read_data
from edgecl.cli.text import Result, table
from edgecl.data.dataset import Dataset
from edgecl.data.streams import Scenario, make_scenario, parse_order
from edgecl.engines import PYTORCH
from edgecl.errors import InputError
from edgecl.models.networks import describe
from edgecl.recipe.fields import DEFAULT_WIDTHS, FIELDS
from edgecl.recipe.options import parse_setting
from edgecl.support.files import check_writable, write_files

FILES = ("forgetting.json", "forgetting.npz", "forgetting.html")
TRACKED_IMAGES = 500  # without --test-per-class; every gradient is a pass over them all
# A loss over one output is always 0, so task 1 needs two classes, and so does task 2 with a head of its own.
FEWEST_CLASSES = {"class": 3, "domain": 2, "task": 4}
LARGEST_SHOWN = 4


def main(options: Namespace) -> Result:
    if options.engine != PYTORCH:
        raise InputError(
            "forgetting needs every weight's gradient, and the C library keeps none; use --engine pytorch"
        )
    paths, seed = [options.out / name for name in FILES], options.seed or 0
    _, model = parse_setting("model", "compact" if options.model is None else options.model, FIELDS)
    if model not in DEFAULT_WIDTHS:
        raise InputError(f"--model {model} follows limits, and forgetting has none; name a network")
    _, width = parse_setting(
        "width", DEFAULT_WIDTHS[model] if options.width is None else options.width, FIELDS
    )
    if options.all_outputs and options.scenario != "class":
        raise InputError(
            f"--all-outputs is for --scenario class; in {options.scenario} no new output competes"
        )
    for path in paths:
        check_writable(path)
    data = read_data(options, chosen_shape(options), seed)
    first_classes = len(data.classes) if options.scenario == "domain" else ceil(len(data.classes) / 2)
    test_per_class = options.test_per_class or ceil(TRACKED_IMAGES / first_classes)
    scenario = two_tasks(data, options, test_per_class, seed)
    layers = describe(model, width, data.shape, len(data.classes))

    # These load torch, so they wait until the input is known to be good.
    from edgecl.evaluation.forgetting.page import make_page
    from edgecl.evaluation.forgetting.report import gap_in_words, make_report, shares_file, warnings
    from edgecl.evaluation.forgetting.study import Protocol, Study, learning_rate

    protocol = Protocol(
        options.scenario,
        options.all_outputs,
        options.first_steps,
        options.second_steps,
        options.batch,
        learning_rate(layers, options.batch),
        options.intervals,
        seed,
    )
    recorded = {
        "data": data_name(options),
        "model": model,
        "width": width,
        "input_shape": data.shape,
        "per_class": options.per_class,
        "test_per_class": test_per_class,
        "held_out": scenario.held_out,
    }
    study = Study(layers, scenario, protocol)
    findings = study.run(progress=True)
    report = make_report(study, findings, data.classes, recorded)
    contents = (json.dumps(report, indent=2).encode(), shares_file(findings), make_page(report).encode())
    write_files(dict(zip(paths, contents, strict=True)))

    largest = sorted(report["layers"].items(), key=lambda item: -abs(item[1]))[:LARGEST_SHOWN]
    images = f"{len(scenario.tasks[0].test):,} {'held-out' if scenario.held_out else 'test'} images"
    rows = [
        *((f"task {number}", scores_in_words(task)) for number, task in enumerate(report["tasks"], start=1)),
        ("real change", f"{report['actual_change']:+.4g} in the loss on {images} of task 1"),
        ("sum of shares", f"{report['estimated_change']:+.4g}, {gap_in_words(report)}"),
        ("largest shares", ", ".join(f"{name} {share:+.3g}" for name, share in largest)),
        *(("warning", warning) for warning in warnings(report)),
        ("wrote", f"{options.out}: {', '.join(FILES)}"),
    ]
    return Result(report, table(rows, "<<"))


def two_tasks(data: Dataset, options: Namespace, test_per_class: int, seed: int) -> Scenario:
    kind, source = options.scenario, options.data or "the embedded sample"
    if len(data.classes) < FEWEST_CLASSES[kind]:
        raise InputError(
            f"{source}: --scenario {kind} needs at least {FEWEST_CLASSES[kind]} classes, "
            f"and the data has {len(data.classes)}"
        )
    order = None if options.class_order is None else parse_order(options.class_order, data)
    caps = {"per_class": options.per_class, "test_per_class": test_per_class}
    try:
        scenario = make_scenario(data, kind=kind, tasks=2, order=order, seed=seed, **caps)
    except InputError as error:  # this command has no --tasks to blame
        raise InputError(f"{source}: {str(error).removeprefix('--tasks: ')}") from error
    if not len(scenario.tasks[0].test):
        raise InputError(f"{source}: nothing to track; task 1 needs test images, or two images of a class")
    return scenario


def scores_in_words(task: dict[str, Any]) -> str:
    before, after = task["before"], task["after"]
    if not task["test_images"]:
        return "no test images"
    return (
        f"accuracy {before['accuracy']:.1%} -> {after['accuracy']:.1%}, "
        f"loss {before['loss']:.4f} -> {after['loss']:.4f}"
    )
