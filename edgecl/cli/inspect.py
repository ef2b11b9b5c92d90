"""`edgecl inspect`: shows a saved learner's classes, recipe and use of its limits."""

from argparse import Namespace
from bisect import bisect_right
from dataclasses import asdict

from edgecl.budget.units import BINARY, show
from edgecl.cli.text import Result, table
from edgecl.data.images import show_shape
from edgecl.data.preprocessing import preprocessing
from edgecl.evaluation.summary import learner_gauges, recipe_in_words
from edgecl.learner.learner import load


def main(options: Namespace) -> Result:
    learner = load(options.state, options.engine)
    view, usage, photos = learner.view, learner.usage(), preprocessing(learner.input_shape)
    stored = [view.memory.class_size(output) for output in range(len(learner.classes))]
    room = "" if view.limits.ram_bytes is None else f" of at most {view.costs.outputs}"
    tasks = f", in {len(view.task_starts)} tasks" if view.task_starts else ""
    if view.recipe.traits.grows_with_tasks and view.limits.ram_bytes is not None:
        tasks += f" of at most {view.recipe.max_tasks}" * bool(tasks)
    notes = [f"{count:,} stored" for count in stored]
    if view.recipe.scenario == "task" or view.recipe.traits.task_networks:
        notes = [
            f"task {bisect_right(view.task_starts, output) - 1}; {note}" for output, note in enumerate(notes)
        ]
    pending = view.counters.pending
    rows = [
        (
            "input",
            f"{show_shape(learner.input_shape)}, {photos['colour']}; "
            f"cropped {photos['crop']}; {photos['resize']}",
        ),
        ("recipe", recipe_in_words(view.recipe)),
        (
            "learned",
            f"{view.counters.images_received:,} images{tasks}"
            + f"; {pending} wait for a full step" * bool(pending),
        ),
        ("model", show(usage.model_bits // 8, BINARY)),
        *((gauge.name, gauge.text) for gauge in learner_gauges(learner)),
        ("classes", f"{len(learner.classes)}{room}"),
        *((f"  {name}", note) for name, note in zip(learner.classes, notes, strict=True)),
    ]
    data = {
        "classes": learner.classes,
        "stored": stored,
        "task_starts": view.task_starts,
        "images": view.counters.images_received,
        "input_shape": learner.input_shape,
        "preprocessing": photos,
        "config": learner.recipe,
        "limits": asdict(view.limits),
        "usage": asdict(usage),
        "warnings": (warnings := learner.warnings()),
    }
    return Result(data, table(rows, "<<"), warnings=warnings)
