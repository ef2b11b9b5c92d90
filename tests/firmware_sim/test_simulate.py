"""`edgecl simulate`, on the host and under QEMU."""

import json
import shutil
from dataclasses import replace

import pytest
from c_steps import RECIPES, assert_same_batch, taught
from in_c import needs, needs_qemu, project_of
from streams import TINY_CONDENSATION

import edgecl
from edgecl.budget.arena import STACK_BYTES
from edgecl.budget.cores import CORES
from edgecl.errors import FirmwareFault
from edgecl.export.c_project import plan_project
from edgecl.firmware_sim.build import arm_toolchain, build
from edgecl.learner.learner import learner_from

pytestmark = [needs("cc"), pytest.mark.slow]

SMALL = ("--model", "compact", "--width", 8, "--buffer", "20KB")


@pytest.fixture
def simulate(cli, small_npz, tmp_path):
    def run(*options, out="out", status=0):
        said = cli("simulate", small_npz, *options, "--out", tmp_path / out, "--json", status=status)
        return said if status else json.loads(said)

    return run


def test_it_reports_as_run_does_and_learns_as_well(simulate, cli, small_npz, tmp_path):
    options = (*SMALL, "--store", "raw", "--macs", "5M")
    report = simulate(*options)
    theirs = json.loads(cli("run", small_npz, *options, "--out", tmp_path / "run", "--json"))
    assert report.keys() - theirs.keys() == {"firmware", "flash", "power"}
    assert (report["tasks"], report["config"]) == (theirs["tasks"], theirs["config"] | {"engine": "c"})
    assert report["used"] | {"ram_bytes": 0} == theirs["used"] | {"ram_bytes": 0}
    assert report["metrics"]["final_accuracy"] == pytest.approx(theirs["metrics"]["final_accuracy"], abs=0.1)
    assert report["metrics"]["final_accuracy"] > 0.3
    assert 0 < report["firmware"]["stack_bytes"] < STACK_BYTES
    flash = report[
        "flash"
    ]  # it is too short a run to count the wear, so each checkpoint is taken to be whole
    whole = -(-flash["checkpoint_bytes"] // 4096) * 4096
    assert flash["life_days"] == pytest.approx(3652 * flash["bytes"]["checkpoints"] / (2 * whole), rel=0.002)
    assert report["timing"]["estimated_seconds_per_image"] == pytest.approx(
        report["used"]["macs_per_image"] / 273e6
    )
    assert "an estimated" in (tmp_path / "out/report.html").read_text()
    assert edgecl.load(tmp_path / "out/learner.ecl").classes == report["classes"]


@pytest.mark.parametrize("device", ["portenta-h7", "nrf52840"])
def test_power_cuts_change_no_bit(device, simulate, tmp_path):
    options = (*SMALL, "--device", device, "--checkpoint-every", 90, "--rehearse")
    unbroken, cut = simulate(*options), simulate(*options, "--power-cuts", 25, out="cut")
    assert (tmp_path / "out/learner.ecl").read_bytes() == (tmp_path / "cut/learner.ecl").read_bytes()
    assert (unbroken["power"]["cuts"], cut["power"]["cuts"], cut["power"]["recovered"]) == (0, 25, 25)
    assert 0 < cut["power"]["mean_images_lost"] < cut["power"]["most_images_lost"] <= 90
    flash = unbroken["flash"]
    assert (
        flash["mean_erases"]
        <= flash["most_erases"]
        <= min(flash["mean_erases"] + 1, flash["checkpoints"] / 2 + 1)
    )
    assert flash["images_between_checkpoints"] <= 90
    assert 400 / flash["images_between_checkpoints"] == pytest.approx(flash["checkpoints"], rel=0.5)
    assert flash["life_images"] <= flash["endurance"] * 400 / (flash["most_erases"] - 1)
    assert sum(flash["bytes"].values()) <= flash["limit_bytes"]


def test_it_needs_only_the_c_figure_which_profile_shows(simulate, cli, small_npz, tmp_path):
    options = (*SMALL, "--set", "batch=4", "--set", "average=500", "--select", "balanced")
    cli("profile", *options, "--input", "1x28x28", "--ram", 1000, "--json", status=3)
    least = json.loads(cli.out)["c"]
    assert not least["fits"]
    simulate(*options, "--ram", least["ram_bytes"] - 1, status=3)
    cli("run", small_npz, *options, "--ram", least["ram_bytes"], "--out", tmp_path / "run", status=3)
    report = simulate(*options, "--ram", least["ram_bytes"])
    assert (report["used"]["ram_bytes"], report["firmware"]["arena_bytes"]) == (
        least["ram_bytes"],
        least["arena_bytes"],
    )
    assert "--engine c" in cli("learn", tmp_path / "out/learner.ecl", small_npz, status=3)
    assert "RAM in C" in cli("profile")
    assert "cannot run this recipe" in cli("profile", "--model", "convnet")


def test_it_goes_on_from_a_state_with_new_classes(simulate, fashion, tmp_path):
    learner = edgecl.Learner(fashion.shape, 2, recipe={"model": "compact", "width": 8})
    learner.learn(fashion.train.images[:25], ["elsewhere"] * 25)
    learner.save(state := tmp_path / "learner.ecl")
    before, report = state.read_bytes(), simulate("--state", state, "--ram", "1MiB", "--power-cuts", 2)
    assert (report["classes"][0], len(report["classes"])) == ("elsewhere", 11)
    assert (
        sum(task["macs"] for task in report["tasks"])
        == report["used"]["macs_total"] - learner.usage().macs_total
    )
    assert report["used"]["ram_bytes"] <= report["limits"]["ram_bytes"] == 2**20
    assert "cannot go with --state" in simulate("--state", state, "--macs", "1M", status=2)
    assert "at least 11" in simulate("--state", state, "--max-classes", 10, status=3)
    hurried = ("--device", "portenta-h7", "--images-per-second", 1000)
    assert "portenta-h7 has 273K" in simulate("--state", state, *hurried, status=3)
    assert "would be lost" in simulate("--state", state, out=".", status=2)
    assert "needs at least" in simulate("--state", state, "--ram", "50KB", status=3)
    assert state.read_bytes() == before


@pytest.mark.parametrize(
    "settings", [{"frozen": 2, "store": "latent"}, {"store": "composite+jpeg", **TINY_CONDENSATION}]
)
def test_a_base_phase_is_learned_before_the_export(settings, simulate):
    sets = [
        part for pair in (settings | {"base_epochs": 1}).items() for part in ("--set", "{}={}".format(*pair))
    ]
    report = simulate(*SMALL, *sets, "--base-classes", 4, "--tasks", 3, "--power-cuts", 3)
    assert report["base"]["macs"] == report["tasks"][0]["macs"] > 0
    assert report["power"]["recovered"] == 3
    assert report["accuracy_matrix"][-1][0] > 0.1
    assert report["used"]["buffer_bits"] <= 8 * 20_000


def test_what_cannot_be_simulated_gets_one_line(simulate, monkeypatch):
    assert "does not have the method dpncl" in simulate("--method", "dpncl", status=2)
    assert "learns from a stream" in simulate("--epochs", 2, status=2)
    assert "at least 10" in simulate(*SMALL, "--max-classes", 2, status=3)
    assert "--core is for --qemu" in simulate(*SMALL, "--core", "m7", status=2)
    assert "--core" in simulate(*SMALL, "--qemu", "--device", "esp32-s3", status=2)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert "apt install qemu-system-arm gcc-arm-none-eabi" in simulate(*SMALL, "--qemu", status=2)
    assert "apt install gcc" in simulate(*SMALL, status=2)


@needs_qemu
@pytest.mark.parametrize(("core", "most"), [("m4f", 3), ("m33", 3), ("m7", 3), ("m55", 1.8)])
def test_it_runs_bare_metal_through_power_cuts(core, most, simulate):
    few = ("--per-class", 2, "--test-per-class", 1, "--tasks", 2, "--ram", "300KiB")
    report = simulate(*SMALL, *few, "--qemu", "--core", core, "--power-cuts", 2)
    assert 0.5 < report["timing"]["instructions_per_mac"] < most
    assert report["power"]["recovered"] == 2
    assert 500 < report["firmware"]["stack_bytes"] < STACK_BYTES / 2


@needs_qemu
@pytest.mark.parametrize("core", ["m7", "m55"])
def test_a_step_on_the_emulated_core_is_pytorchs(core):
    for name in ("compact-max", "reduced ResNet18"):
        assert_same_batch(project_of(taught(RECIPES[name])), toolchain=arm_toolchain(CORES[core]))


@needs_qemu
def test_the_linker_holds_the_firmware_to_the_ram_limit(tmp_path):
    learner, toolchain = taught({}), arm_toolchain(CORES["m7"])
    project = plan_project(learner, plan_project(learner, None).arena.ram_bytes)
    build(project, toolchain, tmp_path)
    state = project.learner.view.state()
    state["limits"]["ram"] -= 1
    with pytest.raises(FirmwareFault, match="more than the RAM limit"):
        build(replace(project, learner=learner_from(state)), toolchain, tmp_path)
