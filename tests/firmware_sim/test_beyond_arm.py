"""Both learners on RISC-V under QEMU, and compiled for Xtensa."""

import json
import shutil

import pytest
from boards import run
from c_steps import RECIPES, assert_same_batch, taught
from in_c import needs, needs_riscv, project_of

from edgecl.budget import arena, head
from edgecl.engines.c.toolchain import INCLUDES, Toolchain, library_files, library_objects
from edgecl.firmware_sim.build import riscv_toolchain

pytestmark = pytest.mark.slow

FEW = ("--per-class", 2, "--test-per-class", 1, "--tasks", 2, "--json")
LEARNERS = {
    "from scratch": (("--model", "compact-max", "--width", 8, "--ram", "300KiB"), 3, arena.STACK_BYTES),
    "with a backbone": (("--backbone", "auto", "--macs", "5M"), 6, head.STACK_BYTES),
}


@needs_riscv
@pytest.mark.parametrize("learner", LEARNERS)
def test_it_learns_on_risc_v_through_power_cuts(learner, cli, tmp_path):
    options, most, stack = LEARNERS[learner]
    report = json.loads(
        cli("simulate", *options, *FEW, "--qemu", "--core", "rv32", "--power-cuts", 2, "--out", tmp_path)
    )
    assert report["firmware"]["ran_on"] == "RV32IMAFC under QEMU"
    assert 1 < report["timing"]["instructions_per_mac"] < most
    assert report["power"]["recovered"] == 2
    assert 500 < report["firmware"]["stack_bytes"] < stack - 256


@needs_riscv
def test_a_step_on_risc_v_is_pytorchs_with_fused_multiply_adds():
    toolchain = riscv_toolchain()
    assert_same_batch(project_of(taught(RECIPES["compact-max"])), toolchain=toolchain)
    code = run("riscv64-unknown-elf-objdump", "-d", *library_objects(toolchain))
    assert "-std=c99" in toolchain.command
    assert code.count("fmadd.s") > 100


def test_without_the_tools_it_names_the_packages(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    said = cli("simulate", "--model", "mlp", *FEW, "--qemu", "--core", "rv32", "--out", tmp_path, status=2)
    assert "apt install qemu-system-misc gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf" in said


@needs("xtensa-lx106-elf-gcc")
@pytest.mark.parametrize("with_backbone", [False, True], ids=LEARNERS)
def test_it_compiles_for_xtensa_without_a_warning(with_backbone, tmp_path):
    flags = ("-std=c99", "-O2", "-mlongcalls", "-Wall", "-Wextra", "-Wpedantic", "-Werror")
    files = library_files(with_backbone)
    sources = [path for name, path in files.items() if name.startswith("src/") and name.endswith(".c")]
    Toolchain(("xtensa-lx106-elf-gcc", *flags)).run(*INCLUDES, *sources, "-r", "-o", tmp_path / "library.o")
    assert " T edgecl_learn\n" in run("xtensa-lx106-elf-nm", tmp_path / "library.o")
