"""The networks and every step plan, with PyTorch's modules and autograd as the oracle."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from bench.reference import plain_network
from edgecl.budget.plans import StepPlan, step_plans
from edgecl.budget.schedule import prediction_schedule, training_schedule
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.updates import Sgd
from edgecl.engines.pytorch.weights import initial_weights
from edgecl.models.layers import pass_macs
from edgecl.models.networks import describe

NETWORKS = [
    ("reduced-resnet18", 4, (3, 32, 32)),
    ("reduced-resnet18", 3, (1, 19, 13)),
    ("reduced-resnet18", 1, (3, 32, 32)),
    ("reduced-resnet18", 9, (1, 8, 8)),
    ("compact", 1, (1, 8, 30)),
    ("compact", 4, (3, 32, 32)),
    ("compact", 5, (1, 28, 21)),
    ("compact-max", 4, (3, 32, 32)),
    ("compact-max", 2, (1, 9, 300)),
    ("convnet", 6, (1, 28, 28)),
    ("convnet", 1, (3, 8, 13)),
    ("resnet32", 2, (3, 17, 12)),
    ("resnet18", 3, (3, 70, 65)),
    ("mlp", 12, (3, 5, 7)),
    ("mlp", 12, (1, 28, 28)),
]
ROUNDING = {32: 1e-4, 16: 3e-3, 8: 4e-2}  # of the distance that the plain step moves the weights
LABELS = torch.tensor([0, 1, 2, 3, 4, 0])


def pixels_for(shape):
    return np.random.default_rng(0).integers(0, 256, (len(LABELS), *shape[1:], shape[0]), np.uint8)


def stepped(layers, plan):
    weights = initial_weights(layers, seed=0)

    def gradient(logits):
        return (logits.softmax(dim=1) - nn.functional.one_hot(LABELS)) / len(LABELS)

    step.train(
        training_schedule(layers, plan), weights, pixels_for(layers[0].input_shape), gradient, Sgd(0.1, 0.01)
    )
    return weights


def as_pytorch(layers, weights):
    """The tensors in the order and the layout of the plain network's state."""
    for layer in layers:
        for name in layer.trained | layer.statistics:
            tensor, (channels, height, width) = weights[name], layer.input_shape
            if tensor.ndim == 2:
                yield tensor.view(-1, height, width, channels).permute(0, 3, 1, 2).flatten(1)
            else:
                yield tensor.permute(0, 3, 1, 2) if tensor.ndim == 4 else tensor


@pytest.mark.slow
@pytest.mark.parametrize(("model", "width", "shape"), NETWORKS)
def test_a_step_and_a_prediction_equal_pytorchs(model, width, shape):
    layers, network = describe(model, width, shape, 5), plain_network(model, width, shape, 5).double()
    theirs = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
    for target, source in zip(theirs, as_pytorch(layers, initial_weights(layers, seed=0)), strict=True):
        target.copy_(source)
    images = torch.from_numpy(pixels_for(shape)).permute(0, 3, 1, 2).double() / 255
    nn.functional.cross_entropy(network(images), LABELS).backward()
    torch.optim.SGD(network.parameters(), lr=0.1, weight_decay=0.01).step()

    weights = stepped(layers, StepPlan())
    for expected, ours in zip(theirs, as_pytorch(layers, weights), strict=True):
        torch.testing.assert_close(ours.double(), expected, rtol=1e-4, atol=2e-5)
    logits = step.infer(prediction_schedule(layers), weights, pixels_for(shape))
    expected = network.eval()(images).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-3 * expected.abs().max().item())


@pytest.mark.slow
@pytest.mark.parametrize(("model", "width", "shape"), NETWORKS)
def test_every_plan_equals_the_plain_step(model, width, shape):
    """BatchNorm's statistics too: recomputing must not move them again."""
    layers = describe(model, width, shape, 5)
    start, plain = initial_weights(layers, seed=0), stepped(layers, StepPlan())
    for plan in step_plans(layers):
        weights = stepped(layers, plan)
        if plan.saved_bits == 32:
            torch.testing.assert_close(weights, plain, rtol=1e-5, atol=1e-6)
        assert distance(weights, plain) < ROUNDING[plan.saved_bits] * distance(start, plain), plan
        statistics = [name for layer in layers for name in layer.statistics]
        torch.testing.assert_close(*([each[name] for name in statistics] for each in (weights, plain)))


def distance(first, second):
    return (
        sum(float((first[name] - second[name]).square().sum()) for name in first if "weight" in name) ** 0.5
    )


def test_each_kind_of_plan_saves_ram_and_only_blocks_cost_macs():
    layers = describe("reduced-resnet18", 20, (3, 32, 32), 10)
    lean = StepPlan(update_during_backward=True, recompute_norm_relu=True, relu_masks=True)
    plans = [*step_plans(layers)][:3] + [replace(lean, saved_bits=bits) for bits in (16, 8)]
    schedules = [training_schedule(layers, plan) for plan in (*plans, replace(plans[2], recompute_blocks=8))]
    peaks = [schedule.peak(4).total() for schedule in schedules]
    assert peaks[0] > peaks[1] > peaks[2] > peaks[3] > peaks[4]
    assert peaks[5] < peaks[3]  # recomputed blocks keep all 32 bits, and save about as much as 8 do
    assert [schedule.macs["recompute"] for schedule in schedules] == [0] * 5 + [54_621_760 - 1600]


@pytest.mark.parametrize(
    ("model", "change", "share"),
    [
        ("compact", {"images_at_once": 4}, 0.75),
        ("compact", {"images_at_once": 1}, 0.65),
        ("convnet", {"relu_masks": True}, 1),
    ],
)
def test_turns_and_masks_save_ram_at_no_macs(model, change, share):
    layers, plan = describe(model, 16, (3, 32, 32), 10), StepPlan(update_during_backward=True)
    before, after = training_schedule(layers, plan), training_schedule(layers, replace(plan, **change))
    assert after.peak(20).total() < share * before.peak(20).total()
    assert after.macs == before.macs


@pytest.mark.parametrize(
    ("model", "width", "shape", "parameters", "forward", "both"),
    [
        ("reduced-resnet18", 20, (3, 32, 32), 1_094_750, 54_621_760, 163_312_320),
        ("compact", 16, (3, 32, 32), 61_338, 3_392_128, 9_734_016),
        ("convnet", 128, (3, 32, 32), 319_626, 50_745_344, 148_697_088),
        ("resnet32", 16, (3, 32, 32), 464_154, 68_862_592, 206_145_408),
        ("resnet18", 64, (3, 224, 224), 11_181_642, 1_813_566_464, 5_322_685_440),
        ("mlp", 100, (1, 28, 28), 89_610, 89_400, 189_800),
    ],
)
def test_the_networks_have_their_known_sizes(model, width, shape, parameters, forward, both):
    layers = describe(model, width, shape, 10)
    assert sum(layer.parameters for layer in layers) == parameters
    assert sum(layer.forward_macs for layer in layers) == forward
    assert pass_macs(layers) == both
