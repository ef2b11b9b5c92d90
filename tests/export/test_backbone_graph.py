"""A backbone's ONNX model gives the features of its `embed`."""

import numpy as np
import onnx
import pytest

from edgecl.errors import InputError
from edgecl.export.backbone_graph import backbone_model, why_no_onnx
from edgecl.export.runtime import run_onnx
from edgecl.models.backbones import network_file
from edgecl.models.backbones.files import reading
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.int8 import Int8Network
from edgecl.models.backbones.int8_builder import Int8Builder, Quantisation
from edgecl.models.backbones.shipped import shipped
from tests.int8_networks import noise, odd_network
from tests.network_files import IMAGES, SIDE, onnx_classifier, quantised_onnx, tflite_classifier


@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr(network_file, "read_apart", reading.read)
    return network_file.open_network_file


def in_onnx(network, images, batch=None):
    model = backbone_model(network, batch)
    onnx.checker.check_model(model)
    assert why_no_onnx(network) == ""
    names = {name for node in model.graph.node for name in (*node.input, *node.output)}
    assert {name for name in names if not name.startswith("backbone.")} <= {"images", "features", ""}
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == (batch or 0)
    return run_onnx(model.SerializeToString(), images, batch or 5)


@pytest.mark.parametrize("seed", range(12))
def test_an_int8_network_keeps_every_bit(seed):
    network, batch = odd_network(seed), (None, 1, 3)[seed % 3]
    assert np.array_equal(in_onnx(network, noise(network, 6), batch), network.embed(noise(network, 6)))


def test_the_shipped_network_keeps_every_bit():
    network = shipped()
    images = probe_images(network.input_shape, 3)
    assert np.array_equal(in_onnx(network, images), network.embed(images))


def test_sums_past_the_exact_range_of_floats_keep_every_bit():
    random, builder = np.random.default_rng(0), Int8Builder((3, SIDE, SIDE), Quantisation(1, -128))
    wide = builder.conv(0, np.ones((64, 1, 1, 3), np.int8), 1, 0, Quantisation(2, -128))
    weights = random.integers(100, 128, (8, 7, 7, 64)).astype(np.int8)
    weights[:, :, :, 32:] *= -1  # the large sums cancel, so that a lost bit shows
    network = builder.finish("wide", [builder.conv(wide, weights, 1, 0, Quantisation(3000, 0))])
    assert np.array_equal(in_onnx(network, IMAGES), network.embed(IMAGES))


def every_other_kind(net, x):
    x = net("AveragePool", net("Sigmoid", net.conv(x, 8, 8)), kernel_shape=[3, 3], pads=[1] * 4)
    return net("Mul", x, net("HardSigmoid", net.conv(net("GlobalAveragePool", x), 8, 8)))


def test_converted_files_keep_every_bit(tmp_path, opened):
    files = (
        onnx_classifier(tmp_path / "a.onnx", every_other_kind),
        tflite_classifier(tmp_path / "a.tflite", "int8"),
    )
    networks = [opened(file) for file in files]
    assert len({layer.kind for network in networks for layer in network.layers}) == 8
    for network in networks:
        assert np.array_equal(in_onnx(network, IMAGES), network.embed(IMAGES))


def elu(net, x):
    return net("Elu", net.conv(x, 8, 8))


def for_one_image(net, x):
    return net("Reshape", net("Elu", net("Reshape", net.conv(x, 8, 8), [1, 512])), [1, 8, 8, 8])


@pytest.mark.parametrize("batch", [None, 1, 3])
@pytest.mark.parametrize(("middle", "opset"), [(elu, 9), (elu, 20), (for_one_image, 9), (for_one_image, 14)])
def test_a_file_outside_the_c_takes_any_batch(tmp_path, opened, middle, opset, batch):
    network = opened(onnx_classifier(tmp_path / "a.onnx", middle, shape=(1, 3, SIDE, SIDE), opset=opset))
    assert network.any_batch == (middle is elu)
    content = network.content
    assert in_onnx(network, IMAGES, batch) == pytest.approx(network.embed(IMAGES), abs=1e-5)
    assert (network.content, backbone_model(network).opset_import[0].version) == (content, max(14, opset))


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantised_file_outside_the_c_keeps_its_features(tmp_path, opened, form):
    network = opened(quantised_onnx(onnx_classifier(tmp_path / "a.onnx", elu), tmp_path / "q.onnx", form))
    assert not isinstance(network, Int8Network)
    assert in_onnx(network, IMAGES) == pytest.approx(network.embed(IMAGES), abs=1e-5)


def test_a_network_that_only_litert_runs_has_no_onnx_model(tmp_path, opened):
    network = opened(tflite_classifier(tmp_path / "a.tflite", middle=lambda net, x: net("ELU", [x])))
    assert "runs only in LiteRT" in why_no_onnx(network)
    with pytest.raises(InputError, match="ELU"):
        backbone_model(network)
