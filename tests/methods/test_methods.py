from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import edgecl
from edgecl.buffer.capacity import BufferCapacity
from edgecl.buffer.codecs import Raw
from edgecl.buffer.memory import Memory
from edgecl.buffer.store import record
from edgecl.data.streams import make_scenario
from edgecl.engines.pytorch.augment import augment, jitter
from edgecl.engines.pytorch.losses import CrossEntropy, Targets
from edgecl.engines.pytorch.replay import by_class, by_example
from edgecl.engines.pytorch.updates import Average, Sgd, Whitening
from edgecl.engines.pytorch.weights import initial_weights
from edgecl.evaluation.run import run_tasks
from edgecl.methods.registry import METHODS
from edgecl.models.networks import describe
from edgecl.recipe.defaults import complete
from edgecl.support.generator import Generator

TARGETS = Targets(labels=[2, 3, 3, 0, 1, 2], new=3, classes=4)


def check_gradient(loss, expected_loss, targets=TARGETS):
    logits = torch.randn(6, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    expected_loss(logits[:, :4], torch.tensor(targets.labels)).backward()
    torch.testing.assert_close(loss.gradient(logits.detach().clone(), targets), logits.grad)


def loss_for(**settings):
    return CrossEntropy(complete(settings, (1, 8, 8), METHODS), outputs=5)


def test_replay_is_cross_entropy_on_the_classes_seen():
    check_gradient(loss_for(method="replay"), cross_entropy)


def test_ace_hides_absent_classes_from_new_images_only():
    def expected(logits, labels):
        return (cross_entropy(logits[:3, 2:], labels[:3] - 2) + cross_entropy(logits[3:], labels[3:])) / 2

    check_gradient(loss_for(method="ace"), expected)


def test_the_prior_is_a_running_mean_of_the_label_shares():
    loss, first = loss_for(steady=False), torch.tensor([1, 1, 2, 2]) / 6
    check_gradient(loss, lambda logits, labels: cross_entropy(logits + first.log(), labels))
    second = 0.95 * first + torch.tensor([1, 0, 0, 0])
    check_gradient(
        loss, lambda logits, labels: cross_entropy(logits + second.log(), labels), Targets([0] * 6, 3, 4)
    )


def test_augmenting_gives_every_crop_of_the_mirrored_image_and_no_other():
    image = np.arange(5 * 6 * 3, dtype=np.uint8).reshape(5, 6, 3)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    crops = [padded[top : top + 5, left : left + 6] for top in range(5) for left in range(5)]
    for flip in (False, True):
        pixels = np.repeat(image[None], 600, axis=0)
        augment(pixels, 2, flip, Generator(0, "test"))
        expected = crops + ([crop[:, ::-1] for crop in crops] if flip else [])
        assert {one.tobytes() for one in pixels} == {crop.tobytes() for crop in expected}


def test_jitter_varies_each_image_as_a_whole_and_within_its_strength():
    greys = np.broadcast_to(np.array([80, 120, 160], np.uint8)[:, None], (300, 1, 3, 3)).copy()
    jitter(greys, 0.3, Generator(0, "augment"))
    low, middle, high = greys[:, 0].astype(float).transpose(1, 0, 2)
    np.testing.assert_allclose(high - middle, middle - low, atol=2)
    contrast, brightness = (high - low) / 80, middle - 120
    assert 0.6 < contrast.min() < 0.75
    assert 1.25 < contrast.max() < 1.42
    assert 35 < -brightness.min() < 49
    assert 35 < brightness.max() < 49
    assert np.ptp(middle, axis=1).max() > 10  # a tint

    extremes = np.broadcast_to(np.array([0, 255], np.uint8)[:, None], (100, 1, 2, 1)).copy()
    jitter(extremes, 0.3, Generator(0, "augment"))
    assert extremes[:, 0, 0].max() < 128 < extremes[:, 0, 1].min()  # clipped, and not wrapped round


def test_whitening_trains_as_a_whitening_layer_would():
    layers = describe("compact", 4, (3, 8, 8), 2)
    weights, inner = initial_weights(layers, 0), initial_weights(layers, 0)["block0.conv.weight"].flatten(1)
    whitening = Whitening(layers[0], weights)
    variances, patterns = torch.linalg.eigh(whitening.matrix)
    layer = patterns * variances.sqrt() @ patterns.T
    patches = torch.randn(30, 27, generator=torch.Generator().manual_seed(0))
    outer = weights[whitening.name].clone().requires_grad_()
    (patches @ layer @ inner.requires_grad_().T).tanh().sum().backward()
    (patches @ outer.flatten(1).T).tanh().sum().backward()
    Sgd(0.1, 0, whitening=whitening).apply(whitening.name, weights[whitening.name], outer.grad)
    expected = (inner - 0.1 * inner.grad) @ layer
    torch.testing.assert_close(weights[whitening.name].flatten(1), expected.detach(), atol=1e-3, rtol=1e-3)
    even, chequered = torch.ones(27), (-1.0) ** torch.arange(9).repeat_interleave(3)
    assert (chequered @ whitening.matrix).norm() > 100 * (even @ whitening.matrix).norm()


def test_replay_draws_classes_or_examples_evenly():
    memory, generator = (
        Memory(BufferCapacity(Raw((1, 1, 1)), 100, 10, "random"), None, 0),
        Generator(0, "test"),
    )
    for label in [0] * 9 + [1]:
        memory.exemplars.store.append(record(label, b"x", 1))
    assert by_class(memory, 2000, generator).count(9) / 2000 == pytest.approx(0.5, abs=0.04)
    draws = [by_example(memory, 4, generator) for _ in range(2000)]
    assert all(len(set(draw)) == 4 for draw in draws)
    counts = Counter(slot for draw in draws for slot in draw)
    assert [counts[slot] / 2000 for slot in range(10)] == pytest.approx([0.4] * 10, abs=0.04)
    assert sorted(Counter(by_example(memory, 23, generator)).values()) == [2] * 7 + [3] * 3


def test_the_average_starts_short_and_grows_to_its_window():
    average = Average({"w": torch.zeros(1)}, window=100)
    average.follow({"w": torch.ones(1)}, images=10)
    assert average.weights["w"].item() == 1
    average.images_since_new_class = 10_000
    average.follow({"w": torch.zeros(1)}, images=10)
    assert average.weights["w"].item() == pytest.approx(0.9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "lowest", "highest"),
    [
        ({"model": "compact"}, 0.68, 1),
        ({"model": "mlp", "method": "ace"}, 0.6, 1),
        ({"preset": "ess-mnist"}, 0.55, 1),
        ({"model": "mlp", "method": "finetune"}, 0.15, 0.3),
    ],
)
def test_rehearsal_remembers_real_classes_and_finetuning_forgets(fashion, recipe, lowest, highest):
    learner = edgecl.Learner(fashion.shape, limits=edgecl.Limits(buffer="150KB"), recipe=recipe)
    assert lowest < np.mean(run_tasks(learner, make_scenario(fashion))[-1].accuracies) < highest
