"""How a photo becomes the network's input, and a picture with which a device can prove the same."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecl.data.depth import Levels
from edgecl.data.images import BACKGROUND, fit_photo
from edgecl.recipe.fields import Shape

CELLS = (5, 7)


def preprocessing(shape: Shape, levels: Levels | None = None) -> dict[str, Any]:
    """Describes the steps of `fit_photo`, in their order."""
    return ({"levels": list(levels)} if levels else {}) | {
        "orientation": "upright",
        "background": BACKGROUND,
        "colour": "RGB" if shape[0] == 3 else "grey: 0.299 R + 0.587 G + 0.114 B",
        "crop": "about the centre, to the input's aspect ratio",
        "resize": "bilinear, antialiased",
        "height": shape[1],
        "width": shape[2],
    }


def make_test_photo(shape: Shape) -> Image.Image:
    """A test photo, wider and larger than the input.

    A wrong crop, mirroring or colour order shows in its patches.
    """
    row, column = np.indices(CELLS)
    colours = [
        (53 * row + 97 * column) % 256,
        (113 * row + 29 * column * column) % 256,
        40 * ((row + 3 * column) % 7),
    ]
    cells = Image.fromarray(np.stack(colours, axis=2).astype(np.uint8))
    return cells.resize((3 * shape[2], 2 * shape[1]), Image.Resampling.NEAREST)


def make_test_png(shape: Shape) -> bytes:
    make_test_photo(shape).save(file := io.BytesIO(), "PNG", optimize=True)
    return file.getvalue()


def make_test_ppm(shape: Shape) -> bytes:
    make_test_photo(shape).save(file := io.BytesIO(), "PPM")
    return file.getvalue()


def make_test_image(shape: Shape) -> NDArray[np.uint8]:
    """The test image (H, W, C): the test photo, fitted to the input."""
    return fit_photo(make_test_photo(shape), shape)
