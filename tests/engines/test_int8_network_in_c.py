"""The int8 network in C against NumPy, on every kind of kernel, and the bounds that the budget has for it."""

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from bench.network_in_c import KERNEL_SOURCES, Kernels
from edgecl.budget.cores import CORES, CORTEX_M
from edgecl.budget.head import STACK_BYTES
from edgecl.budget.int8_placement import KERNEL_CODE_BYTES, place_network
from edgecl.engines.c.toolchain import FLAGS, INCLUDES, Toolchain, host_toolchain, predefined_macros
from edgecl.firmware_sim.build import ARM_COMPILER, arm_toolchain, toolchain_for
from edgecl.models.backbones.int8_layers import KINDS
from edgecl.models.backbones.shipped import CUTS, shipped
from tests.in_c import needs, needs_qemu, needs_riscv, sanitised
from tests.int8_networks import extreme_network, noise, odd_network

pytestmark = [needs("cc"), pytest.mark.slow]

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion", "-Werror")
ODD_SEEDS = (0, 1, 2, 3)
LINUX_COMPILER = "aarch64-linux-gnu-gcc"
HEAD_STACK_BYTES = 512  # left for the calls of the head that the network runs under


@cache
def examples():
    """Networks, with their images and features."""
    networks = [*map(odd_network, ODD_SEEDS), extreme_network(), shipped("2.0+", (1, 37, 50))]
    return [(network, noise(network, 2), network.embed(noise(network, 2))) for network in networks]


def check_examples(kernels):
    runs = [kernels.embed(network, images) for network, images, _ in examples()]
    for run, (network, _, features) in zip(runs, examples(), strict=True):
        assert np.array_equal(run.features, features), network.name
    return runs


def section_sizes(file):
    """Constants and instructions, then data, then zeroed data."""
    listing = subprocess.check_output(["arm-none-eabi-size", file], text=True)
    return tuple(map(int, listing.splitlines()[1].split()[:3]))


def test_the_examples_have_every_kind_of_layer_and_run_by_rows():
    layers = [layer for network, _, _ in examples() for layer in network.layers]
    assert {layer.kind for layer in layers} == set(KINDS)
    assert any(layer.hard_swish for layer in layers)
    by_rows = [
        layer.kind
        for network, _, _ in examples()
        for layer, rows, shape in zip(
            network.layers, place_network(network).rows, network.shapes[1:], strict=True
        )
        if rows < shape[1]
    ]
    assert {"conv", "depthwise"} <= set(by_rows)
    assert all((features[0] != features[1]).any() for _, _, features in examples())


@pytest.mark.parametrize("flags", [(), ("-DEDGECL_PLAIN",)], ids=["vectors", "plain"])
def test_the_host_gives_the_bits_of_numpy_under_sanitizers(flags):
    with Kernels(sanitised().with_flags(*flags)) as kernels:
        check_examples(kernels)


def test_every_shipped_cut_gives_the_bits_of_numpy():
    with Kernels(host_toolchain()) as kernels:
        for cut, side in zip(CUTS, (16, 50, 64, 96, 128), strict=True):
            network = shipped(cut, (3, side, side))
            images = noise(network, 2)
            assert np.array_equal(kernels.embed(network, images).features, network.embed(images)), cut


@needs_qemu
@pytest.mark.parametrize(
    ("core", "most_a_mac"),
    [("m4f", 1.75), ("m33", 1.75), ("m7", 1.75), ("m55", 0.7), pytest.param("rv32", 5.5, marks=needs_riscv)],
)
def test_a_board_gives_the_bits_of_numpy_within_its_instructions_and_stack(core, most_a_mac):
    network = shipped()
    image = noise(network, 1)
    with Kernels(toolchain_for(CORES[core])) as kernels:
        runs = [*check_examples(kernels), kernels.embed(network, image)]
    assert np.array_equal(runs[-1].features, network.embed(image))
    assert 0 < runs[-1].instructions <= most_a_mac * network.macs
    assert 0 < max(run.stack_bytes for run in runs) <= STACK_BYTES - HEAD_STACK_BYTES


@needs_qemu
@pytest.mark.parametrize(
    ("core", "flags"), [("m4f", "-Os -fno-omit-frame-pointer"), ("m7", "-O3"), ("m55", "-Os"), ("m55", "-O0")]
)
def test_the_assembly_holds_under_other_flags(core, flags):
    with Kernels(arm_toolchain(CORES[core]).with_flags(*flags.split())) as kernels:
        assert max(run.stack_bytes for run in check_examples(kernels)) <= STACK_BYTES - HEAD_STACK_BYTES


@needs_qemu
@needs("clang")
@pytest.mark.parametrize("core", ["m4f", "m55"])
def test_the_assembly_holds_under_clang(core):
    newlib = Path(Toolchain((ARM_COMPILER,)).run("-print-file-name=libc.a").strip()).parents[1]
    with Kernels(arm_toolchain(CORES[core])) as kernels:
        target = ("--target=arm-none-eabi", "-fshort-enums", f"-isystem{newlib / 'include'}")
        clang = Toolchain(("clang", *kernels.toolchain.command[1:], *target))
        for source, compiled in zip(KERNEL_SOURCES, kernels.objects, strict=True):
            clang.run("-c", source, "-o", compiled)
        check_examples(kernels)


@needs(LINUX_COMPILER, "qemu-aarch64")
@pytest.mark.parametrize("architecture", ["armv8-a", "armv8.2-a+dotprod"])
def test_neon_gives_the_bits_of_numpy(architecture):
    toolchain = Toolchain((LINUX_COMPILER, *FLAGS, f"-march={architecture}", "-static"))
    assert "__ARM_NEON " in predefined_macros(toolchain)
    with Kernels(toolchain, emulator=["qemu-aarch64"]) as kernels:
        check_examples(kernels)


@needs(ARM_COMPILER)
@pytest.mark.parametrize("level", ["-O2", "-Os"])
@pytest.mark.parametrize("cpu", ["m0plus", "m3", *CORTEX_M])
def test_the_code_is_within_its_bound_and_has_no_warning_or_static_state(cpu, level, tmp_path):
    """With what it calls of the C library, such as division on a core that has none."""
    flags = (*CORES[cpu].flags, "-mfloat-abi=hard") if cpu in CORES else (f"-mcpu=cortex-{cpu}",)
    toolchain = Toolchain((ARM_COMPILER, *FLAGS, *STRICT, *flags, "-mthumb", level, *INCLUDES))
    toolchain.run(*KERNEL_SOURCES, "-nostartfiles", "-Wl,-e,ecl_network_embed", "-o", tmp_path / "code")
    code, data, zeroed = section_sizes(tmp_path / "code")
    assert 2000 < code <= KERNEL_CODE_BYTES
    assert (data, zeroed) == (0, 0)


@needs_qemu
def test_weight_bytes_is_a_close_bound_on_the_constants():
    with Kernels(arm_toolchain(CORES["m4f"]).with_flags("-Os")) as kernels:
        for network in (*(each for each, _, _ in examples()), shipped()):
            constants, data, zeroed = section_sizes(kernels.model_object(network, *STRICT))
            assert network.weight_bytes - 4 * len(network.layers) - 64 <= constants <= network.weight_bytes
            assert (data, zeroed) == (0, 0)
