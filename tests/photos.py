"""Folders of made-up photos."""

import numpy as np
from PIL import Image

TINTS = {"heron": (200, 60, 60), "stork": (60, 200, 60), "crane": (60, 60, 200), "egret": (200, 200, 60)}


def photo(name, number, size=(48, 36)):
    noise = np.random.default_rng([number, *TINTS[name]]).integers(-50, 50, (6, 8, 3))
    return Image.fromarray((noise + TINTS[name]).astype(np.uint8)).resize(size, Image.Resampling.NEAREST)


def photo_folder(folder, names=("heron", "stork", "crane"), count=10):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(count):
            photo(name, number).save(folder / name / f"{number}.png")
    return folder
