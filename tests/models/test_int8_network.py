"""The int8 network as data: its arithmetic, its checks, its state, and quantising into it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecl.budget.int8_placement import scratch_bytes
from edgecl.errors import InputError
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.float_network import ACTIVATIONS, FloatLayer, FloatNetwork
from edgecl.models.backbones.int8 import Int8Network, Tap
from edgecl.models.backbones.quantise import quantise
from edgecl.models.backbones.shipped import shipped
from tests.int8_networks import group_errors, noise, odd_network

SHAPE = (3, 20, 17)
IMAGES, ODD = probe_images(SHAPE, 24), odd_network(0)


def float_network(activation="relu", gains=1.0):
    """Every kind of layer. `gains` (12,) scales the first one's channels, and the next undoes that."""
    random = np.random.default_rng(0)

    def weighted(source, shape, activation, gains=1.0, bias_gains=1.0, **window):
        dense = len(shape) == 4
        weights = random.normal(0, 1.5 / np.sqrt(np.prod(shape[1:] if dense else shape[:2])), shape) * gains
        bias = random.normal(0.3, 0.3, shape[0 if dense else -1]) * bias_gains
        kind = "conv" if dense else "depthwise"
        return FloatLayer(kind, (source,), np.float32(weights), np.float32(bias), activation, **window)

    layers = (
        weighted(0, (12, 3, 3, 3), activation, np.reshape(gains, (-1, 1, 1, 1)), gains, padding=(1, 1, 1, 1)),
        weighted(1, (10, 1, 1, 12), "", 1 / gains),
        weighted(2, (3, 3, 10), activation, padding=(1, 1, 1, 1)),
        FloatLayer("mean", (3,)),
        weighted(4, (10, 1, 1, 10), "hard_sigmoid"),
        FloatLayer("multiply", (3, 5)),
        FloatLayer("add", (6, 2), activation="relu6"),
        FloatLayer("max", (7,), kernel=(2, 2), stride=(2, 2)),
        FloatLayer("average", (8,), kernel=(3, 3), padding=(1, 1, 1, 1)),
    )
    return FloatNetwork(
        "made up", SHAPE, np.float32([0.017] * 3), np.float32([123.7, 116.3, 103.5]), layers, (3, 9)
    )


def largest_error(network):
    """On images that it was not calibrated on."""
    return max(group_errors(quantise(network, IMAGES[:16]), IMAGES[16:], network.embed(IMAGES[16:])))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_quantising_keeps_the_features(activation):
    assert largest_error(float_network(activation)) < 0.02


def test_channels_of_very_different_ranges_lose_little():
    assert largest_error(float_network(gains=np.geomspace(0.01, 10, 12))) < 0.05


def test_one_black_image_calibrates_a_network_that_runs():
    network = quantise(float_network(), np.zeros_like(IMAGES[:1]))
    assert np.isfinite(network.embed(IMAGES)).all()


@pytest.mark.parametrize("images", [IMAGES[:0], IMAGES[..., :2], IMAGES[0], IMAGES / 255], ids=range(4))
def test_wrong_images_to_calibrate_on_are_refused(images):
    with pytest.raises(InputError, match="calibrate"):
        quantise(float_network(), images)


def test_an_images_features_do_not_depend_on_its_batch():
    network = shipped("2.0+", (3, 64, 64))
    images = noise(network, 30)
    assert np.array_equal(network.embed(images)[[0, 29]], network.embed(images[[0, 29]]))
    assert network.embed(images[:0]).shape == (0, network.features)


@pytest.mark.parametrize("change", [lambda it: it[0], lambda it: it[:, 1:], np.float32])
def test_wrong_images_are_refused(change):
    with pytest.raises(InputError, match="takes uint8 images of shape"):
        ODD.embed(change(noise(ODD, 2)))


def test_macs_are_counted_by_hand():
    pixels = 20 * 17
    assert quantise(float_network(), IMAGES).macs == pixels * (12 * 27 + 10 * 12 + 10 * 9 + 10) + 10 * 10


def test_running_by_rows_keeps_the_activations_far_below_the_largest_tensor():
    network = shipped("4.0+", (3, 128, 128))
    assert scratch_bytes(network) <= 32 * 1024 < max(map(np.prod, network.shapes)) / 2


def through_json(state):
    return {
        key: it if isinstance(it, np.ndarray) else json.loads(json.dumps(it)) for key, it in state.items()
    }


@pytest.mark.parametrize("seed", range(4))
def test_a_state_gives_the_same_network(seed):
    network = odd_network(seed)
    copy = Int8Network.from_state(through_json(network.state()))
    assert np.array_equal(copy.embed(noise(network, 2)), network.embed(noise(network, 2)))


ODD_VALUES = st.sampled_from([None, -1, 0, 1, 9, 2**40, 1.5, True, "conv", [], [0], [1, 1], [[1]], {}])


@given(st.integers(0, len(ODD.layers) - 1), st.integers(0, 13), ODD_VALUES)
def test_a_damaged_description_is_refused_or_runs(layer, field, value):
    state = through_json(ODD.state())
    state["layers"][layer][field] = value
    try:
        network = Int8Network.from_state(state)
    except InputError:
        return
    assert np.isfinite(network.embed(noise(network, 1))).all()


@pytest.mark.parametrize("key", ODD.state())
@pytest.mark.parametrize("value", [None, [], np.zeros(3, np.int64)], ids=range(3))
def test_a_damaged_part_of_a_state_is_refused(key, value):
    with pytest.raises(InputError, match="not a valid int8 network"):
        Int8Network.from_state(ODD.state() | {key: value})


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"sources": (1,)}, "wrong sources"),
        ({"shift": 30}, "could overflow"),
        ({"low": 5, "high": 4}, "wrong limits"),
        ({"padding": (7, 0, 0, 0)}, "not less than its kernel"),
        ({"multipliers": -ODD.layers[0].multipliers}, "out of range"),
        ({"bias": None}, "wrong bias"),
    ],
)
def test_a_layer_that_the_c_cannot_run_is_refused(change, fault):
    with pytest.raises(InputError, match=fault):
        replace(ODD, layers=(replace(ODD.layers[0], **change), *ODD.layers[1:]))


def test_scales_that_are_not_finite_are_refused():
    with pytest.raises(InputError, match="out of range"):
        replace(ODD, taps=(Tap(ODD.taps[0].source, ODD.taps[0].scales * np.nan),))
