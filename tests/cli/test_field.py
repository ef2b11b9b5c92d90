"""Life in the field: changing classes, unknown answers, warnings, and losing nothing."""

import base64
import errno
import io
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from photos import photo, photo_folder
from PIL import Image
from streams import TINY_CONDENSATION, patterns, state_bytes, tasks_of

import edgecl
from edgecl.cli.main import main
from edgecl.data.images import fit_photo
from edgecl.data.preprocessing import make_test_image
from edgecl.support.files import held_for_change
from edgecl.support.state import read_state

SHAPE = (3, 12, 12)
SMALL = ("--model", "mlp", "--input", "3x12x12")
RECIPES = {
    "default": {},
    "momentum, raw": {"momentum": 0.5, "store": "raw", "method": "dpncl"},
    "gss": {"select": "gss"},
    "icarl": {"method": "icarl"},
    "bic": {"method": "bic"},
    "ewc": {"method": "ewc"},
    "packnet": {"method": "packnet", "scenario": "task"},
    "slda": {"method": "slda", "base_epochs": 1},
    "ccmcl": {"method": "ccmcl", "task_steps": 3, **TINY_CONDENSATION},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_a_removed_class_frees_its_output_and_examples_and_changes_no_other_logit(name, tmp_path):
    recipe, tasks = (
        {"model": "compact", "width": 4, "batch": 5} | RECIPES[name],
        tasks_of(SHAPE, 3, per_class=8),
    )
    learner = edgecl.Learner(SHAPE, 5, recipe=recipe, limits=edgecl.Limits(ram="8MiB", buffer="20KB"))
    for number, task in enumerate(tasks[:2]):
        learner.learn_task(*task, base=name == "slda" and not number)
    memory, images = learner.view.memory, tasks[0][0]
    before, stored = next(learner.view.logits(images[:3])), [memory.class_size(output) for output in range(4)]
    first = memory.example(memory.member(3, 0))[0].copy() if stored[3] else None

    learner.remove_class(1)
    learner.save(tmp_path / "cam.ecl")
    learner = edgecl.load(tmp_path / "cam.ecl")
    memory = learner.view.memory
    assert learner.classes == [0, 2, 3]
    np.testing.assert_allclose(next(learner.view.logits(images[:3])), np.delete(before, 1, axis=1), atol=1e-5)
    assert [memory.class_size(output) for output in range(4)] == [*np.delete(stored, 1), 0]
    assert first is None or np.array_equal(memory.example(memory.member(2, 0))[0], first)
    learner.learn_task(*tasks[2])  # six classes in all, in five outputs
    assert learner.classes == [0, 2, 3, 4, 5]


def test_waiting_images_leave_with_their_class_and_a_refusal_changes_nothing(tmp_path):
    learner = edgecl.Learner(SHAPE, model="mlp")
    learner.learn(patterns(5, SHAPE)[0], ["a", "b", "c", "b", "a"])
    learner.remove_class("b")
    assert learner.view.state()["learner"]["waiting_outputs"] == [0, 1, 0]
    np.testing.assert_array_equal(
        learner.view.state()["learner"]["waiting_images"], patterns(5, SHAPE)[0][::2]
    )
    learner.rename_class("c", "d")
    learner.learn(patterns(1, SHAPE)[0], ["d"])
    learner.remove_class("a")
    before = state_bytes(learner, tmp_path)
    for change, cause in [
        (lambda: learner.remove_class("d"), "only class"),
        (lambda: learner.remove_class("a"), "not a class"),
        (lambda: learner.rename_class("d", 7), "all text"),
    ]:
        with pytest.raises(edgecl.InputError, match=cause):
            change()
    assert (learner.classes, state_bytes(learner, tmp_path)) == (["d"], before)


@pytest.fixture
def state(cli, tmp_path):
    cli("learn", tmp_path / "cam.ecl", photo_folder(tmp_path / "photos"), *SMALL, "--rehearse")
    return tmp_path / "cam.ecl"


def test_classes_and_inspect(state, cli):
    before = state.read_bytes()
    assert "already" in cli("classes", state, "--remove", "crane", "--rename", "heron", "stork", status=2)
    assert state.read_bytes() == before
    cli("classes", state, "--remove", "crane", "--rename", "heron", "=1+1\n<b>")
    seen = json.loads(cli("inspect", state, "--json"))
    assert (sorted(seen["classes"]), seen["stored"], seen["warnings"]) == (
        ["=1+1\n<b>", "stork"],
        [10, 10],
        [],
    )
    assert "=1+1\\n<b>" in cli("inspect", state)
    assert edgecl.load(state).predict([photo("heron", 99)]) == ["=1+1\n<b>"]
    assert sorted(path.name for path in state.parent.iterdir()) == ["cam.ecl", "photos"]


def test_below_the_confidence_it_is_unknown(state, cli, tmp_path):
    Image.new("RGB", (20, 20), (110, 110, 110)).save(tmp_path / "fog.png")
    paths = (tmp_path / "fog.png", tmp_path / "photos/heron/0.png")
    fog, heron = (each["confidence"] for each in json.loads(cli("predict", state, *paths, "--json")))
    assert fog < heron
    between = (fog + heron) / 2
    answers = json.loads(cli("predict", state, *paths, "--min-confidence", f"{100 * between}%", "--json"))
    assert [each["label"] for each in answers] == [None, "heron"]
    assert "(unknown)" in cli("predict", state, *paths, "--min-confidence", between)
    assert "from 0 to 1" in cli("predict", state, *paths, "--min-confidence", 60, status=2)
    with Image.open(paths[0]) as one, Image.open(paths[1]) as other:
        assert edgecl.load(state).predict([one, other], min_confidence=between) == [None, "heron"]


@pytest.mark.slow
def test_a_collapsed_or_diverged_learner_is_warned_of(state, cli, tmp_path):
    options = (
        *SMALL,
        "--method",
        "finetune",
        "--set",
        "steps=9",
        "--tasks",
        3,
        "--out",
        tmp_path / "out",
        "--json",
    )
    assert "has collapsed" in json.loads(cli("run", tmp_path / "photos", *options))["warnings"][0]
    assert "has collapsed" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    learner = edgecl.load(state)
    learner.view.engine.trainer.predicting_weights["head.bias"][1] = 1e4
    learner.save(state)
    done = subprocess.run([sys.executable, "-m", "edgecl", "inspect", state], capture_output=True, text=True)
    assert (done.returncode, done.stderr.split(":")[:3]) == (
        0,
        ["edgecl", " warning", " the learner has collapsed"],
    )
    learner.view.engine.trainer.weights["head.bias"][1] = np.nan
    assert "diverged" in learner.warnings()[0]


@pytest.mark.slow
def test_the_preprocessing_and_a_test_photo_are_in_the_state_the_onnx_file_and_the_header(
    state, cli, tmp_path
):
    cli("export", state, "--out", tmp_path / "cam.onnx")
    cli("export", state, "--to", "c", "--out", tmp_path / "fw")
    about = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "cam.onnx").metadata_props}
    photos, header = read_state(state)[1]["photos"], (tmp_path / "fw/include/edgecl_model.h").read_text()
    assert (
        about["preprocessing"].items()
        <= {name: value for name, value in photos.items() if "test" not in name}.items()
    )
    assert all(f'"{about["preprocessing"][step]}"' in header for step in ("colour", "crop", "resize"))
    for file in (
        photos["test_photo"].tobytes(),
        base64.b64decode(about["test_photo"]),
        (tmp_path / "fw/test_photo.ppm").read_bytes(),
    ):
        np.testing.assert_array_equal(
            fit_photo(card := Image.open(io.BytesIO(file)), SHAPE), make_test_image(SHAPE)
        )
    pixels = make_test_image(SHAPE)
    np.testing.assert_allclose(about["test_logits"], photos["test_logits"], rtol=1e-5)
    for wrong in (pixels[..., ::-1], pixels[:, ::-1], pixels[::-1], np.asarray(card.resize((12, 12)))):
        assert np.abs(next(edgecl.load(state).view.logits([wrong]))[0] - photos["test_logits"]).max() > 0.02


def learning(state, folder, before=""):
    program = f"import sys, os; from edgecl.cli.main import main; {before}\nsys.exit(main(sys.argv[1:]))"
    return subprocess.Popen(
        [sys.executable, "-c", program, "learn", state, folder, "--threads", "1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("moment", "classes"), [("os.fsync", 3), ("edgecl.cli.learn.warnings_about", 4)])
def test_killing_learn_leaves_the_old_state_or_the_new_and_blocks_nobody(
    moment, classes, state, cli, tmp_path
):
    more = photo_folder(tmp_path / "more", ["egret"])
    with learning(
        state, more, f"import edgecl.cli.learn; {moment} = lambda *_: os.kill(os.getpid(), 9)"
    ) as process:
        process.communicate()
    assert (process.returncode, len(edgecl.load(state).classes)) == (-signal.SIGKILL, classes)
    cli("learn", state, more)


@pytest.mark.slow
def test_two_learn_commands_keep_each_others_work(state, tmp_path):
    folders = [photo_folder(tmp_path / name, ["egret"]) for name in "ab"]
    (folders[1] / "egret").rename(folders[1] / "ibis")
    marks = [tmp_path / "a.ready", tmp_path / "b.ready"]
    # Both start together, and each dawdles between loading and saving.
    before = (
        "import time, edgecl.cli.learn as l; real = l.stream; l.stream = lambda *a: time.sleep(1) or real(*a)"
    )
    waiting = f"\nwhile not all(map(os.path.exists, {[*map(str, marks)]})): time.sleep(0.01)"
    both = [
        learning(state, folder, f"{before}; open({str(mark)!r}, 'w').close(){waiting}")
        for folder, mark in zip(folders, marks, strict=True)
    ]
    said = "".join(process.communicate()[1] for process in both)
    assert [process.returncode for process in both] == [0, 0]
    assert "Waiting for another command" in said
    assert sorted(edgecl.load(state).classes[3:]) == ["egret", "ibis"]


def test_many_turns_at_one_file_never_overlap(tmp_path):
    def add_one(_):
        with held_for_change(file := tmp_path / "count"):
            file.write_text(str(int(file.read_text()) + 1))

    (tmp_path / "count").write_text("0")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add_one, range(200)))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("count", "200")]


def test_a_full_disk_and_ctrl_c_name_the_file_and_leave_it(state, tmp_path, monkeypatch, capsys):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = state.read_bytes()
    for name, failure, line in (
        ("os.fsync", full, f"edgecl: {state}: No space left on device"),
        (
            "edgecl.Learner.flush",
            lambda _: signal.default_int_handler(signal.SIGINT, None),
            f"edgecl: {state}: interrupted; it is as it was",
        ),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(name, failure)
            assert main(["learn", str(state), str(tmp_path / "photos")])
        assert capsys.readouterr().err.splitlines()[-1] == line
        assert (state.read_bytes(), len([*tmp_path.iterdir()])) == (before, 2)


def test_bad_data_names_the_file_and_the_cause(state, cli, tmp_path):
    arrays = {
        "NaN": {"x_train": np.full((2, 12, 12, 3), np.nan), "y_train": [0, 1]},
        "no training images": {"x_train": np.zeros((0, 12, 12, 3), np.uint8), "y_train": []},
        "there are 2 train images": {"x_train": np.zeros((2, 12, 12, 3), np.uint8), "y_train": [0]},
    }
    for cause, content in arrays.items():
        np.savez(tmp_path / "data.npz", **content)
        assert all(
            part in cli("learn", state, tmp_path / "data.npz", status=2) for part in ("data.npz: ", cause)
        )
    whole = (tmp_path / "photos/heron/0.png").read_bytes()
    for content, cause in ((whole[:-40], "truncated"), (b"P6 30000 19000 255\n", "250,000,000 pixels")):
        (tmp_path / "photos/heron/0.png").write_bytes(content)
        assert all(part in cli("learn", state, tmp_path / "photos", status=2) for part in ("0.png: ", cause))
