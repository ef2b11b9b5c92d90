"""`evaluation.html`: one file that needs no network and no script."""

import base64
import io
from itertools import chain, islice, zip_longest
from typing import Any

from PIL import Image

from edgecl.data.labels import Label
from edgecl.evaluation.labelled import Labelled
from edgecl.evaluation.scores import GOOD_ENOUGH, Scores
from edgecl.evaluation.templates import render

MOST_SHOWN = 200  # mistakes; with the side, it keeps their pictures under 3 MB
PICTURE_SIDE = 112
LARGEST_CONFUSION_TABLE = 50  # classes


def make_scores_page(scores: Scores, data: Labelled, shape: tuple[int, ...], title: str) -> str:
    """`shape` is that of the learner's input."""
    scored = {each["label"]: each for each in scores["per_class"] if each["images"]}
    by_class: dict[Label, list[dict[str, Any]]] = {
        label: [] for label in sorted(scored, key=lambda label: scored[label]["accuracy"])
    }
    for mistake in scores["mistakes"]:
        by_class[mistake["true"]].append(mistake)
    # The classes take turns, so that one bad class does not fill the page.
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_class.values())))
    shown: dict[Label, list[dict[str, Any]]] = {}
    for mistake in islice(in_turn, MOST_SHOWN):
        row = mistake["row"]
        name = f"row {row}" if data.paths is None else data.paths[row].name
        picture = _picture(data, row, shape) if len(shape) == 3 else None
        shown.setdefault(mistake["true"], []).append(mistake | {"name": name, "picture": picture})
    return render(
        "scores.html",
        title=title,
        scores=scores,
        scored=scored,
        worst_first=list(by_class),
        shown=shown,
        good_enough=GOOD_ENOUGH,
        show_confusion=len(scores["classes"]) <= LARGEST_CONFUSION_TABLE,
    )


def _picture(data: Labelled, row: int, shape: tuple[int, ...]) -> str:
    """A JPEG in base 64, of the part of the photo that the learner saw."""
    height, width = (max(1, side * PICTURE_SIDE // max(shape[1:])) for side in shape[1:])
    image = data.input(row, (shape[0], height, width))
    picture, file = Image.fromarray(image if image.shape[2] == 3 else image[:, :, 0]), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
