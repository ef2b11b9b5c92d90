"""Composites: their bytes, the gradient that makes them, and what is learned from them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import TINY_CONDENSATION, state_bytes, tasks_of
from torch.nn.functional import cosine_similarity, cross_entropy, interpolate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import edgecl
from edgecl.budget.fit import fit
from edgecl.buffer.composites import Composites, stretch
from edgecl.buffer.quantise import pack, packed_length, unpack
from edgecl.engines.pytorch import tasks
from edgecl.engines.pytorch.condense.algorithm import condense
from edgecl.engines.pytorch.condense.factors import Factors
from edgecl.engines.pytorch.condense.matching import Proxy
from edgecl.engines.pytorch.kernels import KERNELS
from edgecl.engines.pytorch.weights import initial_weights
from edgecl.methods.registry import METHODS
from edgecl.support.generator import Generator

CPU, SHAPE = torch.device("cpu"), (3, 12, 16)
TINY = {"preset": "ccmcl-quick", "width": 4, "task_steps": 3, **TINY_CONDENSATION}


def condensation(shape=SHAPE, buffer="4KB", classes=4, **changes):
    settings = {"method": "ccmcl", "component_size": 0.5, **TINY_CONDENSATION, **changes}
    return fit(settings, shape, classes, edgecl.Limits(buffer=buffer), METHODS).condensation


@given(
    rows=st.integers(1, 5),
    columns=st.integers(1, 9),
    bits=st.sampled_from([32, 16, 8, 4]),
    spread=st.floats(0, 50),
)
def test_values_are_really_packed_and_come_back_within_half_a_level(rows, columns, bits, spread):
    values = (spread * np.random.default_rng(rows).normal(size=(rows, columns))).astype(np.float32)
    packed = pack(values, bits)
    scales = 4 * rows if bits < 16 else 0
    assert len(packed) == packed_length(rows, columns, bits) == -(-rows * columns * bits // 8) + scales
    error = np.abs(unpack(np.frombuffer(packed, np.uint8), rows, columns, bits) - values)
    level = np.ptp(values, axis=1, keepdims=True) / (2**bits - 1) if bits < 16 else 0
    rounding = 0 if bits == 32 else 2e-3 * np.abs(values).max() + 2e-6  # of float16
    assert np.all(error <= level / 2 + rounding)


def test_the_thesis_memory_size_20_takes_17KB_at_8_bits():
    learner = edgecl.Learner((1, 28, 28), preset="ccmcl", limits=edgecl.Limits(buffer="17KB"))
    sizes = learner.view.costs.composition
    assert (sizes.components, sizes.examples) == (2, 32)
    assert sizes.capacity == 10 * (1 + 2 * (784 + 4) + 2 * (32 + 4))


@pytest.mark.parametrize("bits", [32, 16, 8, 4])
@pytest.mark.parametrize("method", ["ccmcl", "dcgm"])
def test_the_budget_gives_the_most_components_that_fit(method, bits):
    sizes = condensation(method=method, bits=bits, buffer="20KB").composition
    assert sizes.capacity <= 20_000
    assert condensation(method=method, bits=bits, buffer=sizes.capacity).composition == sizes
    fewer = condensation(method=method, bits=bits, buffer=sizes.capacity - 1).composition
    assert fewer.components == sizes.components - 1
    assert (sizes.examples == sizes.components) == (method == "dcgm")


def test_less_than_a_component_a_class_is_refused_with_the_bytes_that_would_do():
    with pytest.raises(edgecl.DoesNotFit, match="one component for each of 4 classes") as refusal:
        condensation(buffer=100)
    assert condensation(buffer=refusal.value.needed["buffer"]).composition.components == 1
    with pytest.raises(edgecl.DoesNotFit):
        condensation(buffer=refusal.value.needed["buffer"] - 1)


def test_components_grow_with_the_budget_if_their_size_is_left_open():
    sizes = [
        condensation((3, 32, 32), size, 10, component_size=0).composition for size in ("9KB", "64KB", "300KB")
    ]
    assert [each.component_shape[1] for each in sizes] == [6, 10, 14]
    assert all(0.6 < each.component_bytes / each.payload_bytes < 0.8 for each in sizes)


def test_components_are_enlarged_bilinearly():
    small = torch.rand(1, 1, 5, 4, generator=torch.Generator().manual_seed(0))
    expected = interpolate(small, (12, 7), mode="bilinear")[0, 0]
    np.testing.assert_allclose(stretch(5, 12) @ small[0, 0].numpy() @ stretch(4, 7).T, expected, atol=1e-6)


@pytest.mark.parametrize("changes", [{}, {"component_size": 1}, {"method": "dcgm"}])
def test_the_buffer_decodes_what_was_learned(changes):
    sizes = condensation(bits=32, buffer="30KB", **changes).composition
    factors, stored = Factors(sizes, False, torch.Generator().manual_seed(0), CPU), Composites(sizes, 2)
    stored.add(3, bytes(sizes.payload_bytes))
    stored.add(1, factors.packed())
    images, labels = zip(*map(stored.example, stored.members(1)), strict=True)
    assert set(labels) == {1}
    np.testing.assert_allclose(np.stack(images), 255 * factors.images(), atol=0.51)


def distance(layers, weights, real, synthetic, label):
    """Equation 3.19, by autograd."""
    kernels, gradients = [tensor for tensor in weights.values() if tensor.ndim > 1], []
    for images in (real, synthetic):
        values = images.permute(0, 3, 1, 2)
        for layer in layers:
            values = KERNELS[layer.kind](layer, weights).infer(values, in_place=False)
        loss = cross_entropy(values.flatten(1), torch.full((len(images),), label))
        gradients.append(torch.autograd.grad(loss, kernels, create_graph=True))
    return sum(
        (1 - cosine_similarity(a.flatten(1), b.flatten(1))).sum() for a, b in zip(*gradients, strict=True)
    )


@pytest.mark.parametrize("changes", [{}, {"component_size": 1, "proxy_width": 16}, {"method": "dcgm"}])
def test_two_ordinary_steps_give_the_second_order_gradient(changes):
    costs, seeded = condensation(**changes), torch.Generator().manual_seed(0)
    factors, real = Factors(costs.composition, False, seeded, CPU), torch.rand(9, 12, 16, 3, generator=seeded)
    weights = initial_weights(costs.layers, 0)
    exact = {name: tensor.double().requires_grad_() for name, tensor in weights.items()}
    tracked = Factors(costs.composition, False, torch.Generator().manual_seed(0), CPU)
    tracked.values = [values.requires_grad_() for values in tracked.values]
    expected = torch.autograd.grad(
        distance(costs.layers, exact, real.double(), tracked.images().double(), 2), tracked.values
    )

    proxy, images = Proxy(costs, weights, 2), factors.images()
    proxy.look_at(real)
    factors.update(images, proxy.distance_gradient(images), rate=0.01)
    for start, values, squares, slope in zip(
        tracked.values, factors.values, factors.squares, expected, strict=True
    ):
        ours = (start - values).sign() * (10 * squares).sqrt()  # RMSprop's first step, undone
        assert (ours - slope).norm() < 0.01 * slope.norm()


@pytest.mark.slow
def test_matching_brings_the_gradients_of_an_unseen_network_closer(fashion):
    real = fashion.train.images[fashion.train.labels == 1][:, ::2, ::2]

    def distance_after(restarts):
        changes = {
            "start": "random",
            "proxy_width": 8,
            "real_batch": 16,
            "proxy_steps": 2,
            "condense_rate": 0.1,
        }
        costs = condensation((1, 14, 14), restarts=restarts, **changes)
        stored = Composites(costs.composition, 1)
        factors = condense(costs, iter(np.tile(real, (9, 1, 1, 1))), 0, stored, Generator(0, ""), CPU, list)
        weights = {name: tensor.requires_grad_() for name, tensor in initial_weights(costs.layers, 9).items()}
        return distance(
            costs.layers, weights, torch.tensor(real / np.float32(255)), factors.images(), 0
        ).item()

    assert distance_after(40) < 0.6 * distance_after(1)


class OneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        tensors = [each for each in tree_leaves((arguments, keywords)) if torch.is_tensor(each) and each.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, operation
        return operation(*arguments, **(keywords or {}))


@pytest.mark.slow
def test_no_tensor_stays_behind_on_the_cpu():
    """The meta device does no arithmetic, and stands in for an accelerator."""
    costs = condensation()
    stored = Composites(costs.composition, 1)
    stored.add(0, bytes(costs.composition.payload_bytes))
    real = iter(np.zeros((999, 12, 16, 3), np.uint8))
    with OneDevice():
        factors = condense(costs, real, 1, stored, Generator(0, ""), torch.device("meta"), list)
    assert {values.device.type for values in factors.values} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_condenses_as_the_cpu_does():
    examples = []
    for accelerator in (False, True):
        learner = edgecl.Learner(SHAPE, 4, recipe=TINY | {"bits": 32}, limits=edgecl.Limits(buffer="8KB"))
        learner.learn_task(*tasks_of(SHAPE)[0], accelerator=accelerator)
        examples.append(learner.view.memory.example(0)[0].astype(int))
    assert np.abs(examples[0] - examples[1]).mean() < 2


@pytest.mark.slow
def test_ccmcl_remembers_every_class_from_a_few_bytes(fashion):
    recipe = TINY | {"width": 12, "task_steps": 150, "component_size": 0.7}
    learner = edgecl.Learner((1, 14, 14), 6, recipe=recipe, limits=edgecl.Limits(buffer="3KB"))
    for classes in ((0, 1, 5), (7, 8, 9)):
        task = fashion.train.take(np.isin(fashion.train.labels, classes))
        learner.learn_task(task.images[:, ::2, ::2], task.labels)
    test = fashion.test.take(np.isin(fashion.test.labels, learner.classes))
    assert np.mean(learner.predict(test.images[:, ::2, ::2]) == test.labels) > 0.7
    assert learner.usage().buffer_bits <= 8 * 3000 < 8 * 196 * learner.usage().buffer_examples / 5


@pytest.mark.slow
def test_an_interrupted_task_is_undone_and_resumes_at_the_last_finished_class(tmp_path, monkeypatch):
    def fresh(**changes):
        return edgecl.Learner(SHAPE, 4, recipe=TINY | changes, limits=edgecl.Limits(buffer="4KB"))

    unbroken, learner, folder = fresh(), fresh(), tmp_path / "unfinished"
    (images, labels), condensed = tasks_of(SHAPE, per_task=4)[0], []
    unbroken.learn_task(images, labels)

    def interrupted_once(costs, real, label, *rest):
        condensed.append(label)
        if condensed == [0, 1, 2]:
            raise KeyboardInterrupt
        return condense(costs, real, label, *rest)

    monkeypatch.setattr(tasks, "condense", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        learner.learn_task(images, labels, resume=folder)
    assert state_bytes(learner, tmp_path) == state_bytes(fresh(), tmp_path)
    learner.learn_task(images, labels, resume=folder)
    assert condensed == [0, 1, 2, 2, 3]
    assert state_bytes(learner, tmp_path) == state_bytes(unbroken, tmp_path)

    # A damaged note, other settings and other images are not resumed from.
    damaged = next(folder.iterdir())
    damaged.write_bytes(damaged.read_bytes()[::-1])
    fresh().learn_task(images, labels, resume=folder)
    fresh(matches=1).learn_task(images, labels, resume=folder)
    fresh().learn_task(255 - images, labels, resume=folder)
    assert len(condensed) == 5 + 1 + 4 + 4


def test_a_condensed_class_cannot_return_and_the_classes_cannot_grow():
    learner = edgecl.Learner(SHAPE, 2, recipe=TINY, limits=edgecl.Limits(buffer="2KB"))
    first, second = tasks_of(SHAPE)
    learner.learn_task(*first)
    with pytest.raises(edgecl.InputError, match="condenses a class once"):
        learner.learn_task(*first)
    with pytest.raises(edgecl.DoesNotFit, match="max_classes of at least 4"):
        learner.learn_task(*second)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["composite+raw", "composite+jpeg"])
def test_one_budget_holds_base_composites_and_later_exemplars(store):
    recipe = {"model": "compact", "width": 4, "store": store, "base_epochs": 1, **TINY_CONDENSATION}
    learner = edgecl.Learner(SHAPE, 4, recipe=recipe, limits=edgecl.Limits(buffer="6KB"))
    base, later = tasks_of(SHAPE, per_class=100)
    with pytest.raises(edgecl.InputError, match="needs a base phase first"):
        learner.learn(*later)
    learner.learn_task(*base, base=True)
    assert learner.usage().macs_total == 0 < learner.usage().base_macs
    learner.learn(*later)
    memory = learner.view.memory
    assert (memory.composites.store.classes(), memory.exemplars.store.classes()) == ([0, 1], [2, 3])
    assert sum(part.store.array.nbytes for part in memory.parts) == 6000
    assert 6000 - 600 < learner.usage().buffer_bits / 8 <= 6000
    assert [memory.example(memory.member(label, 1))[1] for label in range(4)] == [0, 1, 2, 3]
