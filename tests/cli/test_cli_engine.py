"""`--engine c` on the commands."""

import json
import subprocess
import sys

import pytest
from in_c import needs
from photos import photo, photo_folder

import edgecl
from edgecl.cli.main import main
from edgecl.planning import trial

pytestmark = needs("cc")

SMALL = ("--model", "compact", "--width", 8, "--buffer", "20KB", "--store", "raw", "--set", "batch=4")
IN_C = ("--engine", "c")


@pytest.fixture
def least_ram(cli):
    """What `SMALL` needs in C, which is too little for PyTorch."""
    options = ("profile", *SMALL, "--input", "1x28x28", "--json")
    cli(*options, *IN_C, "--ram", 1000, status=3)
    least = json.loads(cli.out)["c"]["ram_bytes"]
    cli(*options, *IN_C, "--ram", least)
    cli(*options, "--ram", least, status=3)
    return least


@pytest.mark.slow
def test_run_learns_as_well_as_on_pytorch_for_the_same_macs(cli, small_npz, tmp_path):
    in_c, in_pytorch = (
        json.loads(cli("run", small_npz, *SMALL, "--engine", engine, "--out", tmp_path / engine, "--json"))
        for engine in ("c", "pytorch")
    )
    assert (in_c["config"]["engine"], in_pytorch["config"]["engine"]) == ("c", "pytorch")
    assert in_c["used"] | {"ram_bytes": 0} == in_pytorch["used"] | {"ram_bytes": 0}
    assert in_c["used"]["ram_bytes"] < in_pytorch["used"]["ram_bytes"]
    assert in_c["metrics"]["final_accuracy"] > max(0.3, in_pytorch["metrics"]["final_accuracy"] - 0.1)
    written = [sorted(path.name for path in (tmp_path / engine).iterdir()) for engine in ("c", "pytorch")]
    assert written[0] == written[1]


@pytest.mark.slow
def test_run_counts_its_ram_as_profile_does_for_c(least_ram, cli, small_npz, tmp_path):
    options = ("run", small_npz, *SMALL, *IN_C, "--per-class", 5, "--out", tmp_path, "--json")
    cli(*options, "--ram", least_ram - 1, status=3)
    assert json.loads(cli(*options, "--ram", least_ram))["used"]["ram_bytes"] == least_ram


@pytest.mark.slow
def test_learn_and_predict_never_import_torch_and_pytorch_answers_the_same(cli, tmp_path):
    photo_folder(tmp_path / "photos", count=20)
    photo_folder(tmp_path / "more", ["egret"], 20)
    for name in ("heron", "egret"):
        photo(name, 99).save(tmp_path / f"{name}.png")
    program = """
import sys
from edgecl.cli.main import main
for line in sys.argv[1:]:
    assert main([*line.split(), "--engine", "c"]) == 0, line
    assert "torch" not in sys.modules, line
"""
    lines = (
        "learn cam.ecl photos --model mlp --input 3x8x8 --threads 1",
        "learn cam.ecl more --rehearse",
        "inspect cam.ecl",
        "predict cam.ecl heron.png egret.png",
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *lines], capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    in_pytorch = cli("predict", tmp_path / "cam.ecl", tmp_path / "heron.png", tmp_path / "egret.png")
    for said in (done.stdout, in_pytorch):
        assert [line.split()[1] for line in said.splitlines()[-2:]] == ["heron", "egret"]


@pytest.mark.slow
def test_plan_tries_its_candidates_in_c_and_its_recipe_runs_there(
    least_ram, cli, small_npz, tmp_path, monkeypatch
):
    engines, run_tasks = [], trial.run_tasks

    def watched(learner, *arguments, **options):
        engines.append(learner.view.engine.name)
        return run_tasks(learner, *arguments, **options)

    monkeypatch.setattr(trial, "run_tasks", watched)
    options = (small_npz, *SMALL, *IN_C, "--ram", least_ram, "--per-class", 10)
    cli("plan", *options, "--out", tmp_path)
    assert set(engines) == {"c"}
    assert "--engine c" in (tmp_path / "recipe.toml").read_text()
    cli("run", *options, "--config", tmp_path / "recipe.toml", "--out", tmp_path / "run")


@pytest.mark.slow
def test_a_sweep_takes_the_engine_from_the_flag_and_does_not_reuse_the_others_runs(
    least_ram, cli, small_npz, tmp_path, capsys
):
    (tmp_path / "sweep.toml").write_text(
        f"data = '{small_npz}'\nseeds = 1\nmodel = 'compact'\nwidth = 8\nbuffer = '20KB'\nstore = 'raw'\n"
        f"batch = 4\nper_class = 5\n[grid]\nram = [{least_ram}]\n"
    )
    options = ("sweep", tmp_path / "sweep.toml", "--workers", 1, "--out", tmp_path / "out", "--json")
    (cell,) = json.loads(cli(*options, *IN_C))["cells"]
    assert cell["runs"]["0"]["ram_bytes"] == least_ram
    assert main([*map(str, options)]) == 1
    (cell,) = json.loads(capsys.readouterr().out)["cells"]
    assert "needs at least" in cell["failures"]["0"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "learn", "predict", "plan", "sweep"])
@pytest.mark.parametrize(
    ("method", "compiler", "reason"),
    [("mir", "cc", "does not have the method mir"), ("replay", "no-such-compiler", "no C compiler")],
    ids=["recipe", "compiler"],
)
def test_what_it_cannot_run_is_refused_with_the_reason(
    command, method, compiler, reason, capsys, tmp_path, monkeypatch
):
    photos, out = photo_folder(tmp_path / "photos"), tmp_path / "out"
    edgecl.Learner((3, 8, 8), recipe={"model": "mlp", "method": method}).save(tmp_path / "cam.ecl")
    (tmp_path / "sweep.toml").write_text(
        f"data = 'photos'\nseeds = 1\nmodel = 'mlp'\n[grid]\nmethod = ['{method}']\n"
    )
    recipe = ("--model", "mlp", "--method", method)
    arguments = {
        "run": (photos, *recipe, "--out", out),
        "learn": (out, photos, *recipe),
        "predict": (tmp_path / "cam.ecl", photos),
        "plan": (photos, *recipe, "--out", out),
        "sweep": (tmp_path / "sweep.toml", "--out", out),
    }
    monkeypatch.setenv("CC", compiler)
    status = main([command, *map(str, arguments[command]), *IN_C])
    assert reason in capsys.readouterr().err.splitlines()[-1]
    # A sweep records each run's failure, and goes on with the others.
    assert (status, out.exists()) == ((1, True) if command == "sweep" else (2, False))
