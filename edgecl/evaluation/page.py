"""`report.html`: one file that needs no network and no script."""

import base64
import io
from importlib import resources
from itertools import accumulate
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from edgecl.budget.limits import Limits
from edgecl.budget.units import COUNTS, DECIMAL, show
from edgecl.buffer.exemplars import Exemplars
from edgecl.evaluation.metrics import pooled_accuracy
from edgecl.evaluation.report import Report
from edgecl.evaluation.summary import Gauge, gauges, recipe_in_words
from edgecl.learner import Learner

PICTURES_PER_CLASS = 16
PICTURE_SIDE = 96  # larger images are shrunk to this
CLASSES_WITH_PICTURES = 200
LARGEST_CONFUSION_TABLE = 30  # classes; beyond it, each class's most common mistake is all that is shown


def report_gauges(report: Report, limits: Limits) -> list[Gauge]:
    used = report["used"]
    return gauges(
        limits, used["ram_bytes"], used["buffer_bits"] // 8, used["buffer_examples"], used["macs_per_image"]
    )


def make_page(report: Report, learner: Learner) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "percent": lambda value: "n/a" if value is None else f"{value:.1%}",
        "bits": lambda value: show(value // 8, DECIMAL),
        "count": lambda value: show(value, COUNTS),
        "thousands": "{:,}".format,
    }
    template = (resources.files("edgecl.evaluation") / "page.html").read_text(encoding="utf-8")
    trainer, tasks = learner._trainer, report["tasks"]
    test_images = [task["test_images"] for task in tasks]
    # Shown in the order of the stream, which keeps each task's classes together.
    outputs = [learner._outputs[name] for task in tasks for name in task["classes"]]
    page = environment.from_string(template).render(
        report=report,
        recipe=recipe_in_words(trainer.recipe),
        plan=str(trainer.costs.plan),
        gauges=report_gauges(report, learner._limits),
        seen=list(accumulate(task["images"] for task in tasks)),
        overall=[pooled_accuracy(row, test_images) for row in report["accuracy_matrix"]],
        classes=[_class_row(report, output, outputs) for output in outputs],
        show_confusion=len(outputs) <= LARGEST_CONFUSION_TABLE,
        stored=[_stored_row(report, output, trainer.memory) for output in outputs] if trainer.memory else [],
    )
    # A file's name need not be valid Unicode.
    return page.encode(errors="replace").decode()


def _class_row(report: Report, output: int, outputs: list[int]) -> dict[str, Any]:
    counts = report["confusion"][output]
    mistake = max(
        (other for other in outputs if other != output and counts[other]),
        key=counts.__getitem__,
        default=None,
    )
    return {
        "name": report["classes"][output],
        "images": sum(counts),
        "accuracy": counts[output] / sum(counts) if any(counts) else None,
        "counts": [counts[other] for other in outputs],
        "mistake": "" if mistake is None else report["classes"][mistake],
    }


def _stored_row(report: Report, output: int, memory: Exemplars) -> dict[str, Any]:
    slots = memory.store.members(output)
    shown = slots[: PICTURES_PER_CLASS if output < CLASSES_WITH_PICTURES else 0]
    return {
        "name": report["classes"][output],
        "examples": len(slots),
        "pictures": [_png(memory.example(slot)[0]) for slot in shown],
    }


def _png(image: np.ndarray[Any, Any]) -> str:
    picture, file = Image.fromarray(image if image.shape[2] == 3 else image[:, :, 0]), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
