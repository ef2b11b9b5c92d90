"""Each kernel, forward and backward, against autograd: the plain twin, and each vector width of this host."""

import ctypes

import numpy as np
import pytest
import torch
from in_c import needs
from torch.nn import functional

from edgecl.engines.c.toolchain import LIBRARY, host_toolchain, predefined_macros
from edgecl.engines.pytorch import packing

pytestmark = [needs("cc"), pytest.mark.slow]

FILES = (
    "conv",
    "conv_plain",
    "winograd",
    "bands",
    "multiply",
    "norm",
    "pooling",
    "elementwise",
    "packing",
    "slice",
    "numbers",
)
VARIANTS = {
    "plain": ["-DEDGECL_PLAIN"],
    "scalar": ["-DEDGECL_SCALAR"],
    "four lanes": ["-U__AVX512F__", "-U__AVX2__"],
    "at most eight": ["-mno-avx512f"],
    "widest": [],
}


class Layer(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("input", 3 * ctypes.c_int),
        ("output", 3 * ctypes.c_int),
        ("kernel", ctypes.c_int),
        ("stride", ctypes.c_int),
        ("flags", 3 * ctypes.c_bool),
        ("places", 2 * ctypes.c_uint32),
        ("gain", ctypes.c_float),
    )


class Range(ctypes.Structure):
    _fields_ = (("start", ctypes.c_int), ("end", ctypes.c_int))


class Idle(ctypes.Structure):
    _fields_ = (("floats", ctypes.c_void_p), ("count", ctypes.c_ssize_t))


@pytest.fixture(scope="module", params=VARIANTS)
def call(request, tmp_path_factory):
    """Calls `ecl_<name>` with tensors, numbers and structures, and then a null slice."""
    toolchain = host_toolchain()
    if request.param == "at most eight" and "__AVX512F__" not in predefined_macros(toolchain):
        pytest.skip("the widest has no more")
    path = tmp_path_factory.mktemp("kernels") / "kernels.so"
    sources = [LIBRARY / "src" / f"{name}.c" for name in FILES]
    toolchain.run(*VARIANTS[request.param], "-shared", "-fPIC", *sources, "-lm", "-o", path)
    library = ctypes.CDLL(str(path))

    def as_c(value):
        if isinstance(value, torch.Tensor):
            assert value.is_contiguous()
            return ctypes.c_void_p(value.data_ptr())
        if isinstance(value, Layer):
            return ctypes.byref(value)
        return ctypes.c_float(value) if isinstance(value, float) else value

    def call(name, *arguments):
        if name.startswith(("winograd", "bands")):
            if request.param in ("plain", "scalar"):
                pytest.skip("it needs vectors")
            getattr(library, f"ecl_{name}").restype = ctypes.c_bool
        return getattr(library, f"ecl_{name}")(*map(as_c, arguments), None)

    return call


def rows(tensor):
    """(N, C, H, W) -> (H, N, W, C), a copy."""
    return tensor.detach().permute(2, 0, 3, 1).clone(memory_format=torch.contiguous_format)


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).requires_grad_()


def layer_for(x, y, kernel=0, stride=0):
    return Layer(0, tuple(x.shape[1:]), tuple(y.shape[1:]), kernel, stride, gain=1.0)


def unwritten(tensor):
    return torch.full_like(rows(tensor), torch.nan)


def close(found, expected):
    torch.testing.assert_close(
        found, expected.detach(), rtol=1e-4, atol=1e-5 * (1 + expected.abs().max().item())
    )


def test_convolutions(call):
    generator = np.random.default_rng(0)
    for _ in range(150):
        n, height, width = generator.integers(1, [8, 12, 12]).tolist()
        inputs, outputs = generator.choice([1, 2, 3, 5, 8, 16, 20, 37, 100], 2).tolist()
        kernel, stride = generator.choice([1, 3, 3, 7]).item(), generator.choice([1, 2]).item()
        x, weights = random(n, inputs, height, width), random(outputs, inputs, kernel, kernel, seed=1)
        y = functional.conv2d(x, weights, None, stride, kernel // 2)
        dy = random(*y.shape, seed=2)
        y.backward(dy)
        layer, matrix = layer_for(x, y, kernel, stride), weights.detach().permute(0, 2, 3, 1).contiguous()
        found, dx, moved, split = unwritten(y), rows(x), matrix.clone(), generator.integers(y.shape[2]).item()
        spare, again = torch.full((matrix[0].numel(), 112), torch.nan), unwritten(y)
        transposed = spare if call("transposed", layer, n, matrix, spare) else None
        for part in (Range(0, split), Range(split, y.shape[2])):
            own = rows(dy)[part.start :]
            call("conv", layer, n, part, rows(x), matrix, None, found[part.start :])
            call("conv", layer, n, part, rows(x), matrix, transposed, again[part.start :])
            call("conv_add_input_gradient", layer, n, part, own, matrix, dx)
            call("conv_add_weight_gradient", layer, n, part, own, rows(x), -0.5, moved)
        close(found, rows(y))
        close(again, rows(y))
        close(dx, rows(x + x.grad))
        close(moved, (weights - weights.grad / 2).permute(0, 2, 3, 1))


def convolution(n, inputs, outputs, height, width, kernel=3, stride=1):
    """The layer and its x, weights and dy; then autograd's y, dx, and weights less half their gradient."""
    x, weights = random(n, inputs, height, width), random(outputs, inputs, kernel, kernel, seed=1)
    y = functional.conv2d(x, weights, None, stride, kernel // 2)
    y.backward(dy := random(*y.shape, seed=2))
    matrix, moved = (
        each.detach().permute(0, 2, 3, 1).contiguous() for each in (weights, weights - weights.grad / 2)
    )
    return (layer_for(x, y, kernel, stride), rows(x), matrix, rows(dy)), (rows(y), rows(x.grad), moved)


def borrowing(call, floats, *arguments):
    """Calls a kernel with so many idle floats. It may neither trust them nor write outside them."""
    room = torch.full((floats + 2000,), torch.nan)
    room[:1000] = room[-1000:] = 7
    done = call(*arguments, Idle(room[1000:].data_ptr(), floats))
    assert (room[:1000] == 7).all()
    assert (room[-1000:] == 7).all()
    return done


def by_winograd(call, floats, layer, x, matrix, dy):
    """Which of the three kernels ran, and their y, dx and moved weights."""
    y, dx, moved, n = (
        torch.full_like(dy, torch.nan),
        torch.full_like(x, torch.nan),
        matrix.clone(),
        x.shape[1],
    )
    done = {
        borrowing(call, floats, "winograd", layer, n, x, matrix, y),
        borrowing(call, floats, "winograd_input_gradient", layer, n, dy, matrix, dx),
        borrowing(
            call, floats, "winograd_add_weight_gradient", layer, n, Range(0, len(x)), dy, x, -0.5, moved
        ),
    }
    return done, (y, dx, moved)


@pytest.mark.parametrize(
    "sizes",
    [(8, 8, 8, 4, 4), (1, 20, 20, 32, 32), (3, 9, 37, 7, 10), (5, 70, 11, 11, 6), (21, 100, 130, 3, 4)],
    ids=str,
)
def test_winograd_is_a_convolution_with_the_same_bits_in_any_room(call, sizes):
    given, expected = convolution(*sizes)
    results = [by_winograd(call, floats, *given) for floats in (35_000, 50_001, 90_000, 400_000)]
    for done, found in results:
        assert done == {True}
        for own, first, right in zip(found, results[0][1], expected, strict=True):
            close(own, right)
            assert torch.equal(own, first)


@pytest.mark.parametrize(
    ("floats", "sizes"),
    [
        (30_000, (8, 8, 8, 8, 8)),
        (90_000, (8, 8, 8, 8, 8, 3, 2)),
        (90_000, (8, 8, 8, 8, 8, 7)),
        (90_000, (8, 8, 8, 6, 6)),
    ],
    ids=["little room", "stride 2", "7x7", "tiles too empty"],
)
def test_winograd_leaves_alone_what_it_cannot_do(call, floats, sizes):
    given, _ = convolution(*sizes)
    done, (y, dx, moved) = by_winograd(call, floats, *given)
    assert done == {False}
    assert y.isnan().all()
    assert dx.isnan().all()
    assert torch.equal(moved, given[2])


@pytest.mark.parametrize(
    "sizes",
    [(3, 3, 20, 16, 9), (4, 10, 12, 22, 13), (5, 9, 17, 37, 20, 3, 2), (2, 20, 5, 31, 9, 1, 2)],
    ids=str,
)
def test_a_weights_gradient_in_bands(call, sizes):
    (layer, x, matrix, dy), (_, _, expected) = convolution(*sizes)
    for floats in (100, 8000, 200_000):  # for nothing, for the bands' sums, and for Winograd too
        moved = matrix.clone()
        done = borrowing(call, floats, "bands_add_weight_gradient", layer, sizes[0], dy, x, -0.5, moved)
        assert done == (floats > 100)
        close(moved, expected if done else matrix)


@pytest.mark.parametrize("channels", [1, 5, 16, 20, 37])
def test_batch_norm(call, channels):
    x, dy, learned = random(3, channels, 9, 5), random(3, channels, 9, 5, seed=1), random(2, channels)
    running = torch.stack([torch.zeros(channels), torch.ones(channels)])
    vectors = torch.cat([learned.detach(), running])
    y = functional.batch_norm(x, *running, *learned, training=True, momentum=0.25)
    y.backward(dy)
    (mean, inverse), sums, found, dx = (
        torch.empty(2, channels),
        torch.empty(2, channels),
        unwritten(y),
        unwritten(x),
    )
    call("norm_measure", 135, channels, rows(x), 0.25, vectors, mean, inverse, None)
    call("norm", 135, channels, rows(x), vectors, mean, inverse, found)
    call("norm_backward", 135, channels, rows(dy), rows(x), vectors, mean, inverse, dx, sums, None)
    close(found, rows(y))
    close(vectors[2:], running)
    close(dx, rows(x.grad))
    close(sums, learned.grad)
    call("norm_recall", channels, vectors, mean, inverse)
    call("norm", 135, channels, rows(x), vectors, mean, inverse, found)
    close(found, rows(functional.batch_norm(x, *running, *learned)))


SHRINKING = {
    "pool": lambda x: functional.max_pool2d(x, 3, 2, 1),
    "max": lambda x: functional.adaptive_max_pool2d(x, 1),
    "mean": lambda x: functional.adaptive_avg_pool2d(x, 1),
}
SHAPES = [(1, 1, 2, 2), (3, 5, 7, 9), (2, 16, 4, 6), (2, 37, 5, 4)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", SHRINKING)
def test_pooling(call, name, shape):
    x = random(*shape)
    y = SHRINKING[name](x)
    y.backward(dy := random(*y.shape))
    found, dx, places = unwritten(y), unwritten(x), [] if name == "mean" else [unwritten(y)]
    call(name, layer_for(x, y), shape[0], rows(x), found, *places)
    call(f"{name}_backward", layer_for(x, y), shape[0], rows(dy), *places, dx)
    close(found, rows(y))
    close(dx, rows(x.grad))


@pytest.mark.parametrize("shape", SHAPES)
def test_pooling_row_by_row_takes_the_first_of_equal_maxima(call, shape):
    x = random(*shape).detach().round().requires_grad_()
    y = functional.max_pool2d(x, 2)
    y.backward(dy := random(*y.shape))
    found, unnoted, places, dx = unwritten(y), unwritten(y), unwritten(y), unwritten(x)
    used, layer = range(shape[2] // 2 * 2), layer_for(x, x)
    for row in used:
        call("pool_row", layer, shape[0], row, rows(x)[row], found, places)
        call("pool_row", layer, shape[0], row, rows(x)[row], unnoted, None)
    for row in used:
        call("unpool_row", layer, shape[0], row, rows(dy), places, dx[row])
    close(found, rows(y))
    close(unnoted, rows(y))
    close(dx[: len(used)], rows(x.grad)[: len(used)])


@pytest.mark.parametrize("shape", SHAPES)
def test_relu_with_and_without_its_mask(call, shape):
    x, dy = random(*shape), random(*shape, seed=1)
    (y := x.relu()).backward(dy)
    found, dx, masked, mask = unwritten(x), unwritten(x), unwritten(x), unwritten(x)
    call("gate", x.numel(), rows(x), rows(x), found)
    call("gate", x.numel(), found, rows(dy), dx)
    call("pack", x.numel() // shape[1], shape[1], 1, found, mask, None, None)
    call("gate_by_mask", x.numel(), mask, rows(dy), masked)
    close(found, rows(y))
    close(dx, rows(x.grad))
    close(masked, rows(x.grad))


@pytest.mark.parametrize("shape", SHAPES)
def test_packed_activations_come_back_within_half_a_step(call, shape):
    x, (lowest, step) = rows(random(*shape)), torch.empty(2, shape[1])
    packed, found, sizes = torch.empty_like(x), torch.empty_like(x), (x.numel() // shape[1], shape[1])
    call("pack", *sizes, 16, x, packed, None, None)
    call("unpack", *sizes, 16, packed, None, None, found)
    assert torch.equal(found, x.half().float())
    call("pack", *sizes, 8, x, packed, lowest, step)
    call("unpack", *sizes, 8, packed, lowest, step, found)
    assert ((found - x).abs() <= (x.amax((0, 1, 2)) - x.amin((0, 1, 2))) / 509).all()


def test_an_activation_past_the_range_of_float16_becomes_its_largest_on_both_engines(call):
    x = torch.tensor([-torch.inf, -1e30, -65_520, 65_519, 65_520, 1e9, torch.inf])
    packed, found = torch.empty_like(x), torch.empty_like(x)
    call("pack", len(x), 1, 16, x, packed, None, None)
    call("unpack", len(x), 1, 16, packed, None, None, found)
    assert found.tolist() == packing.pack(x, 16)[0].tolist() == [-65_504] * 3 + [65_504] * 4


def test_enlarging(call):
    x = random(2, 3, 5, 4)
    y = functional.interpolate(x, scale_factor=3, mode="bilinear")
    call("enlarge", layer_for(x, y), 2, rows(x), found := unwritten(y))
    close(found, rows(y))
