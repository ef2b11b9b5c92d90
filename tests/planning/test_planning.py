"""`edgecl plan` and `edgecl sweep`."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from itertools import pairwise
from unittest.mock import ANY

import numpy as np
import psutil
import pytest
import safetensors.torch
import torchvision
from photos import photo_folder

from edgecl.cli.main import main
from edgecl.errors import RunsFailed
from edgecl.evaluation.report import library_versions
from edgecl.evaluation.run import OutOfTime
from edgecl.planning import release, search, workers
from edgecl.planning.grid import as_csv
from edgecl.planning.trial import run_trial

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
            "final_accuracy": (trial.recipe.get("model") == "compact-max") / len(seeds),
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
        lambda trial, data, lifeline: in_a_process(
            trial, data if trial.stream["seed"] else Dying(), lifeline
        ),
    )
    (cell,) = sweep("width = [8]", status=1)["cells"]
    assert ([*cell["failures"]], [*cell["runs"]]) == (["0"], ["1"])
    assert "its process was killed" in cell["failures"]["0"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_no_worker_outlives_the_sweep(stop, tmp_path):
    (tmp_path / "sweep.toml").write_text("seeds = 3\nepochs = 100")  # hours of work
    command = [sys.executable, "-m", "edgecl", "sweep", "sweep.toml", "--out", "out", "--workers", "1"]
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, start_new_session=True)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            children = psutil.Process(process.pid).children
            while process.poll() is None and not any(each.memory_info().rss > 100e6 for each in children()):
                time.sleep(0.1)  # until a worker is loading PyTorch
            process.send_signal(stop)
            said = process.communicate(timeout=60)[1]  # the pipe closes when its last process has ended
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    ending = (1, [b"edgecl: interrupted"]) if stop == signal.SIGINT else (-stop, ANY)
    assert (process.returncode, said.splitlines()[1:]) == ending  # the first line says what it found
    assert b"Traceback" not in said


@pytest.fixture
def in_this_process(monkeypatch):
    """A sweep's trials are not run, but listed."""
    trials = []

    def note(trial, data, lifeline):
        trials.append((trial, data))
        return {"final_accuracy": 1, "ram_bytes": 1, "macs_per_image": 1}

    monkeypatch.setattr(workers, "_in_a_process", note)
    return trials


@pytest.mark.slow
def test_other_code_or_libraries_run_everything_again(sweep, in_this_process, tmp_path, monkeypatch, request):
    shutil.copytree(release.PACKAGE, tmp_path / "edgecl", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(release, "PACKAGE", tmp_path / "edgecl")
    request.addfinalizer(release.code_digest.cache_clear)

    def ran():
        release.code_digest.cache_clear()
        return sweep("width = [8]")["ran"]

    assert (ran(), ran()) == (2, 0)
    for name in ("version.py", "engines/pytorch/step.py"):
        with (tmp_path / "edgecl" / name).open("a") as file:
            file.write("\n")
        assert ran() == 2
    monkeypatch.setitem(library_versions(), "torch", "0")
    assert (ran(), ran()) == (2, 0)
    with pytest.raises(RunsFailed, match="another edgecl"):
        workers._on_a_worker(*in_this_process[0], b"", "the digest of another")


@pytest.mark.slow
def test_a_worker_needs_no_hub_for_the_weights_on_it(in_this_process, tmp_path, monkeypatch):
    safetensors.torch.save_file(torchvision.models.resnet18().state_dict(), tmp_path / "model.safetensors")
    photo_folder(tmp_path / "photos", count=3)
    (tmp_path / "sweep.toml").write_text('data = "photos"\nseeds = 1\npretrained = "owner/name"\nblocks = 2')
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "model.safetensors")
    assert main(["sweep", str(tmp_path / "sweep.toml"), "--out", str(tmp_path / "out")]) == 0
    (tmp_path / "model.safetensors").unlink()
    assert run_trial(*in_this_process[0])["final_accuracy"] > 0.5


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
def test_a_dask_cluster_that_loses_its_worker_gives_what_local_processes_do(sweep, tmp_path):
    expected = sweep("width = [8, 16]")["cells"]
    for run in (tmp_path / "out/runs").iterdir():
        run.unlink()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    file = elsewhere / "scheduler.json"
    quiet = ("--no-dashboard", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as processes:

        def start(*command, **options):
            process = processes.enter_context(subprocess.Popen([sys.executable, "-m", *command], **options))
            processes.callback(process.kill)
            return process

        def start_dask(*part):
            return start(
                "dask", *part, "--scheduler-file", file, *quiet, cwd=elsewhere, stderr=subprocess.DEVNULL
            )

        start_dask("scheduler", "--port", "0")
        first = start_dask(*(worker := ("worker", "--nthreads", "1", "--no-nanny")))
        for _ in range(600):
            if file.exists() and file.read_text().strip().endswith("}"):
                break
            time.sleep(0.1)
        # As a command of its own, since a client leaves threads and sockets behind.
        options = ("--out", "out", "--json", "--scheduler", json.loads(file.read_text())["address"])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        client = start("edgecl", "sweep", "sweep.toml", *options, cwd=tmp_path, text=True, **pipes)
        assert "1 of 4 runs done\n" in client.stderr
        first.kill()  # and with it the only copy of the data on a worker
        start_dask(*worker)
        out, said = client.communicate(timeout=300)
    assert client.returncode == 0, said
    found = json.loads(out)
    assert found["ran"] == 4
    assert [cell["mean"] | {"learn_seconds": 0} for cell in found["cells"]] == [
        cell["mean"] | {"learn_seconds": 0} for cell in expected
    ]
