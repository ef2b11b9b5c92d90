"""Camera frames: how near the C comes to Python's fitting of a photo, and its cost in accuracy and time."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

import edgecl
from bench.few_photos import DRAWS, SETS, SMALL, drawn_rows, new_learner, photos_of, teach
from bench.frames import Format, Request, decoded, encoded, fitted_in_c
from bench.table import Case, Figures, Measured, Table
from edgecl.budget.cores import CORES
from edgecl.budget.units import COUNTS, show
from edgecl.data.images import fit_photo, show_shape
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.firmware_sim.build import toolchain_for

PHOTO_SHAPE, HEIGHT, MARGIN = (3, 96, 96), 240, 40  # a frame is 320x240
FRAMES_AT_ONCE = 400
COLUMNS = {  # the other orders of the bytes give the same images, which the tests check
    Format.RGB888: "RGB888",
    Format.RGB565_HIGH_FIRST: "RGB565",
    Format.YUYV: "YUV422",
    Format.YUYV_LIMITED: "YUV422, limited",
    Format.GREY: "grey",
}
FROM_SCRATCH = {"ram": "512KiB", "macs": "30M"}


def scene_of(photo: Any) -> Image.Image:
    """What a camera would see: the photo enlarged, and mirrored into the margins that the crop drops."""
    enlarged = np.asarray(Image.fromarray(photo).resize((HEIGHT, HEIGHT), Image.Resampling.BICUBIC))
    return Image.fromarray(np.pad(enlarged, ((0, 0), (MARGIN, MARGIN), (0, 0)), "reflect"))


def taught(folder: Path, name: str, settings: dict[str, Any], draw: int) -> edgecl.Learner:
    """A learner that was taught on a computer, from photos that Python fitted."""
    if "input" not in settings:
        learner = new_learner(folder, name, settings, draw)
        train = photos_of(folder, name, "train", learner.input_shape)
        teach(learner, train, drawn_rows(train[1], settings["photos"], draw))
        return learner
    shape, limits = tuple(settings["input"]), edgecl.Limits(**settings["limits"])
    images, labels = photos_of(folder, name, "train", shape)
    rows = np.random.default_rng(draw).permutation(
        np.concatenate(drawn_rows(labels, settings["photos"], draw))
    )
    learner = edgecl.Learner(shape, int(labels.max()) + 1, model="auto", limits=limits, seed=draw, engine="c")
    teach(learner, (images, labels), [rows])
    return learner


def accuracy_from_frames(folder: Path, settings: dict[str, Any], seed: int) -> Figures:
    """Scores the same learners on Python's image of each scene, and on the C's image of its frames."""
    accuracies, levels = defaultdict(list), dict[str, int]()
    for name in SETS:
        learners = [taught(folder, name, settings, DRAWS * seed + draw) for draw in range(DRAWS)]
        shape, answers = learners[0].input_shape, defaultdict[str, list[Any]](list)
        photos, labels = photos_of(folder, name, "test", PHOTO_SHAPE)
        for start in range(0, len(photos), FRAMES_AT_ONCE):
            scenes = [scene_of(photo) for photo in photos[start : start + FRAMES_AT_ONCE]]
            images = {"Python": np.stack([fit_photo(scene, shape) for scene in scenes])}
            for form in (form for form in COLUMNS if form != Format.GREY or shape[0] == 1):
                frames, column = [encoded(scene, form) for scene in scenes], COLUMNS[form]
                fitted = fitted_in_c(host_toolchain(), [Request.of(frame, form, shape) for frame in frames])
                images[column] = np.stack([each.image for each in fitted])
                twins = np.stack([fit_photo(decoded(frame, form), shape) for frame in frames])
                apart = np.abs(images[column].astype(np.int16) - twins).max()
                levels[column] = max(levels.get(column, 0), int(apart))
            for column, batch in images.items():
                answers[column].append([learner.predict(batch) for learner in learners])
        for column, parts in answers.items():
            accuracies[column].append(float(np.mean(np.concatenate(parts, axis=1) == labels)))
    means = {column: round(fmean(each), 4) for column, each in accuracies.items()}
    return {"input": show_shape(shape), "accuracy": means, "levels": levels}


def lay_out_accuracy(measured: Measured) -> list[list[str]]:
    rows = [["", "input", "Python", *COLUMNS.values(), "most levels apart"]]
    for case, runs in measured:
        cells = ["not run", *[""] * (len(COLUMNS) + 2)]
        for run in runs[:1]:
            found = run["accuracy"]
            shown = (f"{100 * found[name]:.1f}" if name in found else "" for name in rows[0][2:-1])
            cells = [run["input"], *shown, str(max(run["levels"].values()))]
        rows.append([case.row, *cells])
    return rows


def count_instructions(path: Path, settings: dict[str, Any], seed: int) -> Figures:
    photo = Image.fromarray(photos_of(path, "flowers", "test", PHOTO_SHAPE)[0][seed]).resize(
        settings["frame"]
    )
    requests = [Request.of(encoded(photo, form), form, tuple(settings["input"])) for form in COLUMNS]
    fitted = fitted_in_c(toolchain_for(CORES[settings["core"]]), requests)
    return {column: each.instructions for column, each in zip(COLUMNS.values(), fitted, strict=True)}


def lay_out_instructions(measured: Measured) -> list[list[str]]:
    rows = [["", *COLUMNS.values()]]
    for case, runs in measured:
        rows.append([case.row, *(show(runs[0][name], COUNTS) if runs else "not run" for name in rows[0][1:])])
    return rows


CAMERA = Table(
    "accuracy on camera frames that the C crops and resizes, beside Python's fitting",
    [
        Case("A backbone, 10 photos a class", {"limits": SMALL, "photos": 10}),
        Case("From scratch, 100", {"limits": FROM_SCRATCH, "photos": 100, "input": [3, 32, 32]}),
        Case("From scratch in grey, 100", {"limits": FROM_SCRATCH, "photos": 100, "input": [1, 32, 32]}),
    ],
    accuracy_from_frames,
    lay_out_accuracy,
    "photos",
)
CAMERA_SPEED = Table(
    "the instructions that cropping and resizing a frame takes under QEMU",
    [
        Case(
            f"{width}x{height} to {side}x{side}",
            {"frame": [width, height], "input": [3, side, side], "core": "m4f"},
        )
        for width, height, side in ((160, 120, 32), (320, 240, 32), (320, 240, 160), (640, 480, 160))
    ],
    count_instructions,
    lay_out_instructions,
    "photos",
)
