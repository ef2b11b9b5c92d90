"""edgecl_camera.h against `fit_photo`, for every format and for frames of any size."""

from dataclasses import replace

import numpy as np
import pytest
from in_c import needs, needs_qemu, needs_riscv, sanitised
from PIL import Image

from bench.frames import Format, Request, decoded, encoded, fitted_in_c
from edgecl.budget.cores import CORES
from edgecl.data.images import fit_photo
from edgecl.data.preprocessing import make_test_image, make_test_photo
from edgecl.firmware_sim.build import toolchain_for

pytestmark = [needs("cc"), pytest.mark.slow]

BAD_ARGUMENT, UNWRITTEN, LONGEST = 1, 0x5B, 16384
PIXEL_BYTES = {Format.GREY: 1, Format.RGB888: 3, Format.BGR888: 3}


def noise(random, form, width, height):
    return random.integers(0, 256, (height, width, PIXEL_BYTES.get(form, 2)), np.uint8)


def cases(count):
    """Noise, where a misplaced filter shows most, from one pixel up. About half are enlarged."""
    random = np.random.default_rng(0)
    for form in [*Format] * count:
        width, height, image_width, image_height = map(int, 2 ** random.uniform(0, [8, 8, 6, 6]))
        frame = noise(random, form, max(width, 1 + (form >= Format.YUYV)), height)
        yield (
            frame,
            form,
            (int(random.choice([1, 3])), image_height, image_width),
            int(random.choice([0, 1, 7])),
        )


def levels_apart(chosen):
    fitted = fitted_in_c(sanitised(), [Request.of(*case) for case in chosen])
    assert {each.status for each in fitted} == {0}
    return [
        each.image.astype(int) - fit_photo(decoded(frame, form), shape)
        for each, (frame, form, shape, *_) in zip(fitted, chosen, strict=True)
    ]


def test_any_frame_is_within_the_stated_levels_of_python_and_not_biased():
    chosen = [*cases(60)]
    differences = levels_apart(chosen)
    for apart, (frame, form, shape, _) in zip(differences, chosen, strict=True):
        is_converted = PIXEL_BYTES.get(form) not in (1, shape[0])
        assert np.abs(apart).max() <= 1 + is_converted, (frame.shape, form, shape)
    assert abs(np.concatenate([apart.ravel() for apart in differences]).mean()) < 0.05


def test_the_longest_sides_overflow_nothing():
    random, grey = np.random.default_rng(0), Format.GREY
    chosen = [
        (noise(random, grey, LONGEST, 2), grey, (1, 1, LONGEST)),
        (noise(random, grey, LONGEST, 3), grey, (1, LONGEST, 1)),
        (noise(random, grey, 1, 1), grey, (1, 2, LONGEST)),
        (noise(random, grey, 3, LONGEST), grey, (1, 7, 5)),
        (np.full((3000, 3000, 1), 255, np.uint8), grey, (3, 1, 1)),
        (
            noise(random, grey, 3000, 3000) // np.arange(1, 3001).clip(max=9)[:, None].astype(np.uint8),
            grey,
            (1, 2, 2),
        ),
    ]
    assert max(np.abs(apart).max() for apart in levels_apart(chosen)) <= 1


def test_the_bytes_of_each_format_mean_what_the_cameras_say():
    """Two red pixels, written out by hand, so that the encoder here is checked too."""
    red = {
        "RGB888": "ff0000ff0000",
        "BGR888": "0000ff0000ff",
        "RGB565_HIGH_FIRST": "f800f800",
        "RGB565_LOW_FIRST": "00f800f8",
        "YUYV": "4c554cff",
        "YVYU": "4cff4c55",
        "UYVY": "554cff4c",
        "YUYV_LIMITED": "515a51f0",
        "YVYU_LIMITED": "51f0515a",
        "UYVY_LIMITED": "5a51f051",
    }
    requests = [
        Request(bytes.fromhex(text), 2, 1, 0, Format[name], (3, 1, 1), 0, 1) for name, text in red.items()
    ]
    for request, fitted in zip(requests, fitted_in_c(sanitised(), requests), strict=True):
        assert encoded(Image.new("RGB", (2, 1), "red"), request.form).tobytes() == request.pixels
        assert np.abs(fitted.image.ravel() - np.array([255, 0, 0])).max() <= 1


def test_the_exports_test_photo_comes_to_its_test_image_and_a_frame_of_that_size_is_copied():
    shape, form = (3, 24, 32), Format.RGB888
    image = make_test_image(shape)
    requests = [Request.of(frame, form, shape) for frame in (encoded(make_test_photo(shape), form), image)]
    fitted, copied = fitted_in_c(sanitised(), requests)
    assert np.abs(fitted.image.astype(int) - image).max() <= 1
    assert np.array_equal(copied.image, image)


def test_rows_are_those_of_the_whole_image_and_the_rest_is_left():
    whole = Request.of(noise(np.random.default_rng(0), Format.YUYV, 50, 40), Format.YUYV, (3, 9, 9))
    image, part = (
        each.image for each in fitted_in_c(sanitised(), [whole, replace(whole, first_row=3, rows=4)])
    )
    assert np.array_equal(part[3:7], image[3:7])
    assert (np.delete(part, range(3, 7), axis=0) == UNWRITTEN).all()


def test_a_bad_argument_writes_nothing():
    good = Request.of(np.zeros((4, 4, 2), np.uint8), Format.YUYV, (3, 2, 2))
    changes = [
        *({side: pixels} for side in ("width", "height") for pixels in (0, LONGEST + 1, 2**32 - 1)),
        *({"form": form} for form in (0, len(Format) + 1, 2**32 - 1)),
        *({"shape": shape} for shape in ((2, 2, 2), (4, 2, 2), (1, 2, LONGEST + 1), (1, LONGEST + 1, 2))),
        *({"width": 1}, {"stride": 7}, {"first_row": 1}, {"first_row": 3, "rows": 0}),
        {"first_row": 1, "rows": 2**32 - 1},
    ]
    accepted, *refused = fitted_in_c(sanitised(), [good, *(replace(good, **change) for change in changes)])
    assert accepted.status == 0
    for change, fitted in zip(changes, refused, strict=True):
        assert (fitted.status, set(fitted.image.ravel())) == (BAD_ARGUMENT, {UNWRITTEN}), change


@pytest.mark.parametrize(
    "core", [pytest.param("m4f", marks=needs_qemu), pytest.param("rv32", marks=needs_riscv)]
)
def test_a_board_gives_the_same_pixels_on_a_small_stack(core):
    requests = [Request.of(*case) for case in cases(3)]
    on_board = fitted_in_c(toolchain_for(CORES[core]), requests)
    for there, here in zip(on_board, fitted_in_c(sanitised(), requests), strict=True):
        assert np.array_equal(there.image, here.image)
    assert 0 < on_board[-1].stack_bytes <= 512
