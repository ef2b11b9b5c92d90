"""DPNCL's loss and its baseline's, with autograd as the oracle."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from streams import tasks_of
from torch.nn.functional import cross_entropy, logsigmoid

import edgecl
from edgecl.engines.pytorch.losses import Imbalance, Targets
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.registry import METHODS
from edgecl.recipe.defaults import complete

LABELS, OLD, SEEN = [3, 4, 3, 0, 2, 1], [0, 1, 2], 5
PRIOR = torch.tensor([0.1, 0.05, 0.15, 0.4, 0.3, 0, 0])
LOGITS, TEACHER = 2 * torch.randn(2, 6, 7, generator=torch.Generator().manual_seed(0))
TARGETS = Targets(LABELS, 3, SEEN, (), Imbalance(OLD, 0.6, PRIOR), TEACHER)


def gradient(method="dpncl", logits=LOGITS, teacher=TEACHER, precision=7.0, **imbalance):
    loss = (
        METHODS.method(method)
        .trainer()
        .LOSS(complete({"method": method, "distill": 2}, (1, 8, 8), METHODS), 7)
    )
    loss.precision = precision  # as its trainer does before each step
    return loss.gradient(
        logits.clone(), replace(TARGETS, teacher=teacher, imbalance=replace(TARGETS.imbalance, **imbalance))
    )


@pytest.mark.parametrize("precision", [7.0, torch.tensor([1.0, 5.0, 10.0])])
def test_dpncl_has_the_gradient_of_its_loss(precision):
    logits = LOGITS.clone().requires_grad_()

    def concentrations(values, classes, temperature=1):
        return logsigmoid(values[:, :classes] / temperature) + PRIOR[:classes].log()

    own = cross_entropy(concentrations(logits, SEEN), torch.tensor(LABELS))
    softened = cross_entropy(concentrations(logits, 3, 2), concentrations(TEACHER, 3, 2).softmax(dim=1))
    squared = (precision * (logits.sigmoid() - TEACHER.sigmoid())[:, :3]).square().mean()
    (0.4 * own + 2 * 0.6 * (4 * softened + squared)).backward()
    torch.testing.assert_close(gradient(precision=precision), logits.grad)


def test_the_baseline_has_the_gradient_of_its_loss():
    logits = LOGITS.clone().requires_grad_()
    softened = cross_entropy(logits[:, :3] / 2, (TEACHER[:, :3] / 2).softmax(dim=1))
    (0.4 * cross_entropy(logits[:, :SEEN], torch.tensor(LABELS)) + 2 * 0.6 * 4 * softened).backward()
    torch.testing.assert_close(gradient("distill"), logits.grad)


def test_only_the_priors_proportions_matter():
    torch.testing.assert_close(gradient(prior=250 * PRIOR), gradient())
    assert not torch.allclose(gradient(prior=torch.ones(7)), gradient())


def test_where_the_sigmoid_is_an_exponential_it_is_the_balanced_softmax():
    logits = (LOGITS - 20).requires_grad_()
    cross_entropy((logits + PRIOR.log())[:, :SEEN], torch.tensor(LABELS)).backward()
    torch.testing.assert_close(gradient(logits=logits.detach(), teacher=None), logits.grad)


@pytest.mark.parametrize("method", ["dpncl", "distill"])
def test_a_teacher_that_agrees_asks_for_nothing(method):
    torch.testing.assert_close(gradient(method, teacher=LOGITS), 0.4 * gradient(method, teacher=None))


def test_saturated_logits_and_a_class_with_no_examples_stay_finite():
    prior = PRIOR * torch.tensor([0, 1, 1, 1, 1, 1, 1])
    assert gradient(logits=100 * LOGITS.sign(), teacher=100 * TEACHER.sign(), prior=prior).isfinite().all()


@pytest.mark.parametrize(
    ("changes", "split", "prior", "precision"),
    [
        ({"oversample": "noos"}, (45, 15), [1 / 16] * 4 + [3 / 8] * 2, 1.25),
        ({"oversample": "bos"}, (30, 30), [1 / 8] * 4 + [1 / 4] * 2, 2.5),
        ({"oversample": "cos", "precision_cap": 3}, (20, 40), [1 / 6] * 6, 3),
        ({"count_prior": True}, (30, 30), [2.5] * 4 + [15] * 2, [2.5] * 4),
    ],
)
def test_each_scheme_mixes_and_corrects_as_worked_out_by_hand(monkeypatch, changes, split, prior, precision):
    """Four old classes of 5 stored examples, and two new ones of 30 images."""
    recipe = {"preset": "dpncl", "model": "mlp", "epochs": 1, "batch": 30, "replay": 30, "keep_per_class": 5}
    learner, calls = edgecl.Learner((1, 8, 8), 6, recipe=recipe | changes), []

    def train(trainer, new, labels, replayed, rate, imbalance, *_):
        targets = Targets(labels + [0] * replayed, len(new), trainer.classes, (), imbalance)
        calls.append((len(new), replayed, imbalance, trainer.precision(targets)))

    monkeypatch.setattr(Trainer, "train", train)
    images, labels = tasks_of((1, 8, 8), tasks=1, per_task=6, per_class=30)[0]
    learner.learn_task(images[:120], labels[:120])
    assert (*calls[-1][:2], calls[-1][2].old) == (60, 0, [])
    learner.learn_task(images[120:], labels[120:])
    new, replayed, imbalance, found = calls[-1]
    assert (new, replayed) == split
    assert (imbalance.old, imbalance.old_share) == ([0, 1, 2, 3], pytest.approx(4 / 6))
    np.testing.assert_allclose(imbalance.prior, prior, rtol=1e-6)
    np.testing.assert_allclose(found, precision)


def test_the_teacher_is_the_last_tasks_network_and_never_moves(monkeypatch):
    recipe = {"model": "compact", "width": 2, "method": "dpncl", "epochs": 2, "average": 0}
    learner, teachers = edgecl.Learner((1, 8, 8), 4, recipe=recipe), []
    first, second = tasks_of((1, 8, 8))
    learner.learn_task(*first)
    before = {name: tensor.clone() for name, tensor in learner.view.engine.trainer.weights.items()}
    monkeypatch.setattr(Trainer, "end_task", lambda trainer: teachers.append(trainer.teacher))
    learner.learn_task(*second)
    torch.testing.assert_close(teachers, [before], rtol=0, atol=0)
    assert not torch.equal(learner.view.engine.trainer.weights["head.weight"], before["head.weight"])
    assert learner.usage().model_bits == 2 * 32 * sum(tensor.numel() for tensor in before.values())
