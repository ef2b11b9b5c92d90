"""Learners with full buffers, and folders as `export` writes them, for the tests that build firmware."""

import subprocess

import numpy as np

from edgecl import Learner
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.learner.learner import learner_from


def run(*command, **options):
    """What a command printed on both streams. It must succeed."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def write(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def full_from_scratch(limits, engine="pytorch"):
    """What `auto` chooses, with a buffer that noise has filled. It hardly trains, which changes no size."""
    chosen = Learner(model="auto", limits=limits, engine=engine).view
    state = chosen.state()
    state["recipe"]["train_share"] = 0.01
    learner, random = learner_from(state), np.random.default_rng(0)
    while learner.usage().buffer_bits < 0.98 * 8 * chosen.limits.buffer_bytes:
        learner.learn(random.integers(0, 256, (50, 32, 32, 3), np.uint8), [*range(10)] * 5)
    return learner


def full_with_backbone(limits):
    """What `auto` chooses, with a buffer full of random features."""
    view = Learner(backbone="auto", limits=limits).view
    costs, state = view.plan.head, view.state()
    head = HeadLearner(costs)
    features = np.random.default_rng(0).normal(size=(costs.slots, costs.features)).astype(np.float32)
    head.learn(features, [number % 10 for number in range(costs.slots)])
    state["learner"]["classes"] = [f"class {number}" for number in range(10)]
    return learner_from(state | {"head": head.state()})
