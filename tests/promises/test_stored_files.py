"""A release's files open whole, and go on as they did in that release. They are never made again.

Earlier formats are in learner/test_state.py, and more methods in methods/test_comparisons.py.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from in_c import needs
from stored_files import RECIPES, SHAPE, task, what_follows

import edgecl
from edgecl.support.state import read_state

RELEASED = Path(__file__).parent / "65ced45"
FOLLOWING = json.loads((RELEASED / "following.json").read_text())
CHECKPOINTS = Path(__file__).parents[1] / "checkpoints"


def assert_nothing_is_lost(path, engine, folder):
    edgecl.load(path, engine).save(folder / "again.ecl")
    (_, stored), (_, again) = read_state(path), read_state(folder / "again.ecl")
    logits = [state["photos"].pop("test_logits") for state in (again, stored)]
    np.testing.assert_allclose(*logits, rtol=1e-4, atol=1e-5)  # computed again, by this machine's kernels
    np.testing.assert_equal(
        {part: {key: again[part][key] for key in stored[part]} for part in stored}, stored
    )


@pytest.mark.parametrize("name", [*RECIPES, "planned-for-c"])
def test_a_state_opens_whole(name, tmp_path):
    assert_nothing_is_lost(RELEASED / f"{name}.ecl", "pytorch", tmp_path)


@needs("cc")
@pytest.mark.parametrize("name", ["replay", "ace", "finetune", "planned-for-c"])
def test_a_state_opens_whole_in_c(name, tmp_path):
    assert_nothing_is_lost(RELEASED / f"{name}.ecl", "c", tmp_path)


@pytest.mark.parametrize("name", RECIPES)
def test_a_state_learns_its_next_task_as_it_did(name, tmp_path):
    found, expected = what_follows(edgecl.load(RELEASED / f"{name}.ecl"), tmp_path), FOLLOWING[name]
    assert found["counts"] == expected["counts"]
    np.testing.assert_allclose(found["logits"], expected["logits"], rtol=1e-3, atol=1e-4)


@needs("cc")
def test_a_state_that_only_fits_in_c_learns_on_there():
    with pytest.raises(edgecl.DoesNotFit, match="--engine c"):
        edgecl.load(RELEASED / "planned-for-c.ecl").learn(*task(2))
    learner = edgecl.load(RELEASED / "planned-for-c.ecl", engine="c")
    before = learner.usage()
    learner.learn(*task(2))
    assert learner.classes[-2:] == [4, 5]
    assert learner.usage().macs_total > before.macs_total
    assert learner.usage().ram_bytes == before.ram_bytes <= 16 * 1024


def test_a_recipe_file_means_what_it_did():
    expected, recipe = FOLLOWING["recipe.toml"], edgecl.Learner(SHAPE, recipe=RELEASED / "recipe.toml").recipe
    assert {name: recipe.get(name) for name in expected} == expected


@needs("cc")
def test_a_checkpoint_is_imported_to_the_same_learner_by_either_engine(cli, tmp_path):
    known, states = np.load(CHECKPOINTS / "v1.npz"), []
    for engine in ("pytorch", "c"):
        out = tmp_path / f"{engine}.ecl"
        cli("import", CHECKPOINTS / "v1.ecl", CHECKPOINTS / "v1.bin", "--engine", engine, "--out", out)
        logits = np.concatenate([*edgecl.load(out, engine).view.logits(known["images"])])
        np.testing.assert_allclose(logits, known["logits"], atol=1e-4)
        states.append(read_state(out)[1] | {"photos": {}})
    np.testing.assert_equal(*states)
