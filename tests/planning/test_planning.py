"""`edgecl plan` and `edgecl sweep`."""

import csv
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import pairwise

import numpy as np
import pytest
from photos import photo_folder

from edgecl.cli.main import main
from edgecl.evaluation.run import OutOfTime
from edgecl.planning import search, workers
from edgecl.planning.grid import as_csv

CHANCE = 0.1
LIMITS = ("--ram", "600KiB", "--buffer", "30KB", "--macs", "3M")


@pytest.mark.slow
def test_plan_halves_its_candidates_and_its_recipe_runs_within_the_limits(cli, small_npz, tmp_path):
    with np.load(small_npz) as arrays:  # a test set that would show if it were used
        np.savez(tmp_path / "<b>.npz", **dict(arrays) | {"y_test": np.zeros(200, int)})
    options = (*LIMITS, "--set", "crop=0", "--per-class", 30)
    plan = json.loads(cli("plan", tmp_path / "<b>.npz", *options, "--out", tmp_path, "--json"))
    candidates = plan["candidates"]
    lasting = [
        sum(len(each["accuracies"]) > place for each in candidates)
        for place in range(len(plan["images_a_class"]))
    ]
    assert lasting[0] >= 8
    assert all(later <= earlier // 2 + 2 for earlier, later in pairwise(lasting))
    finalists = candidates[: lasting[-1]]
    assert finalists[0]["accuracies"][-1] == max(each["accuracies"][-1] for each in finalists) >= 2 * CHANCE
    assert not any("crop" in each["recipe"] for each in candidates)
    assert all(each["ram_bytes"] <= 600 * 1024 and each["macs_per_image"] <= 3e6 for each in candidates)
    page = (tmp_path / "plan.html").read_text(encoding="utf-8")
    assert (page.count("<circle"), "<b>.npz" in page) == (3 * lasting[0], False)
    said = cli("run", small_npz, *LIMITS, "--config", tmp_path / "recipe.toml", "--out", tmp_path / "out")
    assert finalists[0]["recipe"] in said


@pytest.mark.slow
def test_the_ladders_choice_is_in_every_round_and_a_round_that_is_cut_short_does_not_count(
    cli, small_npz, tmp_path, monkeypatch
):
    seeds = []

    def scored(trial, data, deadline):
        seeds.append(trial.stream["seed"])
        if seeds.count(2) > 1:
            raise OutOfTime
        return {
            "final_accuracy": (trial.recipe["model"] != "reduced-resnet18") / len(seeds),
            "macs_per_image": 1,
        }

    monkeypatch.setattr(search, "run_trial", scored)
    plan = json.loads(cli("plan", small_npz, "--out", tmp_path, "--json"))
    by_reason = {each["why"]: each["accuracies"] for each in plan["candidates"]}
    assert (len(plan["images_a_class"]), by_reason["the ladder's choice"]) == (2, [0, 0])
    assert plan["candidates"][0]["why"] == "--model auto"


@pytest.mark.slow
def test_a_recipe_that_fits_the_whole_tasks_is_tried_on_shorter_ones_and_not_bound_to_them(
    cli, small_npz, tmp_path, monkeypatch
):
    options = ("--model", "mlp", "--width", 8, "--method", "gating", "--buffer", "20KB", "--out", tmp_path)
    refusal = cli("run", small_npz, *options, "--macs", "100K", status=3)
    needed = refusal.partition("(")[2].partition(";")[0].replace(",", "")
    monkeypatch.setattr(search._Pace, "images_a_class", lambda *_: 0)
    assert "after 10 images a class" in cli("plan", small_npz, *options, "--macs", needed)
    assert "max_tasks" not in (tmp_path / "recipe.toml").read_text()


@pytest.mark.slow
def test_with_no_time_the_plan_is_the_ladders_and_says_so(cli, small_npz, tmp_path):
    assert "the ladder's choice: not measured" in cli(
        "plan", small_npz, "--time", "0.001s", "--out", tmp_path
    )
    assert 'model = "reduced-resnet18"' in (tmp_path / "recipe.toml").read_text()
    assert "at least" in cli("plan", small_npz, "--ram", "1KB", "--out", tmp_path, status=3)
    assert "90s, 10m" in cli("plan", small_npz, "--time", "soon", "--out", tmp_path, status=2)


@pytest.fixture
def sweep(tmp_path, capsys):
    photo_folder(tmp_path / "photos")

    def run(grid, *options, status=0):
        head = 'data = "photos"\nSeeds = 2\nmodel = "mlp"\ninput = "3x8x8"\nflip = false\n[grid]\n'
        (tmp_path / "sweep.toml").write_text(head + grid)
        arguments = ["sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out", "--json", *options]
        assert main([*map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return json.loads(out) if out else err

    return run


@pytest.mark.slow
def test_a_sweep_resumes_and_a_failed_run_loses_no_other(sweep, cli, tmp_path):
    first = sweep('ram = ["1KB", "1MiB"]', status=1)
    small, large = first["cells"]
    assert (first["ran"], small["runs"], large["failures"]) == (2, {}, {})
    assert "needs at least" in small["failures"]["0"]
    accuracies = [run["final_accuracy"] for run in large["runs"].values()]
    assert large["mean"]["final_accuracy"] == pytest.approx(np.mean(accuracies))
    assert large["spread"]["final_accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    options = ("--model", "mlp", "--input", "3x8x8", "--ram", "1MiB", "--out", tmp_path / "run", "--json")
    assert (
        json.loads(cli("run", tmp_path / "photos", *options))["metrics"].items() <= large["runs"]["0"].items()
    )

    min((tmp_path / "out/runs").iterdir()).write_text("{cut")
    again = sweep('ram = ["1MiB"]')
    assert (again["ran"], again["cells"][0]["mean"]["A"]) == (1, large["mean"]["A"])
    with (tmp_path / "out/sweep.csv").open(encoding="utf-8-sig") as file:
        assert [(row["ram"], row["runs"]) for row in csv.DictReader(file)] == [("1MiB", "2")]


@pytest.mark.slow
def test_a_process_that_dies_fails_its_own_run_alone(sweep, monkeypatch):
    class Dying:
        def __reduce__(self):
            return __import__("os")._exit, (9,)

    in_a_process = workers._in_a_process
    monkeypatch.setattr(
        workers,
        "_in_a_process",
        lambda trial, data: in_a_process(trial, data if trial.stream["seed"] else Dying()),
    )
    (cell,) = sweep("width = [8]", status=1)["cells"]
    assert ([*cell["failures"]], [*cell["runs"]]) == (["0"], ["1"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ('method = ["replay", "mri"]', "method must be one of"),
        ("colour = [false]", "--colour"),
        ('model = ["mlp"]', "both above"),
        ("seed = [1]", "write seeds"),
        ("width = []", "this has 0"),
        ('out = ["a"]', "cannot be set"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_runs(grid, cause, sweep, tmp_path):
    error = sweep(grid, status=2)
    assert (cause in error, "sweep.toml: " in error, (tmp_path / "out").exists()) == (True, True, False)


def test_text_stays_text_in_the_csv():
    cell = {"options": {"class_order": "=cmd(),b"}, "runs": {}, "failures": {}, "mean": {}}
    assert next(csv.DictReader(as_csv([cell]).splitlines()))["class_order"] == "'=cmd(),b"


@pytest.mark.slow
def test_a_dask_cluster_gives_what_local_processes_do(sweep, tmp_path):
    expected = sweep("width = [8, 16]")["cells"]
    for run in (tmp_path / "out/runs").iterdir():
        run.unlink()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    file, quiet = (
        elsewhere / "scheduler.json",
        ("--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"),
    )
    with ExitStack() as cluster:
        for part, *options in [
            ("scheduler", "--port", "0"),
            *[("worker", "--nthreads", "1", "--no-nanny")] * 2,
        ]:
            command = [sys.executable, "-m", "dask", part, "--scheduler-file", file, *quiet, *options]
            process = cluster.enter_context(
                subprocess.Popen(command, cwd=elsewhere, stderr=subprocess.DEVNULL)
            )
            cluster.callback(process.kill)
        for _ in range(600):
            if file.exists() and file.read_text().strip().endswith("}"):
                break
            time.sleep(0.1)
        # As a command of its own, since a client leaves threads and sockets behind.
        address, command = (
            json.loads(file.read_text())["address"],
            ["sweep", "sweep.toml", "--out", "out", "--json"],
        )
        done = subprocess.run(
            [sys.executable, "-m", "edgecl", *command, "--scheduler", address],
            cwd=tmp_path,
            capture_output=True,
            timeout=300,
        )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["ran"] == 4
    assert [cell["mean"] | {"learn_seconds": 0} for cell in found["cells"]] == [
        cell["mean"] | {"learn_seconds": 0} for cell in expected
    ]
