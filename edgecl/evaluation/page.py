"""`report.html`: one file that needs no network and no script."""

import base64
import io
from itertools import accumulate
from typing import Any

import numpy as np
from PIL import Image

from edgecl.buffer.composites import Composites
from edgecl.data.streams import Scenario
from edgecl.evaluation.metrics import pooled_accuracy
from edgecl.evaluation.report import Report
from edgecl.evaluation.run import Stage
from edgecl.evaluation.scores import GOOD_ENOUGH, Scores, tally
from edgecl.evaluation.scores_page import LARGEST_CONFUSION_TABLE, Mistake, shown_mistakes
from edgecl.evaluation.summary import (
    Gauge,
    composition_in_words,
    firmware_in_words,
    gauges,
    over_time_in_words,
    program_gauges,
    recipe_in_words,
)
from edgecl.evaluation.templates import render
from edgecl.learner.learner import Learner
from edgecl.learner.network_view import NetworkView

PICTURES_PER_CLASS = 16
PICTURE_SIDE = 96  # larger images are shrunk to this
CLASSES_WITH_PICTURES = 200
MISTAKES_SHOWN, CONFUSIONS_SHOWN = 30, 6

# Each metric's name, and what it says.
METRICS = {
    "final_accuracy": ("Final accuracy", "The share of all test images that it got right at the end."),
    "A": ("Average accuracy", "The mean accuracy on each task so far, over all stages of the stream."),
    "AIA": ("Average incremental accuracy", "The mean accuracy on all classes so far, after each task."),
    "BWT": ("Backward transfer", "How the accuracy on earlier tasks changed later; below 0 is forgetting."),
    "FWT": ("Forward transfer", "The accuracy on tasks still to come, which only new domains can have."),
    "MS": ("Model size", "It is 1 if the model does not grow as it learns, and falls if it does."),
    "SSS": (
        "Sample storage size",
        "It is 1 if no examples are stored, and 0 if they are as large as the data.",
    ),
    "CE": ("Computational efficiency", "It is 1 for the work of one training pass or less, and 0.1 for ten."),
}


def report_gauges(report: Report, learner: Learner) -> list[Gauge]:
    used = report["used"]
    return gauges(
        learner.view.recipe,
        learner.view.limits,
        used["ram_bytes"],
        used["buffer_bits"] // 8,
        used["buffer_examples"],
        used["macs_per_image"],
    ) + program_gauges(learner)


def make_page(report: Report, learner: Learner, scenario: Scenario, last: Stage) -> str:
    view, tasks = learner.view, report["tasks"]
    test_images = [task["test_images"] for task in tasks]
    # Shown in the order of the stream, which keeps each task's classes together.
    outputs = list(dict.fromkeys(learner.classes.index(name) for task in tasks for name in task["classes"]))
    # A learner that had learned before may answer with a class that this stream lacks.
    taught = list(dict.fromkeys([*(learner.classes[output] for output in outputs), *learner.classes]))
    scores = tally(taught, [], last.confusion, last.mistakes)

    def name_and_image(mistake: Mistake) -> tuple[str, np.ndarray[Any, Any]]:
        task, row = scenario.tasks[mistake["task"]], mistake["row"]
        file = "" if task.test.names is None else str(task.test.names[row])
        return ", ".join(filter(None, [file, task.name])), task.test.images[row]

    return render(
        "page.html",
        report=report,
        scores=scores,
        good_enough=GOOD_ENOUGH,
        confused=_confused_pairs(scores)[:CONFUSIONS_SHOWN],
        shown=shown_mistakes(scores, MISTAKES_SHOWN, name_and_image),
        metrics=METRICS,
        recipe=recipe_in_words(view.recipe),
        plan=str(view.costs.plan) if isinstance(view, NetworkView) else "",
        gauges=report_gauges(report, learner),
        firmware=firmware_in_words(report),
        over_time=over_time_in_words(report),
        seen=list(accumulate(task["images"] for task in tasks)),
        overall=[
            pooled_accuracy(row[: i + 1], test_images) for i, row in enumerate(report["accuracy_matrix"])
        ],
        show_confusion=len(taught) <= LARGEST_CONFUSION_TABLE,
        stored=[_stored_row(learner, output) for output in outputs] if view.counters.examples else [],
        composition=isinstance(view, NetworkView)
        and view.costs.composition
        and composition_in_words(view.costs.composition),
    )


def _confused_pairs(scores: Scores) -> list[dict[str, Any]]:
    """Each class with each of its wrong answers, the most common first."""
    pairs = [
        {"true": each["label"], "answer": answer, "count": count, "images": each["images"]}
        for each, counts in zip(scores["per_class"], scores["confusion"], strict=True)
        for answer, count in zip(scores["classes"], counts, strict=True)
        if count and answer != each["label"]
    ]
    return sorted(pairs, key=lambda pair: (-pair["count"], pair["images"]))


def _stored_row(learner: Learner, output: int) -> dict[str, Any]:
    view = learner.view
    if not isinstance(view, NetworkView):
        return {
            "name": view.classes[output],
            "examples": view.class_sizes[output],
            "pictures": [],
            "components": [],
        }
    memory = view.memory
    most = PICTURES_PER_CLASS if output < CLASSES_WITH_PICTURES and memory.has_images else 0
    examples = memory.class_size(output)
    shown = [memory.member(output, index) for index in range(min(most, examples))]
    return {
        "name": view.classes[output],
        "examples": examples,
        "pictures": [_png(memory.example(slot)[0]) for slot in shown],
        "components": [_png(picture) for picture in _components(memory.composites, output)[:most]],
    }


def _components(composites: Composites | None, output: int) -> list[np.ndarray[Any, Any]]:
    """A class's components as pictures (h, w, C), each stretched from black to white."""
    if not composites or not composites.composition.weighted or not composites.members(output):
        return []
    values, _ = composites.factors(int(composites.store.members(output)[0]))
    values -= values.min(axis=1, keepdims=True)
    pixels = (255 * values / values.max(axis=1, keepdims=True).clip(min=1e-9)).astype(np.uint8)
    return list(pixels.reshape(-1, *composites.composition.component_shape).transpose(0, 2, 3, 1))


def _png(image: np.ndarray[Any, Any]) -> str:
    picture, file = Image.fromarray(image if image.shape[2] == 3 else image[:, :, 0]), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
