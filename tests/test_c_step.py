"""The C library beside PyTorch, from a shared state. It runs under ASan and UBSan, in exactly its arena."""

from dataclasses import asdict

import numpy as np
import pytest
from in_c import BUFFER_IN_FLASH, needs, project_of, read_back, sanitised, teach
from streams import TINY_CONDENSATION, patterns

import edgecl
from edgecl.budget.arena import PAGE_BYTES
from edgecl.budget.plans import c_plans
from edgecl.engines.c.checkpoint import counters_of, encode_checkpoint
from edgecl.firmware_sim.board import Call, Command
from edgecl.firmware_sim.build import host_toolchain
from edgecl.firmware_sim.firmware import checked_logits, switched_on

pytestmark = needs("cc")

SHAPE = (3, 18, 14)
SMALL = {"model": "compact", "width": 5, "batch": 4, "replay": 4, "store": "raw"}
BASE = {"base_epochs": 1}
RECIPES = {
    "compact": {},
    "compact-max": {"model": "compact-max", "width": 6, "jitter": 0.3, "steps": 2},
    "reduced ResNet18": {"model": "reduced-resnet18", "width": 3},
    "ResNet18": {"model": "resnet18", "width": 2, "learning_rate": 0.01},
    "MLP": {"model": "mlp", "width": 9, "weight_decay": 0.1},
    "plain replay": {
        "method": "replay",
        "prior": False,
        "average": 0,
        "whiten": False,
        "replay_by": "example",
    },
    "ace": {"method": "ace", "prior": False, "weight_decay": 0.1, "crop": 0, "flip": False},
    "finetune": {"method": "finetune", "replay": 0},
    "frozen, images stored": {"frozen": 1, **BASE},
    "frozen, latents stored": {"frozen": 2, "store": "latent", **BASE},
    "frozen ResNet, enlarged": {"model": "reduced-resnet18", "width": 3, "frozen": 3, "enlarge": 2, **BASE},
    "composites": {"store": "composite+raw", **TINY_CONDENSATION, **BASE},
}


def taught(settings, shape=SHAPE, count=42, **limits):
    """Its buffer is full, two images wait, and one class is still to come."""
    images, labels = patterns(count, shape, classes=3)
    limits = edgecl.Limits(**{"buffer": "12KB"} | limits)
    learner = edgecl.Learner(shape, 5, recipe=SMALL | settings, limits=limits)
    if "base_epochs" in settings:
        learner.learn_task(*patterns(24, shape, classes=1), base=True)
    learner.learn(images, labels)
    assert learner.classes == [0, 1, 2]
    return learner


def noise(count, shape=SHAPE, seed=1):
    """So that no two maxima are equal."""
    return np.random.default_rng(seed).integers(0, 256, (count, *shape[1:], shape[0]), np.uint8)


def assert_same_step(project, act_in_c, act_in_python, tolerance=1e-3, toolchain=None):
    oracle = project.learner
    before = {name: array.copy() for name, array in oracle.view.state()["weights"].items()}
    with switched_on(project, toolchain or sanitised()) as (supply, _):
        assert supply.dump() == encode_checkpoint(oracle)
        act_in_c(supply)
        device = read_back(supply, project)
    act_in_python(oracle)
    found, expected = device.view.state(), oracle.view.state()
    assert asdict(counters_of(encode_checkpoint(device))) == asdict(counters_of(encode_checkpoint(oracle)))
    assert device.usage() == oracle.usage()
    moved = {name: np.linalg.norm(expected["weights"][name] - before[name]) for name in before}
    assert moved["head.weight"] > 0
    for part in {"weights", "average"} & {*expected}:
        for name in before.keys() & expected[part].keys():
            apart = np.linalg.norm(found[part][name] - expected[part][name])
            assert apart <= tolerance * moved[name] + 1e-6 * (1 + np.linalg.norm(before[name])), (part, name)
    return found, expected


def assert_same_batch(project, **options):
    images, labels = noise(2, project.learner.input_shape), [3, 1]
    return assert_same_step(
        project,
        lambda supply: teach(supply, images, labels),
        lambda oracle: oracle.learn(images, labels),
        **options,
    )


@pytest.mark.parametrize("name", RECIPES)
def test_one_step_moves_every_weight_as_pytorch_does_for_the_same_macs(name):
    project = project_of(taught(RECIPES[name]))
    assert checked_logits(project, sanitised()) < 1e-4
    assert_same_batch(project)


@pytest.mark.parametrize("model", ["compact-max", "reduced-resnet18", "mlp"])
def test_so_it_does_under_every_step_plan(model):
    learner = taught({"model": model, "width": 3})
    plans = list(c_plans(learner.view.costs.layers))
    for plan in [*plans[1:6], plans[-1]]:
        # A value on the edge between two levels may be rounded either way.
        assert_same_batch(project_of(learner, plan=plan), tolerance=1e-3 if plan.saved_bits == 32 else 1e-2)


def test_the_plain_twins_take_the_same_step():
    project = project_of(taught(RECIPES["reduced ResNet18"]))
    assert_same_batch(project, toolchain=host_toolchain().with_flags("-DEDGECL_PLAIN"))


@pytest.mark.parametrize("shape", [(1, 9, 11), (3, 16, 16)])
def test_a_flush_and_a_rehearsal_are_the_same_too(shape):
    learner = taught({}, shape)
    assert_same_step(
        project_of(learner), lambda supply: supply.call(Call(Command.FLUSH)), edgecl.Learner.flush
    )
    rehearse = Call(Command.REHEARSE, 1)
    assert_same_step(
        project_of(learner), lambda supply: supply.call(rehearse), lambda oracle: oracle.rehearse(1)
    )


def test_a_step_on_stored_jpegs_is_close_though_the_coders_round_differently():
    learner = taught({"store": "jpeg", "select": "reservoir", "model": "mlp", "width": 9}, buffer="4KB")
    rehearse = Call(Command.REHEARSE, 1)
    assert_same_step(
        project_of(learner), lambda supply: supply.call(rehearse), lambda oracle: oracle.rehearse(1), 0.05
    )


STREAMS = {
    "ess": ({}, {}),
    "ess on grey": ({"shape": (1, 28, 28)}, {}),
    "balanced": ({"select": "balanced"}, {}),
    "reservoir": ({"select": "reservoir"}, {}),
    "random": ({"select": "random"}, {}),
    "few of each class": ({"keep_per_class": 2}, {}),
    "by count": ({}, {"buffer": None, "buffer_examples": 7}),
    "scarce MACs": ({}, {"macs": "150K"}),
    "composites": (RECIPES["composites"], {}),
}


@pytest.mark.parametrize("device", [None, BUFFER_IN_FLASH], ids=["in RAM", "in flash"])
@pytest.mark.parametrize("name", STREAMS)
def test_a_long_stream_leaves_the_same_raw_buffer_and_the_same_macs(name, device):
    settings, limits = dict(STREAMS[name][0]), STREAMS[name][1]
    shape = settings.pop("shape", SHAPE)
    project = project_of(taught(settings, shape, **limits), device)
    images, labels = patterns(203, shape, classes=5, seed=3)
    with switched_on(project, sanitised()) as (supply, _):
        teach(supply, images, labels)
        supply.call(Call(Command.FLUSH))
        steps = supply.call(Call(Command.REHEARSE, 6)).value
        dump = supply.dump()
    oracle = project.learner
    oracle.learn(images, labels)
    oracle.flush()
    assert steps == oracle.rehearse(6)
    expected = encode_checkpoint(oracle)
    records = counters_of(expected).record_bytes
    assert asdict(counters_of(dump)) == asdict(counters_of(expected))
    assert records > 0
    assert dump[-records:] == expected[-records:]


@pytest.mark.parametrize(
    "settings", [{"store": "jpeg"}, RECIPES["frozen, latents stored"]], ids=["jpeg", "latent"]
)
def test_a_state_goes_to_the_device_and_back_and_on_again(settings):
    project = project_of(taught(settings, buffer="4KB"))
    with switched_on(project, sanitised()) as (supply, _):
        teach(supply, *patterns(101, SHAPE, classes=5, seed=3))
        assert 2000 < supply.latest.buffer_bytes <= 4000
        learned, dump = read_back(supply, project), supply.dump()
    assert learned.usage().buffer_bits == 8 * supply.latest.buffer_bytes
    assert encode_checkpoint(learned)[PAGE_BYTES:] == dump[PAGE_BYTES:]
    assert checked_logits(project_of(learned), sanitised()) < 1e-4
    learned.learn(noise(8), [4] * 8)
