"""`evaluation.html`: one file that needs no network and no script."""

import base64
import io
from collections.abc import Callable
from itertools import chain, islice, zip_longest
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from edgecl.data.labels import Label
from edgecl.evaluation.labelled import Labelled
from edgecl.evaluation.scores import GOOD_ENOUGH, Scores
from edgecl.evaluation.templates import render

MOST_SHOWN = 200  # mistakes; with the side, it keeps their pictures under 3 MB
PICTURE_SIDE = 112
LARGEST_CONFUSION_TABLE = 50  # classes

Mistake = dict[str, Any]  # an entry of `scores["mistakes"]`


def make_scores_page(scores: Scores, data: Labelled, shape: tuple[int, ...], title: str) -> str:
    """`shape` is that of the learner's input."""

    def name_and_image(mistake: Mistake) -> tuple[str, NDArray[Any]]:
        row = mistake["row"]
        name = f"row {row}" if data.paths is None else data.paths[row].name
        return name, data.input(row, _shown_shape(shape) if len(shape) == 3 else shape)

    return render(
        "scores.html",
        title=title,
        scores=scores,
        shown=shown_mistakes(scores, MOST_SHOWN, name_and_image),
        good_enough=GOOD_ENOUGH,
        show_confusion=len(scores["classes"]) <= LARGEST_CONFUSION_TABLE,
    )


def shown_mistakes(
    scores: Scores, most: int, name_and_image: Callable[[Mistake], tuple[str, NDArray[Any]]]
) -> list[dict[str, Any]]:
    """The scores of the classes that have mistakes, worst first, each with pictures of some of those."""
    scored = sorted(
        (each for each in scores["per_class"] if each["images"]), key=lambda each: each["accuracy"]
    )
    by_class: dict[Label, list[Mistake]] = {each["label"]: [] for each in scored}
    for mistake in scores["mistakes"]:
        by_class[mistake["true"]].append(mistake)
    # The classes take turns, so that one bad class does not fill the page.
    in_turn = filter(None, chain.from_iterable(zip_longest(*by_class.values())))
    shown: dict[Label, list[Mistake]] = {}
    for mistake in islice(in_turn, most):
        name, image = name_and_image(mistake)
        picture = _jpeg(image) if image.ndim == 3 else None  # a vector has none
        shown.setdefault(mistake["true"], []).append(mistake | {"name": name, "picture": picture})
    return [each | {"mistakes": shown[each["label"]]} for each in scored if each["label"] in shown]


def _shown_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The learner's input at the size of a picture, so that a photo is cropped as the learner saw it."""
    return shape[0], *(max(1, side * PICTURE_SIDE // max(shape[1:])) for side in shape[1:])


def _jpeg(image: NDArray[Any]) -> str:
    """An image (H, W, C) as a JPEG in base 64."""
    picture, file = Image.fromarray(image if image.shape[2] == 3 else image[:, :, 0]), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.save(file, "JPEG", quality=80 if max(picture.size) > PICTURE_SIDE // 2 else 95)
    return base64.b64encode(file.getvalue()).decode()
