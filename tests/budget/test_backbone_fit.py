"""Fitting a backbone to the limits."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecl import DoesNotFit, InputError, Learner, Limits
from edgecl.budget.allowance import Allowance
from edgecl.budget.backbone_request import BackboneRequest
from edgecl.budget.devices import built_in_devices, find_device
from edgecl.models.backbones.shipped import RANKED

NRF = find_device("nrf52840")


def fitted(backbone="auto", classes=10, shape=None, **limits):
    return BackboneRequest({"backbone": backbone}, shape, classes, **limits).fit()


def place_of(plan):
    return [(choice.cut, choice.side) for choice in RANKED].index(
        (plan.recipe.backbone_cut, plan.recipe.backbone_side)
    )


@pytest.mark.slow
@given(
    ram=st.integers(10_000, 300_000),
    program_flash=st.integers(40_000, 600_000),
    macs=st.integers(500_000, 50_000_000),
    classes=st.integers(2, 60),
)
def test_auto_keeps_every_limit_or_names_values_that_would_do(ram, program_flash, macs, classes):
    limits = {"ram": ram, "program_flash": program_flash, "macs": macs}
    try:
        plan, needed = fitted(classes=classes, **limits), {}
    except DoesNotFit as refusal:
        plan, needed = fitted(classes=classes, **limits | refusal.needed), refusal.needed
    assert all(least > limits[name] for name, least in needed.items())
    limits |= needed
    assert plan.ram_bytes <= limits["ram"]
    assert sum(plan.program_flash().values()) <= limits["program_flash"]
    assert plan.head.least_macs <= limits["macs"]
    assert plan.head.buffer_bytes <= 300_000


@pytest.mark.parametrize("name", ["ram", "program_flash", "macs"])
def test_a_refusal_names_the_least_value(name):
    with pytest.raises(DoesNotFit) as refusal:
        fitted("mobilenetv3-small", **{name: 1000})
    ((faulty, least),) = refusal.value.needed.items()
    assert faulty == name
    assert f"{least:,}" in str(refusal.value)
    fitted("mobilenetv3-small", **{name: least})
    with pytest.raises(DoesNotFit):
        fitted("mobilenetv3-small", **{name: least - 1})


def test_auto_takes_the_best_without_limits_and_less_under_each():
    assert place_of(fitted()) == 0
    for limits in ({"ram": 100_000}, {"macs": 5_000_000}, {"program_flash": 200_000}):
        assert place_of(fitted(**limits)) > 0


def test_weights_take_ram_only_where_the_device_cannot_read_them_in_place():
    roomy = replace(NRF, ram=2**20)
    in_flash, in_ram = (
        fitted("mobilenetv3-small", device=replace(roomy, frozen_in=place)) for place in ("flash", "ram")
    )
    assert in_ram.ram_bytes - in_flash.ram_bytes == in_flash.backbone.weight_bytes > in_flash.ram_bytes


@pytest.mark.parametrize("device", built_in_devices().values(), ids=lambda device: device.name)
def test_on_every_device_auto_leaves_room_for_an_image_and_for_exporting_a_full_buffer(device):
    plan = fitted(device=device)
    head, (channels, height, width) = plan.head, plan.backbone.input_shape
    assert plan.ram_bytes + head.buffer_ram + channels * height * width <= device.ram - device.reserve
    assert not Allowance(device=device).flash_shortfall(plan.flash(device.sector, head.slots))
    assert plan.limits.buffer_bytes <= 300_000
    assert plan.limits.buffer_bytes >= 150_000 or head.slots >= 20 * head.max_classes


def test_the_default_buffer_is_what_a_small_flash_leaves_and_the_log_takes_little_more():
    device = replace(NRF, flash=800_000, reserve_flash=0)
    plan = fitted("mobilenetv3-small", device=device)
    assert plan.limits.buffer_bytes < 200_000
    larger = replace(plan, head=replace(plan.head, slots=plan.head.slots + 1))
    assert sum(larger.flash(4096, larger.head.slots).values()) > device.flash
    assert sum(plan.head.data_flash().values()) < 1.15 * plan.head.buffer_bytes + 8 * 4096
    with pytest.raises(DoesNotFit, match="of flash"):
        fitted("mobilenetv3-small", device=device, buffer=500_000)


def test_small_images_are_enlarged_as_far_as_the_limits_allow():
    assert fitted("mobilenetv3-small", shape=(1, 28, 28)).recipe.enlarge == 3
    assert fitted("mobilenetv3-small", shape=(1, 28, 28), macs=4_500_000).recipe.enlarge == 2


def test_limits_take_a_device_for_either_kind_of_learner(cli):
    for how, options in [
        ({"backbone": "auto"}, ["--backbone", "auto"]),
        ({"model": "compact"}, ["--model", "compact"]),
    ]:
        learner = Learner(limits=Limits(device="portenta-h7", macs="30M"), **how)
        profile = json.loads(cli("profile", "--device", "portenta-h7", "--macs", "30M", "--json", *options))
        assert (learner.recipe, learner.view.limits.as_dict()) == (profile["config"], profile["limits"])
    with pytest.raises(InputError, match="nrf52840"):
        Limits(device="nrf")
