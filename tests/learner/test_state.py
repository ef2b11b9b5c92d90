import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from streams import patterns, state_bytes

import edgecl
from edgecl.support import state

RELEASED = Path(__file__).parents[1] / "states"


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASED.glob("*.ecl")))
def test_released_states_open_whole(name, tmp_path):
    """These files were written by the release that brought their version, and are never made again."""
    learner, expected = edgecl.load(RELEASED / f"{name}.ecl"), np.load(RELEASED / f"{name}.npz")
    np.testing.assert_allclose(
        np.concatenate(list(learner.view.logits(expected["images"]))), expected["logits"], atol=1e-4
    )
    if "examples" in expected:
        memory = learner.view.memory
        np.testing.assert_allclose(
            [memory.example(slot)[0] for slot in (0, len(memory) - 1)], expected["examples"] * 1.0, atol=2
        )
    learner.save(tmp_path / "again.ecl")
    (_, stored), (_, again) = (
        state.read_state(path) for path in (RELEASED / f"{name}.ecl", tmp_path / "again.ecl")
    )
    if "photos" in stored:  # its logits are computed again, by this machine's kernels
        np.testing.assert_allclose(
            *(each["photos"].pop("test_logits") for each in (again, stored)), atol=1e-4
        )
    np.testing.assert_equal(
        {part: {key: again[part][key] for key in stored[part]} for part in stored}, stored
    )
    spent = learner.usage().macs_total
    if not learner.view.recipe.needs_tasks:
        learner.learn(expected["images"], learner.classes[:1] * len(expected["images"]))
        assert learner.usage().macs_total > spent
    spent = learner.usage().macs_total
    learner.learn_task(expected["images"], [learner.classes[-1] * 2] * len(expected["images"]))
    assert learner.usage().macs_total > spent


def test_the_file_is_as_the_format_page_says():
    path = RELEASED / "v1-compact-jpeg.ecl"
    arrays = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        version, checksum, text = file.metadata()["edgecl"].split(" ", 2)
    hashed = text.encode()
    for name in sorted(arrays):
        shape = "x".join(str(side) for side in arrays[name].shape)
        hashed += f"\n{name} {arrays[name].dtype} {shape}\n".encode() + arrays[name].tobytes()
    assert (version, checksum) == ("1", hashlib.sha256(hashed).hexdigest())
    assert arrays["buffer/packed"].nbytes * 8 == edgecl.load(path).usage().buffer_bits
    assert len(arrays["learner/waiting_images"]) == len(json.loads(text)["learner"]["waiting_outputs"]) == 3


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_a_flipped_bit_or_a_cut_is_refused(tmp_path_factory, place, bit, cut):
    content = bytearray((RELEASED / "v1-compact-jpeg.ecl").read_bytes())
    at, path = int(place * len(content)), tmp_path_factory.mktemp("damaged") / "cam.ecl"
    content[at] ^= 1 << bit
    path.write_bytes(content[:at] if cut else content)
    with pytest.raises(edgecl.InputError, match=r"cam\.ecl: .*(damaged|version)"):
        edgecl.load(path)


def test_other_files_are_refused_by_name(tmp_path, monkeypatch):
    safetensors.numpy.save_file({"x": np.zeros(1)}, tmp_path / "foreign")
    (tmp_path / "hollow").write_bytes(state.encode_state({"learner": {}}))
    with monkeypatch.context() as later:
        later.setattr(state, "VERSION", 99)
        edgecl.Learner((8,), backbone="features").save(tmp_path / "newer")
    causes = {
        "foreign": "not an edgecl",
        "hollow": "belong together",
        "newer": "version 99",
        "none": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(edgecl.InputError, match=f"{name}: .*{cause}"):
            edgecl.load(tmp_path / name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_replaced_and_a_link_is_followed(tmp_path):
    learner = edgecl.Learner((1, 4, 4), model="mlp")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(edgecl.InputError, match="not an ordinary file"):
        learner.save(tmp_path / "pipe")
    (tmp_path / "real.ecl").touch()
    (tmp_path / "link.ecl").symlink_to("real.ecl")
    learner.save(tmp_path / "link.ecl")
    assert edgecl.load(tmp_path / "real.ecl").input_shape == (1, 4, 4)


def test_a_failed_save_keeps_the_old_file_and_leaves_no_litter(tmp_path, monkeypatch):
    learner = edgecl.Learner((3, 12, 12), model="mlp")
    before = state_bytes(learner, tmp_path)
    learner.learn(*patterns(10))

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(edgecl.InputError, match=r"compared\.ecl: No space left"):
        learner.save(tmp_path / "compared.ecl")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
