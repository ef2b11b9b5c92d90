"""The int8 export, on networks that have learned real images."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import edgecl
from edgecl.export import int8, rounding
from edgecl.export.onnx_file import float_model
from edgecl.export.runtime import as_input, feeds, run_onnx

WIDTHS = {
    "compact": 24,
    "compact-max": 24,
    "mlp": 100,
    "convnet": 40,
    "reduced-resnet18": 12,
    "resnet32": 4,
    "resnet18": 4,
}
CLASSES = (1, 7, 8)


def shrunk(split):
    some = split.take(np.isin(split.labels, CLASSES))
    return some.images[:, ::2, ::2], some.labels


def taught(fashion, model, **recipe):
    learner = edgecl.Learner(
        (1, 14, 14), recipe={"model": model, "width": WIDTHS[model], "batch": 8} | recipe
    )
    learner.learn(*(part[:320] for part in shrunk(fashion.train)))
    return learner


@pytest.mark.slow
@pytest.mark.parametrize("model", WIDTHS)
def test_int8_answers_as_the_float_file_does_in_both_runtimes(fashion, cli, tmp_path, caplog, model):
    learner, parts = taught(fashion, model), zip(shrunk(fashion.test), shrunk(fashion.train), strict=True)
    images, labels = (np.concatenate([test, train[320:]]) for test, train in parts)  # all that is untaught
    learner.save(tmp_path / "cam.ecl")
    found = json.loads(
        cli("export", tmp_path / "cam.ecl", "--to", "onnx-int8", "--out", tmp_path / "8.onnx", "--json")
    )
    assert caplog.text == ""
    edgecl.export_onnx(learner, tmp_path / "float.onnx")
    small, plain = ((tmp_path / name).read_bytes() for name in ("8.onnx", "float.onnx"))
    assert (found["bytes"], found["float_bytes"]) == (len(small), len(plain))
    assert found["agreement"] > 0.95
    assert len(small) < len(plain) / 3 or WIDTHS[model] == 4  # so narrow a network is mostly graph

    accuracies = []
    for content in (small, plain):
        file, logits = onnx.load_from_string(content), run_onnx(content, images, 50)
        onnx.checker.check_model(file, full_check=True)
        about = {entry.key: json.loads(entry.value) for entry in file.metadata_props}
        assert about.keys() == {"classes", "preprocessing", "test_photo", "test_logits"}
        assert about["classes"] == learner.classes
        (reference,) = ReferenceEvaluator(file).run(None, {"images": as_input(images[:2])})
        np.testing.assert_allclose(reference, logits[:2], atol=0.05 * np.abs(logits).max())
        accuracies.append(np.mean(np.array(learner.classes)[logits.argmax(axis=1)] == labels))
    assert accuracies[0] >= accuracies[1] - 0.01 > 0.6
    assert str(tmp_path.parent.parent).encode() + b"/" not in small
    weights = [
        onnx.numpy_helper.to_array(tensor) for tensor in onnx.load_from_string(small).graph.initializer
    ]
    largest = max(np.abs(array.astype(int)).max() for array in weights if array.dtype == np.int8)
    assert 2**14 < 2 * 255 * largest < 2**15  # a pair of products fits 16 bits


@pytest.mark.slow
@pytest.mark.parametrize("model", ["compact-max", "reduced-resnet18", "mlp"])
def test_a_signed_file_has_no_unsigned_tensor_and_the_same_logits(fashion, cli, tmp_path, model):
    taught(fashion, model, train_share=0.3).save(tmp_path / "cam.ecl")
    export, images = ("export", tmp_path / "cam.ecl", "--out", tmp_path / "8.onnx"), shrunk(fashion.test)[0]
    assert "is for --to onnx-int8" in cli(*export, "--signed", status=2)
    logits, unsigned = [], []
    for flags in ((), ("--signed",)):
        cli(*export, "--to", "onnx-int8", "--batch", 1, *flags)
        logits.append(run_onnx((tmp_path / "8.onnx").read_bytes(), images[:100], 1))
        graph = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "8.onnx")).graph
        types = {each.type.tensor_type.elem_type for each in graph.value_info}
        unsigned.append(onnx.TensorProto.UINT8 in types | {each.data_type for each in graph.initializer})
    assert unsigned == [True, False]
    np.testing.assert_allclose(*logits, atol=0.02 * np.abs(logits[0]).max())


@pytest.mark.slow
@pytest.mark.parametrize(("model", "left"), [("compact", 1), ("reduced-resnet18", 0)])
def test_folding_changes_no_logit_even_under_a_negative_scale(fashion, model, left):
    learner, (images, _) = taught(fashion, model, train_share=0.2), shrunk(fashion.test)
    learner.view.engine.trainer.predicting_weights["block1.norm.weight" if left else "stem.norm.weight"][
        0
    ] = -1
    folded = float_model(learner, None, None, for_int8=True)
    assert [node.op_type for node in folded.graph.node].count("BatchNormalization") == left
    expected = next(learner.view.logits(images[:4]))
    np.testing.assert_allclose(run_onnx(folded.SerializeToString(), images[:4], 4), expected, atol=1e-4)


def test_without_a_buffer_it_calibrates_on_the_data_that_it_is_given(fashion, cli, small_npz, tmp_path):
    taught(fashion, "mlp", method="finetune").save(tmp_path / "cam.ecl")
    data, (images, labels) = tmp_path / "data.npz", shrunk(fashion.train)
    np.savez(data, x_train=images, y_train=labels)
    export = ("export", tmp_path / "cam.ecl", "--to", "onnx-int8", "--out", tmp_path / "8.onnx")
    assert "name some with --calibrate" in cli(*export, status=2)
    assert "its images are 1x28x28" in cli(*export, "--calibrate", small_npz, status=2)
    assert "is for --to onnx-int8" in cli(*export, "--calibrate", data, "--to", "onnx", status=2)
    assert "would be lost" in cli(*export, "--calibrate", data, "--out", data, status=2)
    assert not (tmp_path / "8.onnx").exists()
    printed = cli(*export, "--calibrate", data, "--batch", 7)
    assert [line.split()[0] for line in printed.splitlines()] == ["wrote", "agreement", "size", "latency"]
    assert onnx.load(tmp_path / "8.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_value == 7


def test_a_file_that_strays_is_not_written(fashion, cli, tmp_path, monkeypatch):
    taught(fashion, "mlp").save(tmp_path / "cam.ecl")
    quantised = int8._quantised
    monkeypatch.setattr(
        int8, "_quantised", lambda model, images, *rest: quantised(model, images // 20, *rest)
    )
    assert "logits differ" in cli(
        "export", tmp_path / "cam.ecl", "--to", "onnx-int8", "--out", tmp_path / "8.onnx", status=1
    )
    assert not (tmp_path / "8.onnx").exists()


@pytest.mark.slow
def test_weights_rounded_together_stray_less_than_each_to_its_nearest(fashion, monkeypatch):
    learner, (images, _) = taught(fashion, "compact"), shrunk(fashion.test)
    expected = np.concatenate([*learner.view.logits(images[100:300])])

    def error():
        model = float_model(learner, None, None, for_int8=True)
        rounding.round_weights(model, feeds(images[:100], 1))
        weights = onnx.numpy_helper.to_array(model.graph.initializer[0]).reshape(24, -1)
        levels = rounding.LEVELS * weights / np.abs(weights).max(axis=1, keepdims=True)
        np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
        return np.square(run_onnx(model.SerializeToString(), images[100:300], 50) - expected).mean()

    together = error()
    monkeypatch.setattr(rounding, "DAMPING", 1e9)  # no weight then makes up for another
    assert together < error() / 1.5
