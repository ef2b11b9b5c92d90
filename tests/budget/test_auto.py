"""`--model auto`."""

import json
from collections import defaultdict
from dataclasses import asdict, replace

import pytest
from metered import check_stream_under_meter
from streams import patterns

import edgecl
from edgecl import DoesNotFit, InputError, Limits
from edgecl.budget.arena import planned_ram
from edgecl.budget.auto import accuracy_gain
from edgecl.budget.choosing import Chooser
from edgecl.budget.fit import candidates, fit
from edgecl.methods.registry import METHODS

CIFAR = (3, 32, 32)


def chosen(fields=None, shape=CIFAR, **limits):
    return fit({"model": "auto"} | (fields or {}), shape, 10, Limits(**limits), METHODS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("held", "name", "values"),
    [
        ({"macs": "30M"}, "ram", ["160KiB", "200KiB", "512KiB", "1MiB", "3MiB", "8MiB", None]),
        ({"ram": "2MiB"}, "macs", ["200K", "1M", "5M", "20M", "100M", "330M", None]),
    ],
)
def test_more_budget_never_gives_a_worse_recipe(held, name, values):
    worths = []
    for value in values:
        limits, costs = Limits(**held, **{name: value}), chosen(**held, **{name: value})
        assert costs.ram_bytes <= (limits.ram_bytes or costs.ram_bytes)
        assert costs.macs_per_image <= (limits.macs_per_image or costs.macs_per_image)
        worths.append(accuracy_gain(costs.recipe, CIFAR))
    assert worths == sorted(worths)
    assert len(set(worths)) >= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "limits", "in_c"),
    [
        ({}, {"ram": "700KiB", "macs": "20M"}, False),
        ({"steps": 2}, {"ram": "150KiB", "buffer": "30KB"}, True),
        ({"average": 0}, {"ram": "1MiB", "macs": "900K"}, True),
        ({"pretrained": "a.safetensors", "store": "latent"}, {"ram": "6MiB", "macs": "200M"}, False),
    ],
)
def test_it_chooses_what_counting_every_recipe_would_and_counts_few(fields, limits, in_c):
    chooser = Chooser({"model": "auto"} | fields, CIFAR, 10, Limits(**limits), METHODS, bool, in_c)
    best, places = chooser.best(), range(len(chooser.choices))
    assert chooser._costs.cache_info().misses < len(places) / 3

    def gain(place):
        return accuracy_gain(replace(chooser._costs(place).recipe, train_share=chooser._share(place)), CIFAR)

    first = next(
        filter(chooser._plan, sorted(filter(chooser._share, places), key=lambda place: -gain(place)))
    )
    assert best.recipe == replace(chooser.recipe(first), train_share=chooser._share(first))
    assert best.plan == chooser._plan(first)


@pytest.mark.slow
@pytest.mark.parametrize("in_c", [False, True])
@pytest.mark.parametrize("model", ["compact-max", "reduced-resnet18", "mlp"])
def test_a_smaller_batch_never_needs_more_ram(model, in_c):
    """Fitting relies on it, to leave the larger ones uncounted."""
    families = defaultdict(list)
    for costs in candidates({"model": model, "width": 6}, CIFAR, 10, Limits(), METHODS, in_c):
        families[costs.plan, costs.recipe.select, costs.recipe.average].append(planned_ram(costs))
    assert all(sizes == sorted(sizes, reverse=True) and len(sizes) > 3 for sizes in families.values())


@pytest.mark.slow
def test_a_larger_buffer_gets_a_higher_quality():
    qualities = [chosen(buffer=size).recipe.quality for size in ("10KB", "100KB", "3MB")]
    assert qualities == sorted(set(qualities))


@pytest.mark.slow
def test_fields_that_are_set_stay():
    fields = {"width": 10, "batch": 5, "replay": 3, "quality": 77, "select": "ess", "steps": 1, "average": 0}
    assert asdict(chosen(fields, ram="2MiB").recipe).items() >= fields.items()
    assert chosen({"method": "finetune"}, ram="1MiB").recipe.replay == 0
    assert chosen({"epochs": 3}, macs="20M").macs_per_image <= 20_000_000


@pytest.mark.slow
def test_images_too_small_for_pooling_get_the_mlp():
    recipe = chosen(shape=(1, 4, 6)).recipe
    assert recipe.model == "mlp"
    assert recipe.width >= 48


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ram", "macs"])
def test_a_refusal_names_the_smallest_value(name):
    with pytest.raises(DoesNotFit) as refusal:
        chosen(**{name: 10})
    least = refusal.value.needed[name]
    chosen(**{name: least})
    with pytest.raises(DoesNotFit):
        chosen(**{name: least - 1})


def test_recipes_whose_macs_follow_the_task_need_a_named_model():
    with pytest.raises(InputError, match="name a model"):
        chosen({"method": "joint"})


@pytest.mark.slow
@pytest.mark.parametrize(("ram", "macs"), [("1MiB", "20M"), ("512KiB", "30M"), ("8MiB", "330M")])
def test_what_it_picks_keeps_the_limits(ram, macs):
    limits = Limits(ram=ram, buffer="100KB", macs=macs)
    learner, _ = check_stream_under_meter(CIFAR, 10, limits, {"model": "auto"}, *patterns(24, CIFAR))
    assert learner.recipe["model"] == "compact-max"


@pytest.mark.slow
def test_the_commands_agree_on_the_choice_and_name_it(cli, small_npz, tmp_path):
    options = ("--model", "auto", "--ram", "600KiB", "--macs", "8M", "--max-classes", 10)
    config = json.loads(cli("profile", "--input", "1x28x28", *options, "--json"))["config"]
    report = json.loads(cli("run", small_npz, *options, "--out", tmp_path, "--json"))
    assert report["config"].items() >= config.items()
    assert report["metrics"]["final_accuracy"] > 0.4
    for _ in range(2):
        assert "compact-max of width" in cli("learn", tmp_path / "cam.ecl", small_npz, *options)
    assert edgecl.load(tmp_path / "cam.ecl").recipe == config
    assert "name a network" in cli("forgetting", "--model", "auto", "--out", tmp_path, status=2)


@pytest.mark.slow
def test_a_small_flash_gets_a_narrower_network(cli, tmp_path):
    (tmp_path / "board.toml").write_text('ram = "32MiB"\nflash = "2MiB"')
    found = json.loads(cli("profile", "--model", "auto", "--device", tmp_path / "board.toml", "--json"))
    assert found["flash_bytes"] <= 2**21
    assert 8 < found["config"]["width"] < chosen().recipe.width
