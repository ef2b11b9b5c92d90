"""`edgecl inspect`"""

from argparse import Namespace
from dataclasses import asdict

import edgecl
from edgecl.budget.units import BINARY, show
from edgecl.cli.text import Result, table
from edgecl.data.card import preprocessing
from edgecl.data.images import show_shape
from edgecl.evaluation.summary import learner_gauges, recipe_in_words


def main(options: Namespace) -> Result:
    learner = edgecl.load(options.state)
    trainer, usage, photos = learner._trainer, learner.usage(), preprocessing(learner.input_shape)
    stored = [trainer.memory.class_size(output) for output in range(len(learner.classes))]
    room = "" if learner._limits.ram_bytes is None else f" of at most {trainer.outputs}"
    tasks = f", in {len(trainer.task_starts)} tasks" if trainer.task_starts else ""
    waiting = len(learner._waiting_outputs)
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
        *((f"  {name}", f"{count:,} stored") for name, count in zip(learner.classes, stored, strict=True)),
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
