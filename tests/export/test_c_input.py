"""The C library's JPEG coder beside Pillow, and what it does with input that is wrong."""

import ctypes
import io
import subprocess
from pathlib import Path

import numpy as np
import pytest
from in_c import BUFFER_IN_FLASH, needs, project_of, sanitised
from PIL import Image

import edgecl
from edgecl.buffer.codecs import END_OF_IMAGE, Jpeg
from edgecl.engines.c.literals import array
from edgecl.engines.c.tables import jpeg_tables
from edgecl.engines.c.toolchain import LIBRARY, host_toolchain
from edgecl.firmware_sim.build import link

pytestmark = [needs("cc"), pytest.mark.slow]


class Shape(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in ("channels", "height", "width"))


def photos(fashion, shape):
    """Three garments make one picture's colours. The last is noise."""
    planes = fashion.train.images[:18, ..., 0].reshape(6, 3, 28, 28).transpose(0, 2, 3, 1)
    pictures = [
        np.array(Image.fromarray(picture).resize(shape[:0:-1]))[..., : shape[0]] for picture in planes
    ]
    pictures.append(np.random.default_rng(0).integers(0, 256, pictures[0].shape, np.uint8))
    return np.ascontiguousarray(pictures)


@pytest.mark.parametrize(("quality", "flat"), [(10, False), (35, True), (100, False)])
@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 17, 23), (3, 9, 3)])
def test_each_coder_reads_the_other_and_they_lose_as_much(shape, quality, flat, fashion, tmp_path):
    codec = Jpeg(shape, quality, flat=flat)
    source = array("ecl_jpeg_tables", "tables", jpeg_tables(codec)).removeprefix("static ")
    (tmp_path / "tables.c").write_text(f'#include "tables.h"\n{source}')
    sources = [tmp_path / "tables.c", LIBRARY / "src/jpeg.c", LIBRARY / "src/huffman.c"]
    host_toolchain().run(
        "-O0", "-shared", "-fPIC", "-I", LIBRARY / "src", *sources, "-o", tmp_path / "jpeg.so"
    )
    library = ctypes.CDLL(str(tmp_path / "jpeg.so"))
    tables, scratch, payload = (
        library.tables,
        ctypes.create_string_buffer(512),
        ctypes.create_string_buffer(9999),
    )

    for image in photos(fashion, shape):
        (theirs,), decoded, recoded = codec.encode(image[None]), np.empty_like(image), image.copy()
        assert (
            library.ecl_jpeg_decode(tables, Shape(*shape), theirs, len(theirs), decoded.ctypes, scratch) & 255
        )
        assert np.abs(decoded.astype(int) - codec.decode(theirs)).max() <= 4

        length = library.ecl_jpeg_recode(
            tables, Shape(*shape), recoded.ctypes, payload, len(payload), scratch
        )
        with Image.open(io.BytesIO(codec.header + payload.raw[:length] + END_OF_IMAGE)) as opened:
            assert np.abs(recoded.astype(int) - np.array(opened).reshape(image.shape)).max() <= 4
        assert abs(length - len(theirs)) <= 4 + 0.03 * length
        ours, pillows = (np.abs(each.astype(int) - image).mean() for each in (recoded, codec.decode(theirs)))
        assert ours <= 1.05 * pillows + 0.3


def passes(program, store, device, folder, **recipe):
    settings = {"model": "mlp", "width": 3, "batch": 4, "store": store} | recipe
    learner = edgecl.Learner((3, 8, 8), 5, recipe=settings, limits=edgecl.Limits(buffer="2.5KB"))
    built = link(project_of(learner, device), sanitised(), folder, Path(__file__).parents[1] / "c" / program)
    done = subprocess.run([built], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_jpeg_decoder_takes_any_bytes(tmp_path):
    passes("fuzz_jpeg.c", "jpeg", None, tmp_path)


@pytest.mark.parametrize("device", [None, BUFFER_IN_FLASH], ids=["in RAM", "in flash"])
@pytest.mark.parametrize(("store", "select"), [("jpeg", "ess"), ("raw", "reservoir"), ("jpeg", "balanced")])
def test_wrong_arguments_failing_flash_and_damaged_checkpoints_harm_nothing(store, select, device, tmp_path):
    passes("bad_input.c", store, device, tmp_path, select=select)
