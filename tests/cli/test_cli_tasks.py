"""The commands with tasks, base phases, scenarios and composites."""

import json
import re

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from streams import TINY_CONDENSATION, tasks_of

import edgecl
from edgecl.cli.main import main
from edgecl.engines.pytorch import tasks
from edgecl.evaluation.report import all_metrics

MLP = ("--model", "mlp", "--width", "32")
CONDENSING = [f"--set={name}={value}" for name, value in TINY_CONDENSATION.items()]
CCMCL = (*MLP, "--method", "ccmcl", "--buffer", "8KB", "--set", "task_steps=60", *CONDENSING)


@pytest.fixture
def run(cli, small_npz, tmp_path):
    return lambda *options: json.loads(cli("run", small_npz, "--out", tmp_path / "out", "--json", *options))


@pytest.mark.slow
def test_a_base_phase_is_reported_apart(run, tmp_path):
    report = run(*MLP, "--base-classes", 4, "--tasks", 3, "--macs", "200K")
    base, *later = report["tasks"]
    assert [len(task["classes"]) for task in report["tasks"]] == [4, 2, 2, 2]
    assert (report["base"]["images"], report["base"]["macs"]) == (base["images"], base["macs"])
    assert base["macs"] / base["images"] > 200_000 >= report["used"]["macs_per_image"]
    assert report["used"]["macs_total"] == sum(task["macs"] for task in later)
    assert report["metrics"] == all_metrics(
        report["accuracy_matrix"], report["tasks"], report["dataset_bits"], 1
    )
    assert "base phase" in (tmp_path / "out/report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 3])
def test_the_domain_scenario_scores_the_domains_to_come(run, epochs):
    report = run(*MLP, "--scenario", "domain", "--tasks", 2, "--epochs", epochs)
    (first, ahead), (_, second) = report["accuracy_matrix"]
    assert report["metrics"]["FWT"] == ahead < min(first, second)
    assert [task["name"] for task in report["tasks"]] == ["unchanged", "upside down"]


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 3])
def test_the_task_scenario_answers_within_a_task(run, cli, fashion, tmp_path, epochs):
    report, out = run(*MLP, "--scenario", "task", "--epochs", epochs), tmp_path / "out"
    assert report["metrics"]["final_accuracy"] > 0.8
    keys = {entry.key for entry in onnx.load(out / "model.onnx").metadata_props}
    assert keys == {"classes", "preprocessing", "test_photo", "test_logits", "task_starts"}
    classes = set(report["tasks"][3]["classes"])
    exported = cli("export", out / "learner.ecl", "--out", tmp_path / "3.onnx", "--task", 3, "--json")
    assert set(json.loads(exported)["classes"]) == classes
    Image.fromarray(fashion.test.images[0, :, :, 0]).save(tmp_path / "photo.png")
    asking = ("predict", out / "learner.ecl", tmp_path / "photo.png", "--json")
    assert json.loads(cli(*asking, "--task", 3))[0]["label"] in classes
    assert "say which task" in cli(*asking, status=2)


@pytest.mark.slow
def test_a_camera_stream_is_learned_without_boundaries(run):
    report = run(
        *MLP, "--stream", "gradual", "--stream", "returning", "--stream", "unbalanced", "--set", "steps=4"
    )
    assert report["config"]["stream"]["camera"] == ["gradual", "returning", "unbalanced"]
    assert sum(task["images"] for task in report["tasks"]) < 200
    assert report["metrics"]["final_accuracy"] > 0.3


def test_joint_says_that_it_is_outside_the_buffer_limit(cli, small_npz, tmp_path):
    assert "outside the buffer limit" in cli("run", small_npz, *MLP, "--method", "joint", "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["limits"]["buffer_bytes"], report["used"]["buffer_examples"]) == (None, 400)


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_its_page_shows_the_components(run, small_npz, tmp_path, monkeypatch):
    condensed, condense, out = [], tasks.condense, tmp_path / "out"

    def interrupted_once(costs, real, label, *rest):
        condensed.append(label)
        if condensed == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return condense(costs, real, label, *rest)

    monkeypatch.setattr(tasks, "condense", interrupted_once)
    assert main(["run", str(small_npz), "--out", str(out), *CCMCL]) == 1
    assert [path.name for path in out.iterdir()] == ["unfinished"]
    report = run(*CCMCL)
    assert condensed == [0, 1, 2, 3, *range(3, 10)]
    assert not (out / "unfinished").exists()
    assert report["used"]["buffer_examples"] == 10 * report["composites"]["examples"]
    assert report["used"]["buffer_bits"] <= 8 * 8000
    assert report["metrics"]["final_accuracy"] > 0.5
    page = (out / "report.html").read_text()
    assert page.count("<small>components</small>") == 10
    assert page.count("data:image/png") == 10 * (16 + report["composites"]["components"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "cause", "status"),
    [
        (("--preset", "ccmcl", "--select", "ess"), "picks among real images", 2),
        (
            ("--preset", "ccmcl", "--stream", "gradual"),
            "ccmcl learns a task at a time.*no task boundaries",
            2,
        ),
        (("--epochs", "2", "--stream", "returning"), "no task boundaries", 2),
        (("--preset", "ccmcl", "--buffer", "5KB"), r"one component for each of 10 classes.*8,090 bytes", 3),
        (("--preset", "ccmcl", "--buffer-examples", "20"), "budgeted in bytes", 2),
        (("--preset", "ccmcl", "--macs", "330M"), "MACs an image", 3),
        (("--preset", "ccmcl", "--ram", "32MiB"), "of RAM", 3),
        (("--preset", "ccmcl-quick", "--max-classes", "8"), "max_classes of at least 10", 3),
        (("--store", "composite+jpeg"), "needs a base phase", 2),
        (("--store", "composite+raw", "--base-classes", "9", "--buffer", "2KB"), "beside 9 condensed", 3),
        (("--preset", "dpncl", "--set", "oversample=cos", "--macs", "1G"), "for tasks of this size", 3),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(cli, small_npz, tmp_path, options, cause, status):
    assert re.search(cause, cli("run", small_npz, "--out", tmp_path / "out", *options, status=status))
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [("--set", "oversample=cos"), ("--set", "oversample=noos"), ("--store", "composite", *CONDENSING)],
)
def test_the_macs_that_a_refusal_names_would_do(cli, run, small_npz, tmp_path, options):
    options = (
        *MLP,
        "--method",
        "dpncl",
        "--epochs",
        2,
        "--buffer",
        "8KB",
        "--set",
        "replay_by=example",
        *options,
    )
    refusal = cli("run", small_npz, "--out", tmp_path, *options, "--macs", 1, status=3)
    needed = int(re.search(r"\(([\d,]+);", refusal)[1].replace(",", ""))
    cli("run", small_npz, "--out", tmp_path, *options, "--macs", needed - 1, status=3)
    assert 0.6 * needed < run(*options, "--macs", needed)["used"]["macs_per_image"] <= needed


@pytest.mark.slow
def test_the_buffer_that_a_refusal_names_would_do(cli, run, small_npz, tmp_path):
    options = (*MLP, "--store", "composite+jpeg", "--base-classes", 8, "--tasks", 1, *CONDENSING)
    refusal = cli("run", small_npz, "--out", tmp_path, *options, "--buffer", 100, status=3)
    needed = int(re.search(r"\(([\d,]+) bytes", refusal)[1].replace(",", ""))
    cli("run", small_npz, "--out", tmp_path, *options, "--buffer", needed - 1, status=3)
    assert run(*options, "--buffer", needed)["used"]["buffer_bits"] <= 8 * needed


@pytest.mark.slow
def test_profile_refuses_a_mac_limit_that_no_task_could_keep(cli):
    assert "MACs an image" in cli("profile", "--set", "oversample=cos", "--macs", "1M", status=3)
    assert "FITS, if the tasks" in cli("profile", "--set", "oversample=cos", "--macs", "1G")


def test_a_missing_accelerator_is_refused(cli, small_npz, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in cli("run", small_npz, "--out", tmp_path, *CCMCL, "--accelerator", status=2)


@pytest.mark.slow
def test_learn_takes_a_base_phase_and_then_a_stream(cli, tmp_path):
    state, options = tmp_path / "cam.ecl", (*MLP, "--store", "composite+jpeg", "--buffer", "9KB", *CONDENSING)
    for name, (images, labels) in zip(("base", "later"), tasks_of((1, 16, 16)), strict=True):
        np.savez(tmp_path / name, x_train=images, y_train=labels)
    assert "needs a base phase" in cli("learn", state, tmp_path / "base.npz", *options, status=2)
    cli("learn", state, tmp_path / "base.npz", "--base", *options)
    cli("learn", state, tmp_path / "later.npz", *options)
    assert "comes first" in cli("learn", state, tmp_path / "later.npz", "--base", status=2)
    memory = edgecl.load(state).view.memory
    assert [part.store.classes() for part in memory.parts] == [[0, 1], [2, 3]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base.npz", "cam.ecl", "later.npz"]


@pytest.mark.parametrize("preset", ["ccmcl", "ccmcl-quick", "dpncl", "dpncl-reference"])
def test_profile_adds_up_for_each_preset(cli, preset):
    figures = json.loads(cli("profile", "--preset", preset, "--json"))
    assert sum(figures["ram"].values()) == figures["ram_bytes"]
    assert sum(figures["macs"].values()) == pytest.approx(figures["macs_per_image"] or 0, rel=1e-6)
    assert ("Condensing a class takes" in cli("profile", "--preset", preset)) == ("ccmcl" in preset)
