"""Detects a learner that has diverged or collapsed, from its stored examples and any other images."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from edgecl.data.labels import Label
from edgecl.errors import InputError
from edgecl.learner.view import View

MOST_IMAGES, IMAGES_AT_ONCE = 200, 16
COLLAPSED_SHARE = 0.95


def collapse(pairs: Counter[tuple[Label, Label]]) -> list[str]:
    """A warning if nearly all answers are one class. `pairs` counts images by their class and answer."""
    sizes, answers = Counter[Label](), dict[Label, float]()
    for (true, _), count in pairs.items():
        sizes[true] += count
    for (true, answer), count in pairs.items():
        answers[answer] = answers.get(answer, 0) + count / sizes[true] / len(sizes)
    return [
        f"the learner has collapsed: it answers {answer!r} for {share:.0%} of the images of "
        f"{len(sizes)} classes; give it more images, or rehearse"
        for answer, share in answers.items()
        if len(sizes) > 1 and share >= COLLAPSED_SHARE
    ]


def warnings_about(view: View, images: Any = (), labels: Sequence[Label] = ()) -> list[str]:
    """Lists warnings from the answers for stored examples and these images; with tasks, for the last."""
    starts, memory = view.task_starts, view.memory
    task = len(starts) - 1 if view.recipe.scenario == "task" and starts else None
    first = 0 if task is None else starts[task]
    stored = (memory.example(slot) for slot in _spread(len(memory) * memory.has_images))
    seen = chain(
        ((image, view.classes[output]) for image, output in stored if output >= first),
        ((images[row], labels[row]) for row in _spread(len(labels))),
    )
    pairs = Counter[tuple[Label, Label]]()
    try:
        view.check_finite()
        while some := list(islice(seen, IMAGES_AT_ONCE)):
            answers = (answer for answer, _ in view.answers([image for image, _ in some], task))
            pairs.update(zip((label for _, label in some), answers, strict=True))
    except InputError as diverged:
        return [str(diverged)]
    return collapse(pairs)


def _spread(count: int) -> list[int]:
    return [*np.linspace(0, count - 1, min(count, MOST_IMAGES)).round().astype(int).tolist()]
