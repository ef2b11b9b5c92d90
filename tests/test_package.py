"""What loads when, and what an installed copy can do."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ("edgecl", "export", "firmware_sim")


def run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def modules_after(program, folder):
    return set(run(sys.executable, "-c", f"{program}\nimport sys; print(*sys.modules)", cwd=folder).split())


@pytest.mark.slow
def test_help_and_profile_load_nothing_heavy(tmp_path):
    assert not modules_after("import edgecl.cli.main as m; m.make_parser().format_help()", tmp_path) & {
        "numpy",
        "torch",
    }
    assert "torch" not in modules_after("import edgecl.cli.main as m; m.main(['profile'])", tmp_path)


@pytest.mark.slow
def test_learning_loads_no_export_report_or_command_line(tmp_path):
    program = """
import edgecl, numpy
learner = edgecl.Learner(model="compact")
learner.learn(numpy.zeros((10, 32, 32, 3), "uint8"), [0] * 10)
learner.save("cam.ecl")
edgecl.load("cam.ecl")
"""
    loaded = modules_after(program, tmp_path)
    assert "torch" in loaded
    assert not loaded & {
        "onnx",
        "onnxruntime",
        "jinja2",
        "scipy",
        "torchvision",
        "edgecl.evaluation",
        "edgecl.export",
        "edgecl.cli",
    }


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_outside_the_checkout(source, tmp_path):
    """The dependencies are this environment's; edgecl itself must be whole."""
    copy, site, elsewhere = tmp_path / "copy", tmp_path / "site", tmp_path / "elsewhere"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    files = [path.relative_to(copy) for folder in FOLDERS for path in (copy / folder).rglob("*")]
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=copy)
        (target,) = (copy / "dist").glob("*.whl")
    elif not shutil.which("git"):
        pytest.skip("git is not installed")
    else:
        author = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
        for command in (("init",), ("add", "."), (*author, "commit", "-m", "Copy")):
            run("git", *command, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, target)
    assert [file for file in files if not ((site / file).exists() or (site / "edgecl" / file).exists())] == []
    assert (site / "edgecl/data/sample/fashion.npz").stat().st_size <= 2_000_000

    elsewhere.mkdir()
    (elsewhere / "export.py").write_text("raise SystemExit('a file of the user was imported')")
    options = {"cwd": elsewhere, "env": os.environ | {"PYTHONPATH": os.pathsep.join([str(site), "."])}}
    assert run(sys.executable, "-c", "import edgecl.export as e; print(e.__file__)", **options).startswith(
        str(site)
    )
    command = ("run", "--model", "mlp", "--per-class", "50", "--threads", "1", "--out", "out", "--json")
    assert json.loads(run(site / "bin/edgecl", *command, **options))["metrics"]["final_accuracy"] > 0.3
