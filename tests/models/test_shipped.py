"""The shipped MobileNetV3-Small: its file, its cuts and their ranking."""

import hashlib
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench import cuts
from edgecl.budget.head import CODE_BYTES, plan_head
from edgecl.budget.int8_placement import KERNEL_CODE_BYTES, scratch_bytes
from edgecl.errors import DoesNotFit, InputError
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.quantise import assemble
from edgecl.models.backbones.shipped import CUTS, FILE, RANKED, Choice, shipped, unpack
from edgecl.models.backbones.timm import read_timm
from edgecl.models.backbones.weights import make
from tests.int8_networks import group_errors

KIB = 1024


def cosine(one, other):
    return (one * other).sum(axis=1) / np.linalg.norm(one, axis=1) / np.linalg.norm(other, axis=1)


def test_the_file_is_small_and_has_its_licence():
    assert FILE.stat().st_size <= 2_000_000
    assert "Apache License" in FILE.with_name("LICENSE").read_text()


def test_the_features_have_not_changed():
    """Boards keep features through an update of their firmware, so other ones need another name."""
    image = (np.arange(96 * 96 * 3) ** 2 // 1009).astype(np.uint8).reshape(1, 96, 96, 3)
    assert shipped().input_shape == (3, 96, 96)
    assert (
        hashlib.sha256(shipped().embed(image).astype("<f4").tobytes()).hexdigest()[:16] == "6073fb26fa88bdf0"
    )


@pytest.mark.parametrize("shape", [(3, 16, 16), (3, 70, 45)])
def test_a_cut_is_part_of_the_whole_network_made_for_that_size(shape):
    contents, cut, images = unpack(FILE), CUTS["3.1+"], probe_images(shape, 2)
    taps = [contents.blocks[name] for name in cut.blocks]
    whole = assemble("whole", shape, contents.image, contents.layers, [*taps, taps[-1] + 2])
    means, extra = np.split(whole.embed(images), [sum(whole.feature_groups[:-1])], axis=1)
    kept = sorted(contents.extra["3.1"][: cut.extra_channels])
    assert np.array_equal(shipped("3.1+", shape).embed(images), np.hstack([means, extra[:, kept]]))


def test_a_grey_image_has_the_features_of_three_equal_colours():
    grey = probe_images((1, 96, 96), 4)
    alone, colour = shipped("4.0+", (1, 96, 96)).embed(grey), shipped().embed(grey.repeat(3, axis=3))
    assert cosine(alone, colour).min() > 0.99 > cosine(alone, np.roll(colour, 1, axis=0)).max()


@pytest.mark.parametrize(
    ("cut", "shape"),
    [("9.9", (3, 96, 96)), ("4.0+", (2, 96, 96)), ("4.0+", (3, 15, 96)), ("4.0+", (3, 96, 1025))],
)
def test_an_unknown_cut_or_size_is_refused(cut, shape):
    with pytest.raises(InputError, match="mobilenetv3-small"):
        shipped(cut, shape)


def test_the_ranking_is_the_measured_one():
    measured = cuts.CUTS.results(Path(cuts.__file__).parent / "results/cuts.jsonl")
    assert all(runs for _, runs in measured)
    assert cuts.ranked(measured) == RANKED
    assert {choice.cut for choice in RANKED} == set(CUTS)


def fits(choice, ram, flash, macs, classes):
    network = choice.network()
    sizes = {"backbone_macs": network.macs, "backbone_scratch_bytes": scratch_bytes(network)}
    limits = {"buffer_bytes": 4 * ram, "buffer_in_flash": True, "ram": ram, "macs": macs}
    try:
        plan_head(network.features, network.feature_groups, classes, **sizes, **limits)
    except DoesNotFit:
        return False
    return network.weight_bytes + KERNEL_CODE_BYTES + CODE_BYTES <= flash


@pytest.mark.parametrize(
    ("limits", "best"),
    [
        ((512 * KIB, 1536 * KIB, 60e6, 43), Choice("4.0++", 224)),
        ((128 * KIB, 512 * KIB, 20e6, 43), Choice("4.0+", 128)),
        ((64 * KIB, 128 * KIB, 5e6, 10), Choice("2.0+", 96)),
        ((32 * KIB, 64 * KIB, 1.5e6, 4), Choice("1.1+", 48)),
    ],
)
def test_boards_large_and_small_have_a_choice(limits, best):
    assert next(choice for choice in RANKED if fits(choice, *limits)) == best


@pytest.mark.slow
def test_the_script_makes_a_file_that_keeps_a_networks_features(tmp_path):
    from tests.timm_folders import timm_folder

    images = probe_images((3, 64, 64), 12)
    timm_folder(tmp_path / "network", "mobilenetv3_small_100", images)
    with zipfile.ZipFile(tmp_path / "photos.zip", "w") as archive:
        for number, image in enumerate(images[:8]):
            with archive.open(f"train/all/{number}.jpg", "w") as file:
                Image.fromarray(image).save(file, "JPEG")
    make.main([str(tmp_path / "network"), str(tmp_path / "photos.zip"), "--out", str(tmp_path / "made.npz")])
    contents, exact = unpack(tmp_path / "made.npz"), read_timm(str(tmp_path / "network"), (3, 64, 64))
    assert (len(contents.layers), contents.blocks) == (len(unpack(FILE).layers), unpack(FILE).blocks)
    exact = replace(exact, taps=(contents.blocks["1.1"], len(contents.layers)))
    made = assemble("made", exact.input_shape, contents.image, contents.layers, exact.taps)
    assert max(group_errors(made, images[8:], exact.embed(images[8:]))) < 0.1


@pytest.mark.slow
@pytest.mark.skipif(
    "EDGECL_MADE_FROM" not in os.environ, reason="set EDGECL_MADE_FROM to make.py's arguments"
)
def test_the_script_makes_the_shipped_file(tmp_path):
    make.main([*os.environ["EDGECL_MADE_FROM"].split(), "--out", str(tmp_path / "made.npz")])
    with np.load(tmp_path / "made.npz") as made, np.load(FILE) as kept:
        assert np.array_equal(made["description"], kept["description"])
        # Another processor's float sums may move a value across a rounding.
        assert np.mean(made["integers"] != kept["integers"]) < 1e-3
        np.testing.assert_allclose(made["reals"], kept["reals"], rtol=1e-3, atol=1e-2)
