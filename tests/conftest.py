import os
import re

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and PyTorch load; each test process has one core

import hypothesis
import numpy as np
import pytest
import torch

from edgecl.cli.main import main
from edgecl.data.read import read_dataset
from edgecl.methods.registry import METHODS

pytest.register_assert_rewrite("c_steps", "metered")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch.set_num_threads(1)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fashion():
    return read_dataset(None)


@pytest.fixture(scope="session")
def small_npz(fashion, tmp_path_factory):
    """400 training and 200 test images, of all ten classes."""
    path = tmp_path_factory.mktemp("data") / "small.npz"
    train, test = fashion.train, fashion.test
    arrays = {"x_train": train.images[:400], "y_train": train.labels[:400], "classes": fashion.classes}
    np.savez(path, x_test=test.images[:200], y_test=test.labels[:200], **arrays)
    return path


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and gives its output: the one line of error, if it failed."""

    def run(*arguments, status=0):
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == status, err
        run.out, run.err = out, err
        if status:
            err = re.sub(r"\A(edgecl: (found \d|warning: ).*\n)*", "", err)  # what it said of the data first
            assert err.startswith("edgecl: ")
            assert err.count("\n") == 1
        return err if status else out

    return run


@pytest.fixture
def short_start(monkeypatch):
    """Condensation fits its first components in a few steps, and is charged for as few."""
    monkeypatch.setattr("edgecl.engines.pytorch.condense.algorithm.START_STEPS", 3)
    monkeypatch.setattr("edgecl.budget.condensation.START_STEPS", 3)


@pytest.fixture
def own_registry(monkeypatch):
    """The methods that a test registers are forgotten after it."""
    monkeypatch.setattr(METHODS, "_methods", {})


@pytest.fixture(scope="session", autouse=True)
def compiled_objects_stay_in_the_checkout(pytestconfig):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_HOME", str(pytestconfig.cache.mkdir("torch")))
        yield
