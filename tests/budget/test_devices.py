"""What a profile keeps back, program flash, the default buffer, and the limits of stored learners."""

import json

import numpy as np
import pytest
from in_c import needs

import edgecl
from edgecl import DoesNotFit, InputError, Learner, Limits
from edgecl.budget.allowance import Allowance, program_bytes
from edgecl.budget.devices import built_in_devices, find_device
from edgecl.budget.flash import flash_needed
from edgecl.learner.request import Request

K = 1024
TINY = {"model": "compact", "width": 4, "batch": 2}
TINY_OPTIONS = ("--model", "compact", "--width", 4, "--set", "batch=2")


def request(settings=TINY, in_c=False, **limits):
    return Request(settings, (3, 32, 32), 10, in_c, **limits)


def test_every_profile_keeps_room_for_an_application():
    for device in built_in_devices().values():
        assert device.reserve >= 16 * K
        assert device.flash is None or device.reserve_flash >= 64 * K


@pytest.mark.parametrize("how", [{"recipe": TINY}, {"backbone": "mobilenetv3-small"}], ids=str)
def test_a_reserve_replaces_the_default_and_may_be_0(how):
    def ram(**limits):
        return Learner(limits=Limits(**limits), **how).view.limits.ram_bytes

    assert [ram(device="rp2350", reserve=size) for size in (None, 0, "1KiB")] == [496 * K, 512 * K, 511 * K]
    assert ram(device="rp2350", ram="400KiB") == ram(ram="500KiB", reserve="100KiB") == 400 * K
    with pytest.raises(InputError, match="reserve needs"):
        Limits(reserve=1)


def test_only_a_reserve_of_0_frees_the_flash():
    limits = [Allowance(device=find_device("nrf52840"), reserve=size).flash_limit for size in (None, 1, 0)]
    assert limits == [960 * K, 960 * K, 1024 * K]


@pytest.mark.parametrize("in_c", [False, True])
def test_constants_count_against_program_flash_and_not_against_the_data_flash(in_c):
    with pytest.raises(DoesNotFit, match=r"of program flash .* stm32f746's 1MiB, less 64KiB") as refusal:
        request({}, in_c, device=find_device("stm32f746")).fit()
    ((name, least),) = refusal.value.needed.items()
    assert (name, least > 4 * 1_094_750) == ("program_flash", True)
    request({}, in_c, device=find_device("stm32f746"), program_flash=least).fit()
    with pytest.raises(DoesNotFit):
        request({}, in_c, program_flash=least - 1).fit()


@pytest.mark.parametrize("limits", [{"device": find_device("nrf52840")}, {"program_flash": 250_000}], ids=len)
def test_the_default_buffer_is_what_the_flash_leaves(limits):
    settings = TINY | {"average": 0}
    asked = request(settings, True, **limits)
    size = asked.limits.buffer_bytes
    assert 100_000 < size == asked.fit().buffer_bytes < 300_000
    with pytest.raises(DoesNotFit, match="with a full buffer"):
        request(settings, True, buffer=size + 1000, **limits).fit()


@pytest.mark.slow
def test_program_flash_bounds_a_learner_from_python_and_is_stored(tmp_path):
    Learner(model="auto", limits=Limits(program_flash="300KiB")).save(tmp_path / "cam.ecl")
    view = edgecl.load(tmp_path / "cam.ecl").view
    assert view.limits.program_flash_bytes == 300 * K
    assert 295 * K < program_bytes(flash_needed(view.costs, Allowance(program_flash=1))) <= 300 * K
    assert view.recipe.width > 4


def test_a_users_profile_keeps_nothing_back_and_has_one_flash(cli, tmp_path):
    (board := tmp_path / "board.toml").write_text('ram = "2MiB"\nflash = "2MiB"')
    found = json.loads(cli("profile", *TINY_OPTIONS, "--device", board, "--json"))
    assert (found["limits"]["ram_bytes"], found["limits"]["buffer_bytes"]) == (2 * K * K - 300_000, 300_000)
    assert [*found["flash"]] == ["model, in two checkpoints", "buffer, in two checkpoints"]
    assert Allowance(device=find_device(str(board))).flash_limit == 2 * K * K
    board.write_text("ram = 1\nram_section = '\"))); int x; //'")
    assert "linker section" in cli("profile", "--device", board, status=2)


@pytest.fixture
def data(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x_train=images, y_train=[0, 1] * 4, x_test=images, y_test=[0, 1] * 4)
    return tmp_path / "data.npz"


# The RAM limits that release 65ced45 stored for `--device NAME --buffer 20KB`, with these further options.
@pytest.mark.parametrize(
    ("options", "ram"),
    [
        ("rp2350", 532_480),
        ("rp2350 --reserve 64KiB", 466_944),
        ("teensy41", 524_288),
        ("nrf52840", 262_144),
        ("portenta-h7", 8_368_608),
        ("openmv-h7-plus", 33_534_432),
        ("stm32n6", 33_534_432),
    ],
)
def test_a_stored_learner_learns_on_when_its_device_is_named_again(options, ram, data, cli, tmp_path):
    Learner(recipe=TINY, limits=Limits(ram=ram, buffer="20KB")).save(state := tmp_path / "cam.ecl")
    cli("learn", state, data, "--device", *options.split())
    assert edgecl.load(state).view.limits.ram_bytes == ram
    assert "cannot be changed" in cli("learn", state, data, "--device", "pi-zero-2w", status=2)


def test_a_new_learner_keeps_its_buffer_and_a_reserve_of_0(data, cli, tmp_path):
    for name, reserve in (("nrf52840", ()), ("rp2350", ("--reserve", 0))):
        cli("learn", state := tmp_path / name, data, *TINY_OPTIONS, "--device", name, *reserve)
        before = edgecl.load(state).view.limits
        cli("learn", state, data, "--device", name)
        assert edgecl.load(state).view.limits == before


@needs("cc")
@pytest.mark.slow
def test_a_stored_learner_that_fills_its_device_is_exported_and_simulated_with_a_warning(data, cli, tmp_path):
    recipe = {"model": "mlp", "width": 16, "batch": 3, "replay": 3, "average": 3000}
    limits = Limits(ram="520KiB", buffer="20KB")
    Learner(recipe=recipe, limits=limits, engine="c").save(state := tmp_path / "cam.ecl")
    found = json.loads(
        cli("export", state, "--to", "c", "--device", "rp2350", "--out", tmp_path / "c", "--json")
    )
    assert 496 * K < found["ram_bytes"] <= 520 * K
    assert "may not link" in found["warnings"][0]
    options = ("--state", state, "--device", "rp2350", "--tasks", 1, "--out", tmp_path / "out", "--json")
    assert json.loads(cli("simulate", data, *options))["limits"]["ram_bytes"] == 520 * K
