import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from streams import patterns

import edgecl
from edgecl.errors import ExportMismatch
from edgecl.export import graph
from edgecl.export.runtime import run_onnx

NAMES = ['a "b"', "<c>", "é"]


def taught(model, shape=(3, 13, 18)):
    learner, (images, labels) = (
        edgecl.Learner(shape, recipe={"model": model, "width": 5}),
        patterns(150, shape, 3),
    )
    learner.learn(images, [NAMES[label] for label in labels])
    return learner, images


def sides(value):
    return [side.dim_param or side.dim_value for side in value.type.tensor_type.shape.dim]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 13, 18), (1, 28, 28)])
@pytest.mark.parametrize("model", ["reduced-resnet18", "compact", "compact-max", "mlp"])
def test_the_file_stands_alone_and_answers_as_the_learner(model, shape, tmp_path, capfd):
    learner, images = taught(model, shape)
    edgecl.export_onnx(learner, tmp_path / "cam.onnx")
    assert capfd.readouterr() == ("", "")
    (content,) = (path.read_bytes() for path in tmp_path.iterdir())
    file = onnx.load_from_string(content)
    onnx.checker.check_model(file, full_check=True)
    assert [(value.name, sides(value)) for value in (*file.graph.input, *file.graph.output)] == [
        ("images", ["batch", *shape]),
        ("logits", ["batch", 3]),
    ]
    about = {entry.key: json.loads(entry.value) for entry in file.metadata_props}
    assert about.keys() == {"classes", "preprocessing", "test_photo", "test_logits"}
    assert about["classes"] == NAMES
    assert (file.opset_import[0].version, file.ir_version) == (14, 7)
    assert b".py" not in content
    for batch in (1, 7):
        logits = run_onnx(content, images, batch)
        np.testing.assert_allclose(logits, np.concatenate(list(learner.view.logits(images))), atol=1e-4)
        assert [NAMES[output] for output in logits.argmax(axis=1)] == learner.predict(images)


def test_a_fixed_batch(tmp_path):
    learner, images = taught("mlp")
    edgecl.export_onnx(learner, tmp_path / "one.onnx", batch=1)
    file = onnx.load(tmp_path / "one.onnx")
    assert sides(file.graph.input[0]) == [1, 3, 13, 18]
    (logits,) = ReferenceEvaluator(file).run(
        None, {"images": images[:1].transpose(0, 3, 1, 2) / np.float32(255)}
    )
    np.testing.assert_allclose(logits, next(learner.view.logits(images[:1])), atol=1e-4)
    with pytest.raises(edgecl.InputError, match="batch"):
        edgecl.export_onnx(learner, tmp_path / "none.onnx", batch=0)


def test_a_file_that_disagrees_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "NORM_EPSILON", 0.01)
    with pytest.raises(ExportMismatch):
        edgecl.export_onnx(taught("compact")[0], tmp_path / "wrong.onnx")
    assert not list(tmp_path.iterdir())
