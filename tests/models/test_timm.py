"""Reading timm's folders and names."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub.errors import LocalEntryNotFoundError, RepositoryNotFoundError
from safetensors.numpy import load_file, save_file

from edgecl.errors import InputError
from edgecl.models.backbones.files.inputs import probe_images
from edgecl.models.backbones.quantise import quantise
from edgecl.models.backbones.timm import CONFIG, LARGEST_BYTES, WEIGHTS, is_timm, read_timm
from tests.int8_networks import group_errors
from tests.timm_folders import ARCHITECTURES, timm_folder

SHAPE, NAME = (3, 65, 48), "timm/mobilenetv2_035.made_up"
IMAGES = probe_images(SHAPE, 12)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    timm_folder(folder := tmp_path_factory.mktemp("timm"), "mobilenetv2_035", IMAGES)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "network")


def refusal(source, shape=SHAPE):
    with pytest.raises(InputError) as error:
        quantise(read_timm(str(source), shape), IMAGES[:1])
    return str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_folder_gives_the_features_of_pytorch_and_keeps_them_in_int8(architecture, tmp_path):
    expected = timm_folder(tmp_path, architecture, IMAGES)(IMAGES[8:])
    network = read_timm(str(tmp_path), SHAPE)
    assert is_timm(str(tmp_path))
    assert network.name == architecture
    np.testing.assert_allclose(network.embed(IMAGES[8:]), expected, atol=2e-3)
    rounded = quantise(network, IMAGES[:8])
    assert max(group_errors(rounded, IMAGES[8:], expected)) < 0.1


def test_a_grey_image_is_taken_for_three_equal_colours(original):
    grey = IMAGES[:2, :, :, :1]
    colour = read_timm(str(original), SHAPE).tensors(grey.repeat(3, axis=3))
    alone = read_timm(str(original), (1, *SHAPE[1:])).tensors(grey)
    stem, grey_stem = (next(values for number, values in each if number == 1) for each in (colour, alone))
    np.testing.assert_allclose(grey_stem[:, 1:-1, 1:-1], stem[:, 1:-1, 1:-1], atol=1e-4)  # padding differs


def test_weights_from_tensorflow_are_padded_as_there(folder):
    config = json.loads((folder / CONFIG).read_text())
    (folder / CONFIG).write_text(json.dumps(config | {"architecture": "tf_efficientnet_lite0"}))
    assert read_timm(str(folder), SHAPE).layers[0].padding == (1, 1, 0, 1)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (CONFIG, b"{", "is not timm's"),
        (CONFIG, b"[]", "is not timm's"),
        (CONFIG, b"[" * 100_000, "is not timm's"),
        (CONFIG, b'{"architecture": "mobilenetv2_035"}', "is not timm's"),
        (
            CONFIG,
            b'{"architecture": "mobilenetv2_035", "mean": [0, 0, 0], "std": [1, 0, 1]}',
            "is not timm's",
        ),
        (CONFIG, b'{"architecture": "resnet18", "mean": [0, 0, 0], "std": [1, 1, 1]}', "not 'resnet18'"),
        (CONFIG, None, "has no config.json"),
        (WEIGHTS, None, "has no model.safetensors"),
        (WEIGHTS, b"", "is damaged"),
        (WEIGHTS, b"\xff" * 100, "is damaged"),
    ],
    ids=range(10),
)
def test_a_damaged_file_is_refused_with_its_folder(name, content, cause, folder):
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_bytes(content)
    assert refusal(folder).startswith(f"{folder}: ")
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("blocks.3.1.conv_dw.weight", None, "has no blocks.3.1.conv_dw.weight"),
        ("blocks.3.1.bn1.weight", None, "has no blocks.3.1.bn1.weight"),
        ("blocks.3.1.conv_pwl.weight", None, "blocks.3.1.conv_"),
        ("bn2.weight", None, "has no bn2.weight"),
        ("blocks.1.0.conv_pw.weight", lambda it: it[:, 1:], "has a wrong shape"),
        ("conv_stem.weight", lambda it: it.reshape(-1), "has a wrong shape"),
        ("bn1.bias", lambda it: it[1:], "has a wrong shape"),
        ("bn1.bias", lambda it: it.astype(np.int32), "wrong shape or type"),
        ("bn1.running_var", lambda it: it * np.nan, "not finite"),
        ("conv_head.weight", lambda it: it.astype(np.float64) * 1e300, "not finite"),
        ("blocks.0.0.bn2.weight", lambda it: np.full_like(it, 3e38), "not finite"),
    ],
)
def test_a_wrong_tensor_is_refused(name, change, cause, folder):
    tensors = load_file(folder / WEIGHTS)
    values = tensors.pop(name)
    save_file(tensors | ({name: np.ascontiguousarray(change(values))} if change else {}), folder / WEIGHTS)
    assert cause in refusal(folder)


def test_a_file_past_its_size_limit_is_not_read(folder):
    with (folder / WEIGHTS).open("r+b") as file:
        file.truncate(LARGEST_BYTES[WEIGHTS] + 1)
    assert "at most 100,000,000 bytes" in refusal(folder)


@pytest.mark.parametrize("shape", [(2, 32, 32), (3, 0, 32), (3, 32, 5000)])
def test_an_impossible_input_is_refused(shape, original):
    assert "takes 1 or 3 channels and sides" in refusal(original, shape)


@pytest.mark.parametrize(
    "source", ["timm", "timm/", "timm/../x", "other/name", "x" * 5000, "~no-such-user/x", "\0"]
)
def test_what_is_not_timms(source):
    assert not is_timm(source)


def test_a_name_is_downloaded(original, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda name, file: {NAME: original}[name] / file)
    assert is_timm(NAME)
    features = [read_timm(source, SHAPE).embed(IMAGES[:1]) for source in (NAME, str(original))]
    assert np.array_equal(*features)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RepositoryNotFoundError, "is not on the Hugging Face Hub"),
        (LocalEntryNotFoundError, "check the connection"),  # what it raises offline
    ],
)
def test_a_name_that_does_not_exist_is_told_from_being_offline(error, cause, monkeypatch):
    def download(*_):
        raise error.__new__(error)  # the arguments differ between releases

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert refusal(NAME).startswith(f"{NAME}: ")
    assert cause in refusal(NAME)
