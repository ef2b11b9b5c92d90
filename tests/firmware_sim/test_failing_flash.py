"""The learner that trains its network, on flash as it really fails. tests/c/failing_flash.c has the loops."""

import subprocess
from functools import cache
from pathlib import Path

import pytest
from in_c import BUFFER_IN_FLASH, needs, project_of, sanitised

import edgecl
from edgecl.firmware_sim.build import SOURCES, link

pytestmark = [needs("cc"), pytest.mark.slow]

PROGRAM = Path(__file__).parents[1] / "c/failing_flash.c"
PLACES = {"in RAM": None, "in flash": BUFFER_IN_FLASH}
BUFFERS = {"jpeg": ("jpeg", 2000), "raw": ("raw", 1300), "large": ("raw", 16_000)}


@pytest.fixture(scope="module")
def passes(tmp_path_factory):
    @cache
    def built(buffer, place):
        store, size = BUFFERS[buffer]
        recipe = {"model": "mlp", "width": 2, "batch": 2, "replay": 1, "steps": 1, "average": 0}
        recipe |= {"store": store, "select": "balanced"}
        shape = (1, 12, 12) if buffer == "large" else (1, 8, 8)
        learner = edgecl.Learner(shape, 3, recipe=recipe, limits=edgecl.Limits(buffer=size), engine="c")
        folder, sources = tmp_path_factory.mktemp("flash"), (PROGRAM, SOURCES / "nor.c", f"-I{SOURCES}")
        return link(project_of(learner, PLACES[place]), sanitised(), folder, *sources)

    def run(buffer, place, *arguments):
        command = [built(buffer, place), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, "")

    return run


both_places = pytest.mark.parametrize("place", PLACES)
layouts = pytest.mark.parametrize(("buffer", "sector"), [("jpeg", 512), ("raw", 256), ("raw", 8192)])


@both_places
@layouts
@pytest.mark.parametrize("surplus", ["least", 0])
def test_with_ecc_a_cut_at_any_write_leaves_the_last_committed_state(passes, buffer, sector, place, surplus):
    passes(buffer, place, "cuts", sector, surplus)


@both_places
@layouts
@pytest.mark.parametrize("test", ["stuck", "two_stuck"])
def test_stuck_bits_are_stepped_past_and_take_spare_room(passes, buffer, sector, place, test):
    passes(buffer, place, test, sector, 0)


@both_places
def test_a_chip_that_does_not_answer_never_gives_an_older_state(passes, place):
    passes("jpeg", place, "outages", 512, 0)


@both_places
def test_a_wake_writes_at_most_a_quarter_of_the_state_and_wears_evenly(passes, place):
    passes("large", place, "wear", 512, 0)


@both_places
@pytest.mark.parametrize("surplus", ["least", 0])
def test_a_step_of_a_checkpoint_makes_at_most_one_erase(passes, place, surplus):
    passes("raw", place, "steps", 512, surplus)


@both_places
def test_a_region_may_grow(passes, place):
    passes("jpeg", place, "growth", 512, "least")
