"""What the commands say of their data, and what a learner keeps of how it was read."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from in_c import needs
from photos import photo, photo_folder
from PIL import Image

import edgecl
from edgecl.support.state import read_state

SMALL = ("--model", "mlp", "--width", 8, "--input", "3x12x12", "--store", "raw")
KINDS = {"network": SMALL, "backbone": ("--backbone", "mobilenetv3-small", "--input", "3x32x32")}
THERMAL = (29_000, 30_020)


def frame(name, number, levels=None):
    """A grey photo with some black and some white: in 8 bits, or from one 16-bit level to another."""
    greys = np.array(photo(name, number).convert("L"))
    greys[:2], greys[-2:] = 0, 255
    if levels:
        greys = (levels[0] + np.ceil(greys * ((levels[1] - levels[0]) / 255))).astype(np.uint16)
    return Image.fromarray(greys)


def frames(folder, levels, names=("heron", "stork")):
    for name in names:
        (folder / name).mkdir(parents=True)
        for number in range(3):
            frame(name, number, levels).save(folder / name / f"{number}.png")
    return folder


@pytest.mark.slow
def test_every_command_says_once_what_it_found(cli, tmp_path):
    folder, state, out = (
        photo_folder(tmp_path / "photos", count=4),
        tmp_path / "a.ecl",
        tmp_path / "out",
    )
    (folder / "stork/0.png").unlink()
    (tmp_path / "s.toml").write_text(
        'data = "photos"\nmodel = "mlp"\nseeds = 1\n[grid]\ninput = ["3x8x8", "3x9x9"]'
    )
    for command in (
        ("learn", state, folder, *SMALL),
        ("learn", state, folder),
        ("evaluate", state, folder),
        ("run", folder, *SMALL, "--out", out),
        ("plan", folder, *SMALL, "--time", 1, "--out", out),
        ("sweep", tmp_path / "s.toml", "--workers", 1, "--out", out),
        ("forgetting", folder, "--input", "3x8x8", "--first-steps", 1, "--second-steps", 1, "--out", out),
    ):
        json.loads(cli(*command, "--json"))
        assert (
            cli.err.count("edgecl: found 11 photos of 3 classes: crane (4), heron (4), stork (3)\n") == 1
        ), command


def test_arrays_are_counted_too(cli, tmp_path):
    images = np.zeros((3, 8, 8), np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=[7, 2, 7], x_test=images[:1], y_test=[2])
    cli("learn", tmp_path / "a.ecl", tmp_path / "a.npz", *SMALL[:4])
    assert cli.err.startswith("edgecl: found 3 images of 2 classes: 2 (1), 7 (2); and 1 to test on\n")


def test_all_bad_photos_are_named_and_may_be_skipped(cli, tmp_path):
    clean, state = photo_folder(tmp_path / "clean", count=2), tmp_path / "a.ecl"
    cli("learn", tmp_path / "clean.ecl", clean, *SMALL)
    messy = shutil.copytree(clean, tmp_path / "messy")
    bad = {
        "crane/empty.jpg": b"",
        "heron/cut.png": (clean / "heron/0.png").read_bytes()[:90],
        "x/0.png": b"?",
    }
    (messy / "x").mkdir()
    for name, content in bad.items():
        (messy / name).write_bytes(content)
    for command in (("learn", state, messy, *SMALL), ("evaluate", state, messy), ("predict", state, messy)):
        error = cli(*command, status=2)
        assert all(f"{name}: " in error for name in bad)
        assert "--skip-bad leaves out these 3 photos" in error
        cli(*command, "--skip-bad")
        assert all(f"left out {messy / name}: " in cli.err for name in bad)
    assert len(cli.out.splitlines()) == 6
    assert state.read_bytes() == (tmp_path / "clean.ecl").read_bytes()
    assert "not an image" in cli("predict", state, messy / "x", "--skip-bad", status=2)


def test_a_lists_missing_photos_are_bad_photos(cli, tmp_path):
    photo_folder(tmp_path, ["heron"], 1)
    (tmp_path / "a.csv").write_text("a.png,heron\nheron/0.png,heron\nb.png,stork\n")
    command = ("learn", tmp_path / "a.ecl", tmp_path / "a.csv", *SMALL)
    assert all(f"line {line} names no file" in cli(*command, status=2) for line in (1, 3))
    assert json.loads(cli(*command, "--skip-bad", "--json"))["classes"] == ["heron"]


def test_a_later_spelling_joins_its_class_and_pythons_stay_exact(cli, tmp_path):
    first, state = photo_folder(tmp_path / "first", ["heron"], 2), tmp_path / "a.ecl"
    later = shutil.copytree(first / "heron", tmp_path / "later/Heron ").parent
    cli("learn", state, first, *SMALL)
    cli("learn", state, later)
    assert "'Heron ' is taken as the class 'heron'" in cli.err
    cli("learn", state, shutil.make_archive(tmp_path / "more", "zip", later), "--label", "HERON")
    assert json.loads(cli("evaluate", state, later, "--json"))["accuracy"] == 1
    learner = edgecl.load(state)
    assert (learner.classes, learner.view.class_sizes) == (["heron"], [6])
    learner.learn([photo("stork", 0)], ["Heron"])
    learner.save(state)
    cli("learn", state, first)
    assert edgecl.load(state).view.class_sizes == [8, 1]
    assert "'heron' or its 'Heron'" in cli("learn", state, first, "--label", "HERON", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_learner_keeps_its_levels_and_answers_as_for_8_bits(kind, cli, tmp_path):
    results = []
    for name, levels in (("plain", None), ("thermal", THERMAL)):
        state, first = tmp_path / f"{name}.ecl", frames(tmp_path / name / "first", levels)
        later = frames(tmp_path / name / "later", levels, ["crane"])
        for path in later.glob("*/*"):  # without black and white, it would get other levels of its own
            Image.open(path).crop((0, 2, 48, 34)).save(path)
        cli("learn", state, first, *KINDS[kind])
        cli("learn", state, later)
        cli("classes", state, "--remove", "stork")
        answers = [each["confidence"] for each in json.loads(cli("predict", state, later, "--json"))]
        scores = json.loads(cli("evaluate", state, first, "--json"))
        chances = edgecl.load(state).predict_proba([frame("egret", 0, levels)]).tolist()
        results.append((answers, [each["confidence"] for each in scores["mistakes"]], chances))
    assert results[0] == results[1]
    assert "levels" not in read_state(tmp_path / "plain.ecl")[1]["learner"]
    assert json.loads(cli("inspect", state, "--json"))["preprocessing"]["levels"] == [*THERMAL]
    assert "cannot be changed" in cli("learn", state, later, "--levels", "0,4095", status=2)

    cli("export", state, "--out", model := tmp_path / "a.onnx")
    about = {entry.key: json.loads(entry.value) for entry in onnx.load(model).metadata_props}
    assert about["preprocessing"]["levels"] == [*THERMAL]
    paths = sorted(map(str, (tmp_path / "thermal").glob("*/*/0.png")))
    example = Path(__file__).parents[2] / "examples/onnx_only.py"
    printed = subprocess.check_output([sys.executable, example, model, *paths], text=True)
    assert printed.split()[1::2] == [
        each["label"] for each in json.loads(cli("predict", state, *paths, "--json"))
    ]


@pytest.mark.slow
@needs("cc")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", [("run",), ("simulate", "--base-classes", 1)], ids=str)
def test_a_run_and_its_firmware_state_the_levels(command, kind, cli, tmp_path):
    cli(
        *command,
        frames(tmp_path / "frames", THERMAL),
        *KINDS[kind],
        "--levels",
        "28000,31000",
        "--out",
        tmp_path,
    )
    cli("export", tmp_path / "learner.ecl", "--to", "c", "--out", tmp_path / "c")
    header = (tmp_path / "c/include/edgecl_model.h").read_text()
    assert "#define EDGECL_LEVEL_BLACK 28000L\n#define EDGECL_LEVEL_WHITE 31000L\n" in header
    assert edgecl.load(tmp_path / "c/learner.ecl").view.levels == (28000, 31000)


def test_a_learner_without_levels_keeps_the_high_byte_and_warns(cli, tmp_path):
    cli("learn", state := tmp_path / "a.ecl", frames(tmp_path / "plain", None), *SMALL)
    cli("learn", state, frames(tmp_path / "deep", (0, 4095)))
    assert "only 16 of 256 greys" in cli.err
    learner, deep = edgecl.load(state), frame("heron", 0, (0, 4095))
    high = Image.fromarray((np.asarray(deep) >> 8).astype(np.uint8))
    assert learner.view.levels is None
    np.testing.assert_array_equal(learner.predict_proba([deep]), learner.predict_proba([high]))


def test_in_python_the_levels_are_given_or_come_from_the_first_call():
    images = [frame("heron", 0, THERMAL)]
    learner, given = (edgecl.Learner((1, 8, 8), model="mlp", levels=levels) for levels in (None, (0, 32767)))
    with pytest.raises(edgecl.InputError, match="labels"):
        learner.learn([frame("heron", 0, (0, 4095))], [])
    learner.learn(images, ["heron"])
    with pytest.warns(UserWarning, match="only 8 of 256 greys"):
        given.learn(images, ["heron"])
    with pytest.warns(UserWarning, match="100% of them are clipped"):
        learner.learn([frame("stork", 0, (0, 4095))], ["stork"])
    assert (learner.view.levels, given.view.levels) == (THERMAL, (0, 32767))
    with pytest.raises(edgecl.InputError, match="level of white"):
        edgecl.Learner(levels=(9, 9))
