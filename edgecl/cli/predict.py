"""`edgecl predict`"""

from argparse import Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

import edgecl
from edgecl.cli.text import Result, table
from edgecl.data.folders import photos_in
from edgecl.data.images import read_photo
from edgecl.errors import InputError

PHOTOS_PER_CALL = 64


def main(options: Namespace) -> Result:
    paths: list[Path] = []
    for path in options.paths:
        if not (found := photos_in(path) if path.is_dir() else [path]):
            raise InputError(f"{path}: there are no photos in this folder")
        paths += found
    learner, answers = edgecl.load(options.state), []
    task = learner._chosen_task(options.task)
    classes = learner._classes_of(task)
    with tqdm(total=len(paths), unit=" photos", delay=2, leave=False) as bar:
        for start in range(0, len(paths), PHOTOS_PER_CALL):
            some = paths[start : start + PHOTOS_PER_CALL]
            photos = [read_photo(path, learner.input_shape) for path in some]
            logits = np.concatenate(list(learner._logits(photos, task)))
            for path, row in zip(some, logits, strict=True):
                label, confidence = classes[row.argmax()], 1 / np.exp(row - row.max()).sum()
                answers.append({"path": str(path), "label": label, "confidence": float(confidence)})
            bar.update(len(some))
    rows = [(str(answer["path"]), str(answer["label"]), f"{answer['confidence']:.0%}") for answer in answers]
    return Result(answers, table(rows, "<<>"))
