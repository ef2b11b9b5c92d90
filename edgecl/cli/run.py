"""`edgecl run`"""

import json
from argparse import Namespace
from dataclasses import asdict

import edgecl
from edgecl.cli.request import chosen_settings, chosen_shape, make_request, read_data
from edgecl.cli.text import Result, table
from edgecl.data.streams import class_incremental, parse_order
from edgecl.errors import InputError
from edgecl.evaluation.summary import recipe_in_words
from edgecl.files import check_writable, write_files

FILES = ("report.json", "report.html", "learner.ecl", "model.onnx")


def main(options: Namespace) -> Result:
    paths = [options.out / name for name in FILES]
    seed, settings = options.seed or 0, chosen_settings(options)
    for path in paths:
        check_writable(path)
    data = read_data(options, chosen_shape(options), seed)
    order = None if options.class_order is None else parse_order(options.class_order, data)
    scenario = class_incremental(data, options.tasks, order, options.per_class, options.test_per_class, seed)
    if not any(len(task.test) for task in scenario.tasks):
        raise InputError(
            f"{options.data}: nothing to score on; it needs test images, or two images of a class"
        )
    request = make_request(options, settings, data.shape, options.max_classes or len(data.classes))
    costs = request.fit()

    # These load torch, so they wait until the limits are known to hold.
    from edgecl.evaluation.page import make_page, report_gauges
    from edgecl.evaluation.play import play
    from edgecl.evaluation.report import make_report
    from edgecl.export.onnx_file import checked_onnx

    learner = edgecl.Learner(
        data.shape, request.classes, seed, limits=request.limits, recipe=asdict(costs.recipe)
    )
    learner._check_room_for(data.classes)
    stream = {
        "data": options.data.resolve().name if options.data else "the embedded sample of Fashion-MNIST",
        "class_order": [data.classes[label] for task in scenario.tasks for label in task.classes],
        "per_class": options.per_class,
        "test_per_class": options.test_per_class,
    }
    report = make_report(learner, scenario, play(learner, scenario, progress=True), request.classes, stream)
    page = make_page(report, learner)
    contents = (
        json.dumps(report, indent=2).encode(),
        page.encode(),
        learner._encoded(),
        checked_onnx(learner)[0],
    )
    write_files(dict(zip(paths, contents, strict=True)))

    metrics, seconds = report["metrics"], report["timing"]["learn_seconds"]
    tested, trained = sum(len(task.test) for task in scenario.tasks), report["used"]["images_trained"]
    scored = f"{tested:,} {'held-out' if scenario.held_out else 'test'} images of {len(data.classes)} classes"
    rows = [
        ("final accuracy", f"{metrics['final_accuracy']:.1%} on {scored}"),
        ("learned", f"{scenario.images:,} images in {seconds:.0f} s; trained on {trained:,}"),
        ("recipe", recipe_in_words(costs.recipe)),
        *((gauge.name, gauge.text) for gauge in report_gauges(report, request.limits)),
        ("efficiency", ", ".join(f"{name} {metrics[name]:.3f}" for name in ("SSS", "CE", "MS"))),
        ("wrote", f"{options.out}: {', '.join(FILES)}"),
    ]
    return Result(report, table(rows, "<<"))
