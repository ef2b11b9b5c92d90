"""The C library's quicker ways on a host, in whole steps: Winograd's transforms, and threads."""

import subprocess
import sys
from pathlib import Path

import pytest
from c_steps import BASE, assert_same_batch, noise, taught
from in_c import needs, project_of

from edgecl.budget.plans import c_plans
from edgecl.engines.c.toolchain import LIBRARY, host_toolchain
from edgecl.firmware_sim.build import link

pytestmark = needs("cc")

PROGRAMS = Path(__file__).parents[1] / "c"
THREADS = ("-pthread", "-DEDGECL_THREADS", "-DECL_LEAST_SHARE=1")  # so that even the least work is split
SHAPE = (3, 22, 19)
RESNET = {"model": "reduced-resnet18", "width": 10}  # wide enough for Winograd's transforms
CASES = {  # the recipe, and which of its step plans
    "reduced ResNet18": (RESNET, 0),
    "reduced ResNet18, next plan": (RESNET, 1),
    "reduced ResNet18, least RAM": (RESNET, -1),
    "reduced ResNet18, frozen blocks": (RESNET | BASE | {"frozen": 2, "store": "latent"}, 0),
    "ResNet18": ({"model": "resnet18", "width": 8, "learning_rate": 0.01}, 0),
    "compact": ({"model": "compact", "width": 9}, 0),
    "compact-max, least RAM": ({"model": "compact-max", "width": 6}, -1),
    "MLP": ({"model": "mlp", "width": 30, "steps": 2}, 0),
}


def project_for(name):
    settings, plan = CASES[name]
    learner = taught(settings, SHAPE, count=18, buffer=None, buffer_examples=6)
    return project_of(learner, plan=list(c_plans(learner.view.costs.layers))[plan])


def linked(project, folder, *flags):
    wraps = "-Wl,--wrap=ecl_multiply,--wrap=ecl_split"
    more = (f"-I{LIBRARY / 'src'}", wraps, PROGRAMS / "learn_on_threads.c")
    return link(project, host_toolchain().with_flags(*flags), folder, *more)


def learned(program, threads):
    """What it wrote, the most shares of one split, and the number of Winograd's products."""
    done = subprocess.run([program, str(threads)], input=noise(7, SHAPE).tobytes(), capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, *map(int, done.stderr.split())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reduced ResNet18", "reduced ResNet18, next plan"])
def test_a_step_by_winograd_moves_every_weight_as_pytorch_does_for_the_same_macs(name):
    assert_same_batch(project_for(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_any_number_of_threads_gives_the_bits_of_the_build_without_threads(name, tmp_path):
    project = project_for(name)
    expected, _, products = learned(linked(project, tmp_path), 1)
    assert products or not name.startswith("reduced ResNet18")
    program = linked(project, tmp_path, *THREADS)
    for threads in (1, 2, 3, 7):
        assert learned(program, threads)[:2] == (expected, threads)


def test_helpers_work_at_once_and_survive_their_end_a_refusal_and_a_fork(tmp_path):
    strict = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror")
    sources = (f"-I{LIBRARY / 'src'}", LIBRARY / "src/threads.c", PROGRAMS / "helpers.c")
    host_toolchain().run(*THREADS, *strict, *sources, "-Wl,--wrap=pthread_create", "-o", tmp_path / "helpers")
    subprocess.run([tmp_path / "helpers"], check=True)


@pytest.mark.slow
def test_the_engine_saves_the_same_file_on_more_threads_and_leaves_none_behind(tmp_path):
    program = """
import gc, os, pathlib, numpy, edgecl
images = numpy.random.default_rng(0).integers(0, 256, (20, 16, 16, 3), "uint8")
before = len(os.listdir("/proc/self/task"))
for threads in (1, 3):
    os.environ["OMP_NUM_THREADS"] = str(threads)
    learner = edgecl.Learner((3, 16, 16), 2, preset="ess-cifar10", engine="c")
    learner.learn(images, [0, 1] * 10)
    learner.save(f"{threads}.ecl")
    print(learner.view.engine.threads)
    del learner
    gc.collect()  # unloads the library, whose helpers are still watching for work
print(len(os.listdir("/proc/self/task")) - before)
"""
    if not Path("/proc/self/task").is_dir():
        pytest.skip("it counts threads as on Linux")
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split() == ["1", "3", "0"], done.stderr
    assert (tmp_path / "1.ecl").read_bytes() == (tmp_path / "3.ecl").read_bytes()
