"""`edgecl predict`: labels photos with a saved learner."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from tqdm import tqdm

from edgecl.cli.text import Result, table
from edgecl.data.folders import photos_in
from edgecl.data.images import read_photo
from edgecl.errors import InputError
from edgecl.learner.learner import load

PHOTOS_PER_CALL = 64


def main(options: Namespace) -> Result:
    paths: list[Path] = []
    for path in options.paths:
        if not (found := photos_in(path) if path.is_dir() else [path]):
            raise InputError(f"{path}: there are no photos in this folder")
        paths += found
    learner, answers = load(options.state, options.engine), list[dict[str, Any]]()
    learner.view.chosen_task(options.task)
    with tqdm(total=len(paths), unit=" photos", delay=2, leave=False) as bar:
        for start in range(0, len(paths), PHOTOS_PER_CALL):
            some = paths[start : start + PHOTOS_PER_CALL]
            photos = [read_photo(path, learner.input_shape) for path in some]
            for path, (label, confidence) in zip(
                some, learner.view.answers(photos, options.task), strict=True
            ):
                sure = confidence >= options.min_confidence
                answers.append(
                    {"path": str(path), "label": label if sure else None, "confidence": confidence}
                )
            bar.update(len(some))
    rows = [
        (path, "(unknown)" if label is None else str(label), f"{confidence:.0%}")
        for path, label, confidence in (answer.values() for answer in answers)
    ]
    return Result(answers, table(rows, "<<>"))
