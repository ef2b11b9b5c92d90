import numpy as np
import pytest

import edgecl
from edgecl.buffer.copies import Copies
from edgecl.support.generator import Generator

SHAPE, SLOTS = (1, 8, 8), 20


def varied(count, seed=0):
    return np.random.default_rng(seed).integers(8, 248, (count, 8, 8, 1), np.uint8)


def frames(image, count):
    return image + np.random.default_rng(1).integers(0, 3, (count, *image.shape), np.uint8)


def buffer_after(images, labels, select="balanced"):
    recipe = {"model": "mlp", "width": 2, "store": "raw", "select": select}
    learner = edgecl.Learner(SHAPE, 2, limits=edgecl.Limits(buffer_examples=SLOTS), recipe=recipe)
    learner.learn(images, labels)
    learner.flush()
    return learner.view.memory.exemplars


def kept(exemplars, images):
    stored = {exemplars.example(slot)[0].tobytes() for slot in range(len(exemplars))}
    return sum(image.tobytes() in stored for image in images)


@pytest.mark.parametrize("select", ["balanced", "ess"])
def test_copies_fill_the_room_and_never_push_varied_examples_out(select):
    images, later = varied(12), varied(7, seed=2)
    stream = np.concatenate([images, frames(images[0] + 1, 60)])
    exemplars = buffer_after(stream, [0, 1] * 6 + [0] * 60, select)
    assert (len(exemplars), kept(exemplars, images[1:])) == (SLOTS, 11)
    exemplars = buffer_after(np.concatenate([stream, later]), [0, 1] * 6 + [0] * 60 + [1] * 7, select)
    assert (kept(exemplars, images[1:]), kept(exemplars, later)) == (11, 7)


def test_the_counts_are_those_that_loading_rebuilds():
    scenes, random = varied(30), np.random.default_rng(3)
    drawn = random.integers(0, 1 + np.arange(100) // 7)
    exemplars = buffer_after(scenes[drawn], drawn % 2)
    rebuilt = Copies(exemplars.store)
    for slot in range(len(exemplars)):
        rebuilt.note(slot, exemplars.example(slot)[0])
    assert rebuilt.counts.any()
    np.testing.assert_equal(rebuilt.counts, exemplars.copies.counts)
    assert +rebuilt.crowded == +exemplars.copies.crowded


def test_in_replay_the_copies_together_count_as_one():
    images, generator = varied(4), Generator(0, "replay")
    copies = buffer_after(np.concatenate([images[:3], frames(images[3], 17)]), [0] * 20).copies
    assert np.mean([copies.draw(0, generator) >= 3 for _ in range(1000)]) == pytest.approx(0.25, abs=0.04)
