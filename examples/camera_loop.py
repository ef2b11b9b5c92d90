"""A camera loop that answers, and learns from each correction.

    python examples/camera_loop.py cam.ecl photos/

The photos, in a folder for each class, stand in for the camera and for the person who corrects it.
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

import edgecl

SAVE_EVERY = 100


def frames(folder: Path) -> Iterator[tuple[Image.Image, str]]:
    paths = sorted(path for path in folder.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
    paths = [path for path in paths if not path.name.startswith(".") and not path.parent.name.startswith(".")]
    if not paths:
        raise SystemExit(f"{folder}: no photos in a folder for each class")
    for path in random.Random(0).sample(paths, len(paths)):
        with Image.open(path) as frame:
            yield frame, path.parent.name


def main(state: Path, folder: Path) -> None:
    limits = edgecl.Limits(device="nrf52840", macs="20M")
    learner = edgecl.load(state) if state.exists() else edgecl.Learner(backbone="auto", limits=limits)
    right = unknown = count = 0
    for count, (frame, truth) in enumerate(frames(folder), start=1):
        answer = learner.predict([frame], reject_unknown=True)[0] if learner.classes else None
        right, unknown = right + (answer == truth), unknown + (answer is None)
        learner.learn([frame], [truth])
        learner.flush()
        if count % SAVE_EVERY == 0:
            learner.save(state)
    learner.save(state)
    print(f"{right} of {count} right, {unknown} unknown", *learner.warnings(), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
