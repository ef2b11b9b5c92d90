"""`edgecl inspect`"""

from argparse import Namespace
from bisect import bisect_right
from dataclasses import asdict

import edgecl
from edgecl.budget.units import BINARY, show
from edgecl.cli.text import Result, table
from edgecl.data.images import show_shape
from edgecl.data.preprocessing import preprocessing
from edgecl.evaluation.summary import learner_gauges, recipe_in_words


def main(options: Namespace) -> Result:
    learner = edgecl.load(options.state)
    trainer, usage, photos = learner._trainer, learner.usage(), preprocessing(learner.input_shape)
    stored = [trainer.memory.class_size(output) for output in range(len(learner.classes))]
    room = "" if learner._limits.ram_bytes is None else f" of at most {trainer.outputs}"
    tasks = f", in {len(trainer.task_starts)} tasks" if trainer.task_starts else ""
    if trainer.recipe.grows_with_tasks and learner._limits.ram_bytes is not None:
        tasks += f" of at most {trainer.recipe.max_tasks}" * bool(tasks)
    notes = [f"{count:,} stored" for count in stored]
    if trainer.recipe.scenario == "task" or trainer.recipe.isolates:
        notes = [
            f"task {bisect_right(trainer.task_starts, output) - 1}; {note}"
            for output, note in enumerate(notes)
        ]
    waiting = len(learner._pending_outputs)
    rows = [
        (
            "input",
            f"{show_shape(learner.input_shape)}, {photos['colour']}; "
            f"cropped {photos['crop']}; {photos['resize']}",
        ),
        ("recipe", recipe_in_words(trainer.recipe)),
        (
            "learned",
            f"{learner._images_received:,} images{tasks}"
            + f"; {waiting} wait for a full step" * bool(waiting),
        ),
        ("model", show(usage.model_bits // 8, BINARY)),
        *((gauge.name, gauge.text) for gauge in learner_gauges(learner)),
        ("classes", f"{len(learner.classes)}{room}"),
        *((f"  {name}", note) for name, note in zip(learner.classes, notes, strict=True)),
    ]
    data = {
        "classes": learner.classes,
        "stored": stored,
        "task_starts": trainer.task_starts,
        "images": learner._images_received,
        "input_shape": learner.input_shape,
        "preprocessing": photos,
        "config": learner.recipe,
        "limits": asdict(learner._limits),
        "usage": asdict(usage),
        "warnings": (warnings := learner.warnings()),
    }
    return Result(data, table(rows, "<<"), warnings=warnings)
