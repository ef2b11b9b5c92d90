"""Scoring a saved learner on labelled images: its accuracy, its mistakes, and what to do about them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from math import sqrt
from typing import Any

from edgecl.data.labels import Label
from edgecl.errors import InputError
from edgecl.evaluation.labelled import Labelled
from edgecl.learner.learner import Learner
from edgecl.support.progress import progress_bar

IMAGES_PER_CALL = 64
QUIET_UP_TO = 500  # images; more get a progress bar
GOOD_ENOUGH = 0.8  # a class with a lower accuracy needs more photos
SUSPICIOUSLY_GOOD = 0.95
FEWEST_TO_JUDGE = 5  # images of a class
Z_95 = 1.96  # standard deviations that hold 95% of a normal distribution

Scores = dict[str, Any]  # the JSON; docs/evaluate.md lists its fields


def wilson_interval(correct: int, images: int) -> tuple[float, float]:
    """The 95% confidence interval of an accuracy. Unlike the usual formula, it holds near 0 and 1."""
    centre = (correct + Z_95**2 / 2) / (images + Z_95**2)
    reach = Z_95 * sqrt(correct * (images - correct) / images + Z_95**2 / 4) / (images + Z_95**2)
    return 0.0 if correct == 0 else centre - reach, 1.0 if correct == images else centre + reach


def score(learner: Learner, data: Labelled, task: int | None = None) -> Scores:
    """An image of a class that was never taught counts as a mistake. `task` leaves out the other tasks'."""
    own = {label: _own_label(label, learner.classes) for label in dict.fromkeys(data.labels)}
    taught, task_of = _tasks(learner, list(own.values()), task)
    labels = [own[label] for label in data.labels]
    rows = [row for row, label in enumerate(labels) if label in task_of]
    pairs, mistakes = Counter[tuple[Label, Label]](), list[dict[str, Any]]()
    for row, answer, confidence in _answers(learner, data, {row: task_of[labels[row]] for row in rows}):
        pairs[labels[row], answer] += 1
        if answer != labels[row]:
            where = {"path": None if data.paths is None else str(data.paths[row]), "row": row}
            mistakes.append(where | {"true": labels[row], "predicted": answer, "confidence": confidence})
    scores = tally(taught, list(task_of), pairs, mistakes) | {"part": data.part}
    return scores | {"warnings": list(_warnings(scores, len(labels) - len(rows)))}


def tally(
    taught: list[Label],
    labels: list[Label],
    pairs: Counter[tuple[Label, Label]],
    mistakes: list[dict[str, Any]],
) -> Scores:
    """The scores of these answers. `pairs` counts the images by their label and answer."""
    classes, images = list(dict.fromkeys([*taught, *labels])), pairs.total()
    confusion = [[pairs[true, answer] for answer in classes] for true in classes]
    per_class = [_class_scores(at, classes, row, at < len(taught)) for at, row in enumerate(confusion)]
    weak = [each for each in per_class if each["images"] and each["accuracy"] < GOOD_ENOUGH]
    weak.sort(key=lambda each: (each["accuracy"], -each["images"]))
    correct = images - len(mistakes)
    accuracy, (low, high) = correct / images, wilson_interval(correct, images)
    return {
        "accuracy": accuracy,
        "error_margin": max(accuracy - low, high - accuracy),
        "interval": [low, high],
        "images": images,
        "correct": correct,
        "classes": classes,
        "per_class": per_class,
        "needs_photos": [each["label"] for each in weak],
        "confusion": confusion,
        "mistakes": sorted(mistakes, key=lambda mistake: -mistake["confidence"]),
    }


def _own_label(label: Label, classes: list[Label]) -> Label:
    """The learner's spelling of a label: the folder `07` is its class 7, and the number 7 its class "7"."""
    if label in classes:
        return label
    if classes and isinstance(classes[0], int):
        return int(label) if re.fullmatch(r"-?[0-9]{1,18}", str(label)) else label
    text = unicodedata.normalize("NFC", str(label))
    return next((name for name in classes if unicodedata.normalize("NFC", str(name)) == text), text)


def _tasks(
    learner: Learner, labels: list[Label], task: int | None
) -> tuple[list[Label], dict[Label, int | None]]:
    """The classes that can be answered, and for each label that is scored, the task to ask in."""
    view, classes = learner.view, learner.classes
    if not classes:
        raise InputError("the learner has seen no images yet, so there is nothing to score")
    tasks: dict[int | None, list[Label]] = {None: classes}
    if task is not None:
        tasks = {task: view.classes_of(view.chosen_task(task))}
    elif learner.recipe.get("scenario") == "task" and view.task_starts:
        tasks = {each: view.classes_of(each) for each in range(len(view.task_starts))}
    taught = list(dict.fromkeys(name for names in tasks.values() for name in names))
    if not set(taught).intersection(labels):
        whose = "the learner's" if task is None else f"task {task}'s"
        raise InputError(f"none of the data's classes ({_some(labels)}) is one of {whose} ({_some(taught)})")
    task_of = {}
    for label in labels:
        homes = [each for each, names in tasks.items() if label in names]
        if len(homes) > 1:
            raise InputError(f"the tasks {_some(homes)} all have a class {label!r}; say which with --task")
        if homes or label not in classes:
            task_of[label] = (homes or list(tasks))[0]
    return taught, task_of


def _answers(
    learner: Learner, data: Labelled, tasks: dict[int, int | None]
) -> Iterator[tuple[int, Label, float]]:
    """Yields each row with its answer and confidence. `tasks` has the task of each row to be scored."""
    with progress_bar(len(tasks), shown=len(tasks) > QUIET_UP_TO) as bar:
        for task in dict.fromkeys(tasks.values()):
            rows = [row for row in tasks if tasks[row] == task]
            for start in range(0, len(rows), IMAGES_PER_CALL):
                some = rows[start : start + IMAGES_PER_CALL]
                answers = learner.view.answers([data.input(row, learner.input_shape) for row in some], task)
                for row, (answer, confidence) in zip(some, answers, strict=True):
                    yield row, answer, confidence
                bar.update(len(some))


def _class_scores(place: int, classes: list[Label], counts: list[int], taught: bool) -> dict[str, Any]:
    """`counts` is the class's row of the confusion matrix."""
    wrong = [at for at, count in enumerate(counts) if count and at != place]
    return {
        "label": classes[place],
        "taught": taught,
        "images": sum(counts),
        "correct": counts[place],
        "accuracy": counts[place] / sum(counts) if any(counts) else None,
        "taken_for": classes[max(wrong, key=counts.__getitem__)] if wrong else None,
    }


def _warnings(scores: Scores, left_out: int) -> Iterator[str]:
    taught = [each for each in scores["per_class"] if each["taught"]]
    if untaught := [each["label"] for each in scores["per_class"] if not each["taught"]]:
        accuracy = scores["correct"] / sum(each["images"] for each in taught)
        spellings = {str(each["label"]).strip().casefold(): each["label"] for each in taught}
        alike = [spellings[key] for name in untaught if (key := str(name).strip().casefold()) in spellings]
        yield (
            f"never taught, so counted as mistakes: {_some(untaught)}; on the rest it has {accuracy:.1%}"
            + (f"; the learner's spelling is {_some(alike)}" if alike else "")
        )
    if absent := [each["label"] for each in taught if not each["images"]]:
        yield f"not scored, since the data has no image of them: {_some(absent)}"
    if few := [each["label"] for each in taught if 0 < each["images"] < FEWEST_TO_JUDGE]:
        yield f"hard to judge from fewer than {FEWEST_TO_JUDGE} images: {_some(few)}"
    if left_out:
        yield f"{left_out:,} images of other tasks' classes were left out"
    if scores["part"] == "train":
        yield "these are training images; if the learner was taught them, it will do worse on new ones"
    elif scores["part"] == "all" and scores["accuracy"] >= SUSPICIOUSLY_GOOD:
        yield "if the learner was taught these very photos, it may do much worse on new ones"


def _some(names: Sequence[object], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + (f" and {len(names) - most:,} more" if names[most:] else "")
