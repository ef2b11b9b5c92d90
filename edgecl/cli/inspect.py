"""`edgecl inspect`: shows a saved learner's classes, recipe and use of its limits."""

from argparse import Namespace
from bisect import bisect_right
from dataclasses import asdict

from edgecl.budget.units import BINARY, show
from edgecl.cli.text import Result, table
from edgecl.data.images import show_shape
from edgecl.evaluation.summary import learner_gauges, recipe_in_words
from edgecl.learner.learner import load
from edgecl.learner.network_view import NetworkView


def main(options: Namespace) -> Result:
    learner = load(options.state, options.engine)
    view, usage, stored = learner.view, learner.usage(), learner.view.class_sizes
    photos = view.preprocessing if view.takes_images else {}
    fitting = f", {photos['colour']}; cropped {photos['crop']}; {photos['resize']}" if photos else " features"
    if view.levels:
        fitting += "; 16-bit levels {} to {}".format(*view.levels)
    room = "" if view.limits.ram_bytes is None else f" of at most {view.max_classes}"
    tasks = f", in {len(view.task_starts)} tasks" if view.task_starts else ""
    notes = [f"{count:,} stored" for count in stored]
    if isinstance(view, NetworkView):
        if view.recipe.traits.grows_with_tasks and view.limits.ram_bytes is not None:
            tasks += f" of at most {view.recipe.max_tasks}" * bool(tasks)
        if view.recipe.scenario == "task" or view.recipe.traits.task_networks:
            notes = [
                f"task {bisect_right(view.task_starts, at) - 1}; {note}" for at, note in enumerate(notes)
            ]
    else:
        tasks = f"; the last {view.head_state['undoable']:,} can be undone"
    pending = view.counters.pending
    rows = [
        ("input", show_shape(learner.input_shape) + fitting),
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
        "limits": view.limits.as_dict(),
        "usage": asdict(usage),
        "warnings": (warnings := learner.warnings()),
    }
    return Result(data, table(rows, "<<"), warnings=warnings)
