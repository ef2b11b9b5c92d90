"""Recipes, limits as people write them, the ladder, and refusals."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgecl import DoesNotFit, InputError, Limits
from edgecl.budget.fit import fit
from edgecl.budget.units import BINARY, COUNTS, parse_bytes, parse_count, show
from edgecl.methods.registry import METHODS
from edgecl.recipe.defaults import complete
from edgecl.recipe.presets import gather_settings

CIFAR = (3, 32, 32)


def fitted(fields=None, **limits):
    return fit(fields or {}, CIFAR, 10, Limits(**limits), METHODS)


def recipe_of(preset=None, recipe=None, **flags):
    return complete(gather_settings(preset, recipe, flags, METHODS), CIFAR, METHODS)


def test_units():
    sizes = {
        "300KB": 300_000,
        "32MiB": 2**25,
        " 1.5 mb ": 1_500_000,
        ".5kib": 512,
        "3e5": 300_000,
        4096: 4096,
        3e5: 300_000,
    }
    assert {text: parse_bytes("ram", text) for text in sizes} == sizes
    assert [parse_count("macs", text) for text in ("330M", "1.5g", 330e6)] == [
        330_000_000,
        1_500_000_000,
        330_000_000,
    ]


@pytest.mark.parametrize("text", ["32M", "1,5MB", "-1", "", "lots", "nan", True, float("inf"), "1e999"])
def test_unclear_sizes_are_refused(text):
    with pytest.raises(InputError, match="ram must be a size"):
        Limits(ram=text)


@pytest.mark.slow
@given(st.integers(0, 10**13))
def test_a_suggested_value_is_enough_and_close(amount):
    assert amount <= parse_bytes("", show(amount, BINARY, round_up=True)) <= 1.011 * amount
    assert amount <= parse_count("", show(amount, COUNTS, round_up=True)) <= 1.011 * amount


def test_megabits_are_not_taken_for_megabytes():
    with pytest.raises(InputError, match="for bytes, write MB"):
        Limits(ram="64Mb")


def test_buffer_examples_replace_the_default_bytes():
    assert (Limits().buffer_bytes, Limits(buffer_examples=5).buffer_bytes) == (300_000, None)
    assert fitted({"store": "raw"}, buffer="10KB", buffer_examples=5).capacity.slots == 3


def test_flags_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    path = tmp_path / "recipe.toml"
    path.write_bytes(
        b'\xef\xbb\xbfPreset = "ESS-MNIST"\r\n\r\nLearning-Rate = 0.5\r\nwidth = 7\r\nflip = "yes"\r\n'
    )
    recipe = recipe_of(None, path, width="9")
    assert (recipe.steps, recipe.learning_rate, recipe.width, recipe.flip) == (4, 0.5, 9, True)
    assert recipe_of("ess-cifar10", path).steps == 1


def test_a_method_replaces_the_losses_and_keeps_the_protocol():
    assert recipe_of().prior
    assert not recipe_of(method="replay").prior
    assert not recipe_of(None, {"prior": True}, method="ace").prior
    assert recipe_of(method="ace", prior="on").prior
    finetune = recipe_of("ess-mnist", method="finetune")
    assert (finetune.model, finetune.steps, finetune.replay) == ("mlp", 4, 0)
    assert recipe_of(None, {"method": "finetune", "replay": 0}, method="ace").replay == 10


@pytest.mark.parametrize(
    ("preset", "model", "steps"), [("ess-mnist", "mlp", 4), ("ess-cifar10", "reduced-resnet18", 1)]
)
def test_the_thesis_presets_have_no_extras(preset, model, steps):
    recipe = recipe_of(preset)
    assert (recipe.model, recipe.steps, recipe.store, recipe.select) == (model, steps, "raw", "ess")
    assert (recipe.batch, recipe.replay, recipe.learning_rate) == (10, 10, 0.1)
    assert not any((recipe.prior, recipe.crop, recipe.flip, recipe.average, recipe.weight_decay))


def test_each_part_switches_off():
    recipe = recipe_of(prior="off", crop="false", flip="0", average=False, weight_decay="no")
    assert not any((recipe.prior, recipe.crop, recipe.flip, recipe.average, recipe.weight_decay))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"colour": 1}, "not a recipe field"),
        ({"batch": "2.5"}, "batch must be a whole number"),
        ({"average": True}, "average must be a whole number"),
        ({"learning_rate": "0,1"}, "learning_rate must be a number"),
        ({"learning_rate": "nan"}, "learning_rate must be a number"),
        ({"flip": "maybe"}, "true or false"),
        ({"replay": 0}, "finetune does without"),
        ({"method": "finetune", "replay": 3}, "keeps no buffer"),
        ({"crop": 32}, "less than the image's side"),
    ],
)
def test_senseless_recipes_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        recipe_of(**flags)


def test_plans_are_tried_before_the_recipe_is_lowered():
    free, roomy, tight = fitted(), fitted(ram="32MiB", macs="330M"), fitted(ram="8MiB", macs="330M")
    assert roomy.recipe == free.recipe == complete({}, CIFAR, METHODS)
    assert (str(free.plan), roomy.plan.recompute_norm_relu) == ("plain", True)
    assert tight.recipe.batch < free.recipe.batch


def test_scarce_macs_go_to_small_steps():
    assert [fitted(macs=macs).recipe.batch for macs in ("200M", "60M")] == [10, 4]


def test_the_ladder_leaves_set_fields_alone():
    recipe = fitted({"batch": 2, "average": 500, "select": "random"}, ram="11MiB", macs="100M").recipe
    assert (recipe.batch, recipe.average, recipe.select) == (2, 500, "random")
    assert recipe.train_share < 0.31
    with pytest.raises(DoesNotFit, match="RAM"):
        fitted({"batch": 10}, ram="8MiB")
    with pytest.raises(DoesNotFit, match="MACs"):
        fitted({"train_share": 1.0}, macs="100M")


@pytest.mark.slow
@settings(max_examples=30)
@given(
    fields=st.fixed_dictionaries(
        {"model": st.sampled_from(["reduced-resnet18", "compact", "mlp"])},
        optional={
            "batch": st.just(6),
            "train_share": st.sampled_from([0.3333, 1.0]),
            "select": st.just("ess"),
        },
    ),
    ram=st.sampled_from([None, 10**5, 10**6, 7 * 10**6, 10**7]),
    macs=st.sampled_from([None, 10**3, 3 * 10**5, 4 * 10**6, 33 * 10**7]),
)
def test_a_fit_is_within_the_limits_and_a_refusal_names_the_smallest_value(fields, ram, macs):
    limits, needed = {"ram": ram, "macs": macs}, {}
    try:
        costs = fitted(fields, **limits)
        assert costs.ram_bytes <= (ram or costs.ram_bytes)
        assert costs.macs_per_image <= (macs or costs.macs_per_image)
    except DoesNotFit as refusal:
        needed, alone = refusal.needed, " and " not in str(refusal)
    for name, value in needed.items():
        enough = limits | ({name: value} if alone else needed)
        fitted(fields, **enough)
        with pytest.raises(DoesNotFit):
            fitted(fields, **enough | {name: value - 1})


def test_a_buffer_must_hold_one_example():
    with pytest.raises(DoesNotFit, match="3,073 bytes"):
        fitted({"store": "raw"}, buffer=3072)
    assert fitted({"store": "raw"}, buffer=3073).capacity.slots == 1
    assert fitted({"method": "finetune"}, buffer=0).capacity is None
    with pytest.raises(InputError, match="at most 1,000,000,000 bytes"):
        fitted(buffer="2GB")
