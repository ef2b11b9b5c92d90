"""A method from outside the package: by `register_method`, by an entry point, and in a state file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from photos import photo_folder
from streams import patterns, state_bytes

import edgecl
from edgecl import plugin
from edgecl.methods.registry import METHODS
from edgecl.support.state import encode_state, read_state

pytestmark = pytest.mark.usefixtures("own_registry")

EXAMPLE = Path(__file__).parents[2] / "examples/own_method.py"
SHAPE = (1, 8, 8)
SMALL = {"model": "mlp", "width": 8, "batch": 4}


class DampedTrainer(plugin.Trainer):
    def loss_gradient(self, logits, targets):
        return super().loss_gradient(logits, targets).mul_(self.options["damping"])


class Damped(plugin.Method):
    name = "damped"
    options = {"damping": plugin.Option("scales the loss", 0.5, within=(0, 1))}  # noqa: RUF012

    def trainer(self):
        return DampedTrainer


def taught(**recipe):
    learner = edgecl.Learner(SHAPE, 4, recipe=SMALL | recipe)
    learner.learn(*patterns(22, SHAPE))
    return learner


def head_of(learner):
    return learner.view.state()["weights"]["head.weight"].tolist()


def test_its_own_option_has_a_default_reaches_its_trainer_and_is_saved(tmp_path):
    assert plugin.register_method(Damped) is Damped
    plain, halved = taught(method="replay"), taught(method="damped")
    assert halved.recipe["damping"] == 0.5
    assert head_of(taught(method="damped", damping=1)) == head_of(plain) != head_of(halved)
    taught(method="damped", damping="0.25").save(tmp_path / "cam.ecl")
    assert edgecl.load(tmp_path / "cam.ecl").recipe["damping"] == 0.25


def test_its_own_option_is_checked_and_belongs_to_no_other_method():
    plugin.register_method(Damped)
    with pytest.raises(edgecl.InputError, match="damping must be a number from 0 to 1"):
        taught(method="damped", damping=2)
    with pytest.raises(edgecl.InputError, match="'damping' is not a recipe field"):
        taught(method="replay", damping=1)
    assert "damping" not in taught(method="replay").recipe


def test_a_files_option_gives_way_with_its_method(cli, tmp_path):
    plugin.register_method(Damped)
    (tmp_path / "recipe.toml").write_text('Damping = 0.1\nmethod = "Damped"\nmodel = "mlp"\n')
    options = ("profile", "--config", tmp_path / "recipe.toml", "--json")
    assert json.loads(cli(*options))["config"]["damping"] == 0.1
    assert json.loads(cli(*options, "--set", "damping=0.2"))["config"]["damping"] == 0.2
    assert "damping" not in json.loads(cli(*options, "--method", "ace"))["config"]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({}, "needs a name"),
        ({"name": "Mine"}, "in lower case"),
        ({"name": "ewc"}, "built-in"),
        ({"name": "mine", "options": {"batch": plugin.Option("", 1)}}, "no recipe field has"),
        ({"name": "mine", "options": {"my-rate": plugin.Option("", 1)}}, "without hyphens"),
        ({"name": "mine", "options": {"rate": 0.5}}, "must be an Option"),
    ],
)
def test_a_method_that_could_not_be_named_in_a_recipe_is_refused(attributes, cause):
    with pytest.raises(edgecl.InputError, match=cause):
        plugin.register_method(type("Mine", (plugin.Method,), attributes))
    assert not METHODS.has("mine")


@pytest.mark.parametrize("wrong", [Damped(), DampedTrainer, "damped"], ids=["instance", "trainer", "name"])
def test_only_a_methods_class_is_registered(wrong):
    with pytest.raises(edgecl.InputError, match="takes a subclass"):
        plugin.register_method(wrong)


def test_the_c_engine_refuses_it_by_name():
    plugin.register_method(Damped)
    with pytest.raises(edgecl.InputError, match="does not have the method damped"):
        edgecl.Learner(SHAPE, recipe=SMALL | {"method": "damped"}, engine="c")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "name"), [("method", "absent"), ("method", "os:getcwd"), ("select", "absent")]
)
def test_a_state_that_names_an_unknown_method_is_refused_and_left_as_it_is(field, name, cli, tmp_path):
    path, photos = tmp_path / "cam.ecl", photo_folder(tmp_path / "photos", count=1)
    taught().save(path)
    _, state = read_state(path)
    state["recipe"][field] = name
    path.write_bytes(before := encode_state(state))
    with pytest.raises(edgecl.InputError, match=f"cam.ecl: .*'{name}'"):
        edgecl.load(path)
    for command, *rest in (
        ("inspect",),
        ("predict", photos),
        ("predict", photos, "--engine", "c"),
        ("learn", photos),
        ("classes", "--remove", 0),
        ("export", "--out", tmp_path / "cam.onnx"),
    ):
        assert f"'{name}'" in cli(command, path, *rest, status=2)
    assert path.read_bytes() == before


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package with the example's module and one entry point, as pip would."""

    def lay_out(entry_point):
        (record := tmp_path / "site/own_method-1.0.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text("Metadata-Version: 2.1\nName: own-method\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[edgecl.methods]\n{entry_point}\n")
        shutil.copy(EXAMPLE, tmp_path / "site")
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield lay_out
    sys.modules.pop("own_method", None)


def test_an_entry_point_gives_the_command_line_a_method(install, cli, tmp_path):
    state, photos = tmp_path / "cam.ecl", photo_folder(tmp_path / "photos")
    options = ("--method", "margin", "--set", "margin=0.5", "--model", "mlp", "--input", "3x8x8")
    assert "not 'margin'" in cli("learn", state, photos, *options, status=2)
    install("margin = own_method:Margin")
    assert ", margin, not 'margni'" in cli("profile", "--method", "margni", status=2)
    assert "class counts" in cli("profile", *options)
    cli("learn", state, photos, *options)
    cli("classes", state, "--remove", "stork")
    saved = read_state(state)[1]
    assert saved["recipe"]["margin"] == 0.5
    assert saved["method"]["counts"][:3].tolist() == [10, 10, 0]
    assert "prior must be off" in cli("profile", *options, "--set", "prior=on", status=2)


@pytest.mark.parametrize(
    ("entry_point", "cause"),
    [
        ("mine = no_such_module:Mine", "No module named"),
        ("mine = own_method:Mine", "has no attribute"),
        ("mine = own_method:Margin", "its name is 'margin'"),
    ],
)
def test_a_broken_entry_point_gets_one_line_and_harms_no_other_method(entry_point, cause, install, cli):
    install(entry_point)
    error = cli("profile", "--model", "mlp", "--method", "mine", status=2)
    assert "method mine could not be loaded" in error
    assert cause in error
    assert "FITS" in cli("profile", "--model", "mlp", "--method", "ace")


@pytest.mark.slow
def test_the_example_learns_and_its_state_opens_only_where_its_method_is(install, cli, tmp_path):
    state = tmp_path / "own.ecl"
    done = subprocess.run([sys.executable, EXAMPLE, state], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.splitlines()[-1].partition("%")[0]) > 60  # finetune has 20
    assert "'margin'" in cli("inspect", state, status=2)
    install("margin = own_method:Margin")
    assert "margin" in cli("inspect", state)
    assert state_bytes(edgecl.load(state), tmp_path) == state.read_bytes()
