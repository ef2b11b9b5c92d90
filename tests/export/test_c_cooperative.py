"""The cooperative form of the C learner that trains, beside its blocking form. See tests/c/in_slices.c."""

import subprocess
from pathlib import Path

import pytest
from c_steps import RECIPES, noise, taught
from in_c import BUFFER_IN_FLASH, lessons, needs, needs_qemu, project_of, sanitised

import edgecl
from bench.slices import calls_in_qemu
from edgecl.budget.arena import STACK_BYTES
from edgecl.budget.plans import c_plans
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.firmware_sim.board import Call, Command
from edgecl.firmware_sim.build import link

pytestmark = [needs("cc"), pytest.mark.slow]

PROGRAM = Path(__file__).parents[1] / "c/in_slices.c"


@pytest.fixture
def same_in_slices(tmp_path):
    def run(project, images=20, macs=3000, toolchain=None):
        """Gives the slices that fitted a new class."""
        command = [link(project, toolchain or sanitised(), tmp_path, PROGRAM), str(images), str(macs)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")
        slices, answers, fitting = map(int, done.stdout.split())
        assert slices > 5 * images
        assert answers > 0
        return fitting

    return run


@pytest.mark.parametrize("name", RECIPES)
def test_every_kind_of_step_has_the_same_bits(name, same_in_slices):
    same_in_slices(project_of(taught(RECIPES[name])))


@pytest.mark.parametrize("device", [None, BUFFER_IN_FLASH], ids=["in RAM", "in flash"])
@pytest.mark.parametrize(
    ("settings", "limits"),
    [
        ({"store": "jpeg", "mirror": True}, {"buffer": "4KB"}),
        ({}, {"macs": "150K"}),
        ({"select": "reservoir", "steady": False}, {}),
    ],
    ids=["jpeg", "scarce MACs", "reservoir"],
)
def test_so_has_the_buffer(settings, limits, device, same_in_slices):
    same_in_slices(project_of(taught(settings, **limits), device), images=60)


@pytest.mark.parametrize("model", ["compact-max", "reduced-resnet18"])
@pytest.mark.parametrize("bits", [16, 8])
def test_so_have_packed_activations(model, bits, same_in_slices):
    learner = taught({"model": model, "width": 5})
    plan = [plan for plan in c_plans(learner.view.costs.layers) if plan.saved_bits == bits][-1]
    same_in_slices(project_of(learner, plan=plan), images=10)


@pytest.mark.parametrize("flags", [[], ["-DEDGECL_SCALAR"], ["-DEDGECL_PLAIN"]], ids=str)
def test_so_have_the_kernels_for_large_layers_and_small_cores(flags, same_in_slices):
    project = project_of(taught({"model": "reduced-resnet18", "width": 10}, (3, 32, 32)))
    same_in_slices(project, 7, 1_000_000, host_toolchain().with_flags(*flags))


def test_so_has_a_class_that_joins_a_trained_learner(same_in_slices):
    recipe = {"model": "mlp", "width": 8, "batch": 4, "store": "raw"}
    learner = edgecl.Learner((1, 8, 8), 4, recipe=recipe, limits=edgecl.Limits(buffer="3KB"), engine="c")
    assert same_in_slices(project_of(learner), images=900, macs=500)


@needs_qemu
def test_on_a_cortex_m_no_slice_takes_much_more_than_its_macs_or_the_stack():
    learner = taught({"model": "compact-max", "width": 8, "store": "jpeg"}, (3, 32, 32))
    calls = [*lessons(noise(2, (3, 32, 32)), [3, 1]), Call(Command.CHECKPOINT)]
    figures = calls_in_qemu(project_of(learner, BUFFER_IN_FLASH), "m4f", calls, in_slices=True)
    assert figures["longest"] < 5_000_000 < figures["instructions"] / 10
    assert figures["erases"] == 1
    assert figures["stack_bytes"] < STACK_BYTES
