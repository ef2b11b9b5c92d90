"""Everything that a release made public is still there, and takes what it took."""

import json
import re
from pathlib import Path

import pytest
import surface
from stored_files import SHAPE, task

import edgecl
from edgecl.cli.parser import make_parser

RELEASED = json.loads((Path(__file__).parent / "65ced45/surface.json").read_text())
# A value that the release took, for each flag that takes neither a choice nor "2".
VALUES = {"--input": "1x8x8", "--set": "crop=0", "--min-confidence": "60%", "--time": "90s"}


@pytest.fixture(scope="module")
def now():
    return surface.surface()


@pytest.mark.parametrize("kind", ["names", "recipe fields"])
def test_no_name_is_gone(kind, now):
    assert set(RELEASED[kind]) - set(now[kind]) == set()


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_a_function_keeps_its_arguments_and_their_defaults_and_a_new_one_is_optional(name, now):
    released, current = RELEASED["functions"][name], now["functions"][name]
    positional = [each for each in released if each[1] != "KEYWORD_ONLY"]
    assert current[: len(positional)] == positional
    assert [each for each in released if each not in current] == []
    assert [each for each in current if each not in released and each[2] is None] == []


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_keeps_its_options_and_a_new_one_is_optional(command, now):
    released, current = RELEASED["commands"][command], now["commands"][command]
    assert released.keys() - current.keys() == set()
    for flag, then in released.items():
        assert current[flag]["nargs"] == then["nargs"], flag
        assert current[flag]["required"] <= then["required"], flag
        assert set(then["choices"]) <= set(current[flag]["choices"]), flag
        assert then["choices"] or not current[flag]["choices"], flag
    assert [flag for flag in current.keys() - released.keys() if current[flag]["required"]] == []


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_each_flag_is_still_read_with_each_of_its_choices(command):
    parser, released = make_parser(), RELEASED["commands"][command]
    flags = {flag: then for flag, then in released.items() if flag.startswith("--") and flag != "--help"}
    needed = ["path" for name, then in released.items() if then["required"] and not name.startswith("-")]
    needed += [f"{flag}=path" for flag, then in flags.items() if then["required"]]
    without = parser.parse_args([command, *needed])
    for flag, then in flags.items():
        count = then["nargs"] if isinstance(then["nargs"], int) else 1
        values = then["choices"] or [VALUES.get(flag, "2")]
        read = [parser.parse_args([command, *needed, flag, *[value] * count]) for value in values]
        assert any(options != without for options in read), flag


def test_the_c_header_keeps_its_calls_structures_and_statuses(now):
    def without_spaces(declarations):
        return {re.sub(r"\s", "", each) for each in declarations}

    assert without_spaces(RELEASED["edgecl.h"]) - without_spaces(now["edgecl.h"]) == set()


def test_a_program_that_names_every_released_argument_runs(tmp_path):
    limits = edgecl.Limits(ram="1MiB", buffer="4KB", macs="1M", buffer_examples=12)
    assert edgecl.Limits(**limits.arguments()).buffer_bytes == 4000
    learner = edgecl.Learner(
        input_shape=SHAPE,
        max_classes=5,
        seed=1,
        limits=limits,
        model="mlp",
        preset="ess-mnist",
        recipe={"width": 16, "batch": 3},
    )
    (first, first_labels), (images, labels) = task(0), task(1)
    learner.learn_task(
        images=first, labels=first_labels, base=True, resume=None, accelerator=False, progress=False
    )
    learner.learn(images=images, labels=labels)
    learner.flush()
    assert learner.rehearse(steps=40) == 40
    learner.rename_class(label=3, new=7)
    learner.remove_class(label=0)
    learner.save(path=tmp_path / "cam.ecl")
    learner = edgecl.load(path=tmp_path / "cam.ecl")
    assert (learner.input_shape, learner.classes, learner.recipe["steps"]) == (SHAPE, [1, 2, 7], 4)
    assert learner.predict(images=images[::10], task=None, min_confidence=0.1) == [2, 7]
    assert (learner.warnings(), learner.usage().buffer_examples) == ([], 9)
    edgecl.export_onnx(learner=learner, path=tmp_path / "cam.onnx", batch=2, task=None)
    assert (tmp_path / "cam.onnx").stat().st_size > 1000
    assert edgecl.DoesNotFit(message="too large", needed={"ram": 1}).needed == {"ram": 1}
