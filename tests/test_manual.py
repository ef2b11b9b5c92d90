"""The manual's commands and the examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from in_c import needs
from photos import photo
from with_backbone import PHOTOS

import edgecl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.fixture
def desk(tmp_path, small_npz, monkeypatch):
    for bird, grocery in {"heron": "Banana", "stork": "Juice", "crane": "Kiwi"}.items():
        shutil.copytree(PHOTOS / "train" / grocery, tmp_path / "photos" / bird)
        shutil.copytree(PHOTOS / "test" / grocery, tmp_path / "other-photos" / bird)
    shutil.copytree(PHOTOS / "train/Pepper", tmp_path / "more-photos/egret")
    shutil.copy(min((PHOTOS / "test/Banana").iterdir()), tmp_path / "new.jpg")
    shutil.copy(small_npz, tmp_path / "cifar10.npz")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@needs("cc", "cmake")
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_every_command_runs(page, desk, cli, monkeypatch):
    said = {}
    for line in "".join(blocks(ROOT / page, "sh")).replace("--time 2m", "--time 8s").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "edgecl":
            with monkeypatch.context() as patch:
                if arguments[0] == "plan":  # so that a busy machine tries as many recipes
                    patch.setattr("time.monotonic", time.process_time)
                said[arguments[0]] = cli(*arguments)
        elif program not in ("make", "pip"):  # they are what runs this test
            command = [sys.executable if program == "python" else program, *arguments]
            said[line.split()[1] if arguments else program] = subprocess.run(
                command, check=True, capture_output=True, text=True
            ).stdout
    assert said["predict"].split()[:2] == ["new.jpg", "heron"]
    if "tutorial" in page:
        assert said["examples/onnx_only.py"] == "new.jpg heron\n"
        assert re.match(r"2\d of 30 right", said["examples/camera_loop.py"])
        assert "gives its logits" in said["firmware/build/edgecl_example"]


def test_the_readmes_python_runs():
    names = {"images": [photo("heron", 0), photo("stork", 0)], "labels": ["heron", "stork"]}
    exec(*blocks(ROOT / "README.md", "python"), names)
    assert names["learner"].classes == names["labels"]


@pytest.mark.slow
def test_the_onnx_example_needs_neither_edgecl_nor_torch_and_notices_other_pixels(desk, cli):
    learner = edgecl.Learner(model="mlp")
    learner.learn([photo(name, 0) for name in ("heron", "stork")] * 10, ["heron", "stork"] * 10)
    edgecl.export_onnx(learner, "cam.onnx")
    source = (
        "import sys; sys.modules.update(edgecl=None, torch=None)\n"
        + Path("examples/onnx_only.py").read_text()
    )
    learner.save("cam.ecl")
    cli("export", "cam.ecl", "--to", "onnx-int8", "--batch", 3, "--out", "cam8.onnx")
    swapped = source.replace("pixels[None]", "pixels[None, ::-1]")
    for program, file, status in (
        (source, "cam.onnx", 0),
        (source, "cam8.onnx", 0),
        (swapped, "cam.onnx", 1),
    ):
        done = subprocess.run(
            [sys.executable, "-c", program, file, "new.jpg"], capture_output=True, text=True
        )
        assert (done.returncode, "other logits" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
                target,
                anchor,
            )
