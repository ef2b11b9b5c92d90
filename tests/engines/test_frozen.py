"""Pretrained weights, frozen blocks, latents and the discriminant."""

import json
import pickle
from itertools import pairwise

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from metered import check_tasks_under_meter
from streams import patterns, state_bytes, tasks_of

import edgecl
from edgecl.budget.fit import fit
from edgecl.engines.pytorch import discriminant, step
from edgecl.export.runtime import run_onnx
from edgecl.methods.registry import METHODS

HUB_NAME = "timm/resnet18.a1_in1k"
SHAPE = (3, 16, 20)
FROM_A_BASE_PHASE = {
    "slda": {"method": "slda"},
    "slda, mlp": {"method": "slda", "model": "mlp", "width": 60},
    "pooled latents": {"method": "replay", "store": "latent", "bits": 8},
    "latents": {"method": "ace", "store": "latent", "frozen": 1, "momentum": 0.5, "steps": 2},
    "latents, resnet": {
        "method": "replay",
        "store": "latent",
        "frozen": 2,
        "model": "reduced-resnet18",
        "width": 4,
    },
    "jpeg": {"method": "replay", "frozen": 2, "select": "balanced"},
    "raw, resnet32": {"method": "replay", "store": "raw", "frozen": 5, "model": "resnet32", "width": 4},
    "epochs": {"method": "replay", "store": "raw", "frozen": 3, "epochs": 2},
}


def from_base(name):
    return {"model": "compact-max", "width": 12, "batch": 6, "base_epochs": 2} | FROM_A_BASE_PHASE[name]


@pytest.fixture(scope="module")
def network():
    """With statistics and gains that are not all alike, so that a mixed-up name would show."""
    torch.manual_seed(0)
    made = torchvision.models.resnet18().eval().requires_grad_(False)
    for tensor in made.state_dict().values():
        if tensor.ndim == 1:
            tensor.add_(torch.rand_like(tensor) / 4)
    return made


@pytest.fixture(scope="module")
def weights_file(network, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.torch.save_file(network.state_dict(), path)
    return path


def features(learner, images):
    trainer = learner.view.engine.trainer
    return step.features(trainer.costs.prefix, trainer.weights, images, 0).reshape(len(images), -1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["safetensors", "state dict", "checkpoint"])
def test_pretrained_blocks_give_what_torchvision_gives(network, weights_file, tmp_path, kind):
    tensors, path = network.state_dict(), weights_file if kind == "safetensors" else tmp_path / "Weights.PTH"
    if kind != "safetensors":
        wrapped = {"state_dict": {f"module.{name}": tensor for name, tensor in tensors.items()}, "epoch": 3}
        torch.save(tensors if kind == "state dict" else wrapped, path)
    learner, images = edgecl.Learner(SHAPE, recipe={"pretrained": path, "enlarge": 3}), patterns(3, SHAPE)[0]
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    inputs = normalise(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    inputs = torch.nn.functional.interpolate(inputs, scale_factor=3, mode="bilinear")
    expected = torch.nn.Sequential(*list(network.children())[:-1])(inputs).flatten(1)
    np.testing.assert_allclose(features(learner, images), expected, rtol=1e-3, atol=1e-3)
    assert (learner.recipe["pretrained"], learner.recipe["method"]) == (path.name, "slda")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


def test_other_files_are_refused_by_name(network, tmp_path):
    (tmp_path / "trap.pth").write_bytes(pickle.dumps(Trap()))
    (tmp_path / "text.safetensors").write_text("weights")
    (tmp_path / "empty.pt").touch()
    torch.save(torch.zeros(3), tmp_path / "lone.pt")
    torch.save({"conv1.weight": torch.zeros(32, 3, 3, 3)}, tmp_path / "narrow.pt")
    torch.save({"conv1.weight": torch.full((64, 3, 7, 7), torch.nan)}, tmp_path / "nan.pt")
    torch.save({"layer1.2.conv1.weight": torch.zeros(1)}, tmp_path / "deep.pt")
    torch.save({"features.0.weight": torch.zeros(1)}, tmp_path / "other.pt")
    with (tmp_path / "huge.pt").open("wb") as file:
        file.truncate(500_000_001)
    causes = dict.fromkeys(["trap.pth", "text.safetensors", "empty.pt"], "not a .safetensors file") | {
        "lone.pt": "no named tensors",
        "narrow.pt": "conv1.weight has another shape",
        "nan.pt": "not finite",
        "deep.pt": "deeper",
        "other.pt": "there is no conv1.weight",
        "huge.pt": "at most 500,000,000",
        "missing.pt": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(edgecl.InputError, match=f"{name}: .*{cause}"):
            edgecl.Learner(recipe={"pretrained": tmp_path / name})


@pytest.mark.slow
def test_a_name_on_the_hub_is_downloaded_and_a_failure_is_one_line(weights_file, monkeypatch):
    def download(name, file):
        if (name, file) != (HUB_NAME, "model.safetensors"):
            raise RuntimeError("404 Client Error.\n\nRepository Not Found")
        return weights_file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert edgecl.Learner(recipe={"pretrained": HUB_NAME, "blocks": 2}).recipe["pretrained"] == HUB_NAME
    with pytest.raises(edgecl.InputError, match=r"timm/typo: could not download .*\(404 Client Error.\)"):
        edgecl.Learner(recipe={"pretrained": "timm/typo"})


def test_a_recipe_file_names_weights_beside_itself(weights_file):
    recipe = weights_file.with_name("recipe.toml")
    recipe.write_text(f'pretrained = "{weights_file.name}"\nblocks = 2\n')
    assert edgecl.Learner(recipe=recipe).recipe["frozen"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("order", ["by class", "shuffled"])
def test_the_discriminant_is_the_one_that_all_images_at_once_would_give(weights_file, order):
    recipe = {"pretrained": weights_file, "blocks": 1, "enlarge": 1, "batch": 7}
    learner, (images, labels) = edgecl.Learner(SHAPE, 2, recipe=recipe), patterns(90, SHAPE, classes=3)
    rows = np.argsort(labels) if order == "by class" else np.random.default_rng(0).permutation(90)
    learner.learn(images[rows], np.array(labels)[rows])  # the third class makes the head grow
    learner.flush()

    values, outputs = (
        features(learner, images).astype(float),
        np.array([learner.classes.index(x) for x in labels]),
    )
    means = np.stack([values[outputs == output].mean(axis=0) for output in range(3)])
    scatter, prior = (values - means[outputs]).T @ (values - means[outputs]), discriminant.PRIOR_IMAGES * 64
    variance = max(scatter.trace() / (64 * 87), discriminant.LEAST_VARIANCE * means.max() ** 2)
    ridge = variance * (prior / (87 + prior) + discriminant.LEAST_RIDGE)
    solved = np.linalg.solve(scatter / (87 + prior) + ridge * np.eye(64), means.T)
    expected = values @ solved - (means * solved.T).sum(axis=1) / 2
    logits = np.concatenate(list(learner.view.logits(images)))
    expected, logits = (each - each.mean(axis=1, keepdims=True) for each in (expected, logits))
    np.testing.assert_allclose(logits, expected, atol=1e-3 * np.abs(expected).max())


@pytest.mark.parametrize("copies", [1, 30])
def test_one_photo_a_class_is_enough_for_the_discriminant(weights_file, copies):
    images = np.stack([np.full((16, 16), level, np.uint8) for level in (0, 120, 250)])
    learner = edgecl.Learner((1, 16, 16), recipe={"pretrained": weights_file, "blocks": 2, "enlarge": 1})
    learner.learn(images.repeat(copies, axis=0), np.repeat(["a", "b", "c"], copies))
    learner.flush()
    assert learner.predict(images) == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("name", FROM_A_BASE_PHASE)
def test_frozen_blocks_keep_the_limits(name, tight):
    recipe, shape, limits = from_base(name), (3, 24, 24), {"buffer": "20KB"}
    if tight:
        with pytest.raises(edgecl.DoesNotFit) as refusal:
            fit(recipe, shape, 6, edgecl.Limits(ram=0, **limits), METHODS)
        limits["ram"] = refusal.value.needed["ram"]
        limits["macs"] = int(
            (1 if "pooled" in name else 0.9)
            * fit(recipe, shape, 6, edgecl.Limits(**limits), METHODS).macs_per_image
        )
    check_tasks_under_meter(
        shape, 6, edgecl.Limits(**limits), recipe, tasks_of(shape, tasks=3, per_class=9), base=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"method": "slda"},
        {"store": "latent", "frozen": 3},
        {"frozen": 0, "blocks": 2},
        {"frozen": 2, "epochs": 2},
    ],
    ids=str,
)
def test_a_pretrained_network_keeps_the_limits(weights_file, changes):
    recipe = {
        "pretrained": str(weights_file),
        "blocks": 4,
        "enlarge": 3,
        "method": "replay",
        "batch": 4,
    } | changes
    check_tasks_under_meter(SHAPE, 4, edgecl.Limits(buffer="30KB"), recipe, tasks_of(SHAPE, per_class=5))


@pytest.mark.slow
@pytest.mark.parametrize("name", FROM_A_BASE_PHASE)
def test_frozen_blocks_stay_as_the_base_phase_left_them_through_a_save_and_an_export(name, tmp_path):
    base, *later = tasks_of(SHAPE, tasks=3, per_class=30)
    unbroken = edgecl.Learner(SHAPE, recipe=from_base(name))
    stages = [{name: tensor.clone() for name, tensor in unbroken.view.engine.trainer.weights.items()}]
    for index, task in enumerate([base, later[0]]):
        unbroken.learn_task(*task, base=not index)
        stages.append({name: tensor.clone() for name, tensor in unbroken.view.engine.trainer.weights.items()})
    layers = unbroken.view.costs.layers
    in_base, after = ({n for n in old if not old[n].equal(new[n])} for old, new in pairwise(stages))
    assert in_base == set(stages[0])
    assert after == {
        name for layer in layers if not layer.frozen for name in layer.trained | layer.statistics
    }

    unbroken.save(tmp_path / "cam.ecl")
    resumed = edgecl.load(tmp_path / "cam.ecl")
    for learner in (unbroken, resumed):
        learner.learn_task(*later[1])
        learner.rehearse(2)
    assert state_bytes(resumed, tmp_path) == state_bytes(unbroken, tmp_path)
    edgecl.export_onnx(resumed, tmp_path / "cam.onnx")
    answers = run_onnx((tmp_path / "cam.onnx").read_bytes(), base[0], 10).argmax(axis=1)
    assert [resumed.classes[output] for output in answers] == resumed.predict(base[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"method": "slda"}, {"store": "latent", "frozen": 3, "steps": 4}], ids=str
)
def test_real_classes_are_learned_on_what_others_taught(cli, tmp_path, changes):
    options = [f"--set={name}={value}" for name, value in (changes | {"base_epochs": 2}).items()]
    stream = ("--base-classes", 6, "--tasks", 2, "--per-class", 100, "--test-per-class", 30)
    report = json.loads(cli("run", "--model", "compact-max", *options, *stream, "--out", tmp_path, "--json"))
    assert min(report["accuracy_matrix"][-1]) > 0.4
    passes = 2 * changes.get("steps", 0.5)  # what the whole network would take, with its replay
    assert report["tasks"][1]["macs"] < passes * report["tasks"][1]["pass_macs"] / 2
    assert "data:image/png" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    error = cli(
        "export", tmp_path / "learner.ecl", "--to", "onnx-int8", "--out", tmp_path / "8.onnx", status=2
    )
    assert "--calibrate" in error


@pytest.mark.slow
def test_the_commands_take_a_weights_file_and_keep_its_folder_to_themselves(
    cli, weights_file, small_npz, tmp_path
):
    options = ("--pretrained", weights_file, "--set", "blocks=2", "--set", "enlarge=2")
    for _ in range(2):
        cli("learn", tmp_path / "cam.ecl", small_npz, *options)
    assert str(weights_file.parent).encode() not in (tmp_path / "cam.ecl").read_bytes()
    export = ("export", tmp_path / "cam.ecl", "--to", "onnx-int8", "--calibrate", small_npz, "--json")
    assert json.loads(cli(*export, "--out", tmp_path / "8.onnx"))["agreement"] > 0.7


@pytest.mark.slow
def test_frozen_weights_in_flash_leave_a_devices_ram_alone(cli, tmp_path):
    profile = ("profile", "--pretrained", HUB_NAME, "--json", "--device")
    (board := tmp_path / "board.toml").write_text('ram = "8MiB"\nflash = "16MiB"\nfrozen_in = "flash"')
    found = json.loads(cli(*profile, board, "--model", "auto"))
    assert found["config"]["blocks"] == 6
    assert "frozen weights" not in found["ram"]
    assert found["ram_bytes"] <= found["limits"]["ram_bytes"] == 2**23 < found["flash"]["frozen weights"]
    assert "of flash" in cli(*profile, board, status=3)
    assert json.loads(cli(*profile, "openmv-h7-plus", "--model", "auto"))["config"]["blocks"] == 2
    board.write_text('ram = "8MiB"')
    assert "of RAM" in cli(*profile, tmp_path / "board.toml", "--set", "blocks=6", status=3)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"pretrained": HUB_NAME, "model": "compact"}, "for resnet18 of width 64"),
        ({"pretrained": 3}, "a path or a name"),
        ({"model": "compact", "frozen": 5}, "has 4 blocks"),
        ({"model": "compact", "blocks": 2}, "residual network"),
        ({"model": "mlp", "whiten": True}, "whiten is for"),
        ({"method": "slda", "frozen": 3}, "frozen must be 8"),
        ({"method": "slda", "epochs": 2}, "each image once"),
        ({"method": "slda", "steps": 2}, "no SGD steps"),
        ({"method": "slda", "model": "convnet", "width": 400}, "at most 4,096 features"),
        ({"store": "latent", "frozen": 0}, "frozen cannot be 0"),
        ({"store": "latent", "select": "ess"}, "compares pixels"),
        ({"frozen": 2, "method": "dpncl"}, "whole network"),
        ({"frozen": 2, "method": "joint"}, "retraining"),
    ],
)
def test_senseless_recipes_are_refused(recipe, message):
    with pytest.raises(edgecl.InputError, match=message):
        edgecl.Learner(recipe=recipe)


def test_random_blocks_are_not_frozen():
    with pytest.raises(edgecl.InputError, match=r"would stay random.*base phase"):
        edgecl.Learner(SHAPE, recipe={"model": "compact", "frozen": 2}).learn(*patterns(4, SHAPE))
