"""`edgecl predict`: labels photos with a saved learner."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from edgecl.cli.text import Result, table
from edgecl.data.decoding import PhotoReader
from edgecl.data.tree import photos_at
from edgecl.data.vectors import read_vectors
from edgecl.data.zips import File
from edgecl.learner.learner import load

PHOTOS_PER_CALL = 64
AMPLE_PHOTOS = 10  # a class, to tell how far known photos lie apart


def main(options: Namespace) -> Result:
    paths = photos_at(options.paths)
    learner, answers = load(options.state, options.engine), list[dict[str, Any]]()
    learner.view.chosen_task(options.task)
    reader = PhotoReader(learner.input_shape, learner.view.levels, options.skip_bad)
    with tqdm(total=len(paths), unit=" photos", delay=2, leave=False) as bar:
        for names, inputs in _inputs(paths, reader):
            judged = learner.view.judged_answers(inputs, options.task, options.reject_unknown)
            for name, (label, confidence, is_known) in zip(names, judged, strict=True):
                sure = is_known and confidence >= options.min_confidence
                answers.append({"path": name, "label": label if sure else None, "confidence": confidence})
            bar.update(len(names))
    warnings = reader.warnings()
    rows = [
        (
            path,
            "(unknown)" if label is None else str(label),
            f"{confidence:.0%}" if label is not None or confidence < options.min_confidence else "",
        )
        for path, label, confidence in (answer.values() for answer in answers)
    ]
    few = options.reject_unknown and learner.usage().buffer_examples < AMPLE_PHOTOS * len(learner.classes)
    warning = f"with under {AMPLE_PHOTOS} photos a class, --reject-unknown also refuses many known photos"
    return Result(answers, table(rows, "<<>"), warnings=warnings + [warning] * few)


def _inputs(paths: list[File], reader: PhotoReader) -> Iterator[tuple[list[str], Any]]:
    """Yields a few photos at a time with their paths, or each file's vectors with their rows."""
    if len(reader.shape) < 3:
        for path in paths:
            vectors = read_vectors(Path(str(path)), reader.shape[0])
            yield [f"{path}[{row}]" for row in range(len(vectors))], vectors
        return
    for start in range(0, len(paths), PHOTOS_PER_CALL):
        read = ((str(path), reader.read(path)) for path in paths[start : start + PHOTOS_PER_CALL])
        if good := [(name, image) for name, image in read if image is not None]:
            yield [name for name, _ in good], [image for _, image in good]
