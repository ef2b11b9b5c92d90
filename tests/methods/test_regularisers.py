"""What makes each regulariser itself."""

import numpy as np
import pytest
import torch
from streams import tasks_of
from test_rehearsal_methods import SHAPE, as_torch, same
from torch.nn.functional import cross_entropy, normalize

import edgecl
from edgecl.engines.pytorch.losses import Imbalance, Targets
from edgecl.engines.pytorch.weights import copied
from edgecl.methods.regularisation.anchors import pull
from edgecl.methods.regularisation.lwf import Unchanged
from edgecl.methods.regularisation.sync import sync_loss

TASKS = tasks_of(SHAPE, tasks=3, per_class=10)


def taught(tasks=TASKS, **recipe):
    learner = edgecl.Learner(SHAPE, 6, recipe={"model": "compact", "width": 4, "epochs": 2} | recipe)
    for task in tasks:
        learner.learn_task(*task)
    return learner.view.engine.trainer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "knob"), [("ewc", "strength"), ("si", "strength"), ("lwf", "distill"), ("sync", "sync")]
)
def test_with_a_weight_of_zero_it_is_finetune_and_otherwise_not(method, knob):
    plain = taught(method="finetune", scenario="task").weights
    assert same(taught(method=method, scenario="task", **{knob: 0}).weights, plain)
    assert not same(taught(method=method, scenario="task").weights, plain)


def test_the_pull_is_the_penaltys_gradient_at_its_end_point_and_nothing_at_the_anchor():
    anchor, importance = torch.tensor([1.0, 1.0, 1.0, 1.0]), torch.tensor([0.0, 0.5, 1e9, 3.0])
    weight, before = torch.tensor([3.0, 3.0, 3.0, 1.0]), torch.tensor([3.0, 3.0, 3.0, 1.0])
    pull(weight, anchor, importance, 2)
    assert weight.tolist() == [3, 2, 1, 1]
    assert (before - weight)[1] == 2 * importance[1] * (weight - anchor)[1]


@pytest.mark.slow
@pytest.mark.parametrize("batch", [2, 10])
def test_ewcs_fisher_values_are_each_images_own_whatever_the_batch(batch):
    """Its probe is random, so each image is there a hundred times."""
    images, labels = (np.tile(TASKS[0][0], (100, 1, 1, 1)), TASKS[0][1] * 100)
    trainer = taught(
        [(images, labels)],
        method="ewc",
        model="mlp",
        width=6,
        batch=batch,
        learning_rate=1e-4,
        epochs=1,
        candidates=2000,
    )
    weights = {name: tensor.clone().requires_grad_() for name, tensor in trainer.weights.items()}
    expected = dict.fromkeys(weights, 0)
    for image in TASKS[0][0]:
        scores = as_torch(weights, image[None])[0, :2].log_softmax(dim=0)
        for score in scores:
            for name, gradient in zip(
                weights, torch.autograd.grad(score, [*weights.values()], retain_graph=True), strict=True
            ):
                expected[name] += score.exp().detach() * gradient**2 / 20
    for name in weights:
        ((anchor, fisher),) = trainer.anchors(name)
        assert torch.equal(anchor, trainer.weights[name])
        assert fisher.min() >= 0
        assert fisher.sum() == pytest.approx(expected[name].sum().item(), rel=0.15)


@pytest.mark.slow
def test_ewc_keeps_one_anchor_or_one_for_each_task_and_holds_weights_back():
    merged, apart = (taught(method="ewc", merge=merge, strength=1e6) for merge in (True, False))
    assert [len([*trainer.anchors("head.weight")]) for trainer in (merged, apart)] == [1, 3]
    first, name = taught(TASKS[:1], method="ewc").weights, "block1.conv.weight"
    drift = [(each.weights[name] - first[name]).norm() for each in (merged, apart, taught(method="finetune"))]
    assert max(drift[:2]) < drift[2] / 3


def test_sis_path_integral_is_the_fall_of_the_loss():
    recipe = {
        "method": "si",
        "model": "mlp",
        "width": 32,
        "batch": 20,
        "learning_rate": 3e-3,
        "weight_decay": 0,
    }
    start, trainer = taught([], **recipe).weights, taught(TASKS[1:2], **recipe, epochs=60)
    images, labels = TASKS[1][0], torch.tensor(TASKS[1][1]) - 2
    before, after = (
        cross_entropy(as_torch(weights, images)[:, :2], labels) for weights in (start, trainer.weights)
    )
    fall = sum(
        (next(trainer.anchors(name))[1] * ((trainer.weights[name] - start[name]) ** 2 + 0.1)).sum()
        for name in start
    )
    assert before - after > 0.005
    assert fall == pytest.approx((before - after).item(), rel=0.1)


def test_lwf_asks_nothing_of_a_student_that_equals_its_teacher_and_spares_the_old_outputs():
    logits = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
    shift, loss = (
        Imbalance([0, 1], prior=torch.tensor([0, 0, 0.5, 0.5])),
        Unchanged(taught([], method="lwf", distill=1).recipe, 4),
    )
    assert not loss.gradient(logits.clone(), Targets([2, 3, 2, 3], 4, 4, (), shift, logits))[:, :2].any()
    student, teacher = logits.clone().requires_grad_(), logits.flip(0)
    own = cross_entropy(student[:, 2:], torch.tensor([0, 1, 0, 1]))
    (own + cross_entropy(student[:, :2] / 2, (teacher[:, :2] / 2).softmax(dim=1))).backward()
    torch.testing.assert_close(
        loss.gradient(logits.clone(), Targets([2, 3, 2, 3], 4, 4, (), shift, teacher)), student.grad
    )


def test_lwfs_teacher_is_the_last_tasks_network_throughout(monkeypatch):
    learner = edgecl.Learner(SHAPE, 6, recipe={"model": "compact", "width": 4, "method": "lwf"})
    learner.learn_task(*TASKS[0])
    trainer, unchanged = learner.view.engine.trainer, []
    before, descend = copied(trainer.predicting_weights), trainer.train_step
    monkeypatch.setattr(
        trainer, "train_step", lambda *step: descend(*step) or unchanged.append(same(trainer.teacher, before))
    )
    learner.learn_task(*TASKS[1])
    assert unchanged == [True] * 4


def test_the_sync_loss_draws_near_vectors_together_in_any_order():
    vectors = torch.randn(12, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()
    squared = (normalize(vectors)[:, None] - normalize(vectors)).square().sum(dim=2) + 9 * torch.eye(12)
    near = squared <= squared.flatten().sort().values[12] + 1e-6
    expected = ((squared * near).sum(dim=1) / near.sum(dim=1).clamp(min=1)).mean()
    expected.backward()
    loss, gradient = sync_loss(vectors.detach())
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    assert loss > 0
    torch.testing.assert_close(gradient, vectors.grad)
    assert sync_loss(vectors.detach().flip(0))[0] == pytest.approx(loss)
    for alone in (torch.ones(6, 5), torch.ones(1, 5)):
        assert max(part.abs().max() for part in sync_loss(alone)) < 1e-6


def test_with_a_tiny_sync_loss_the_step_is_the_plain_one():
    plain = taught(TASKS[:1], method="finetune", model="compact-max", epochs=1, offline=True).weights
    torch.testing.assert_close(
        taught(TASKS[:1], method="sync", model="compact-max", epochs=1, sync=1e-9).weights, plain
    )
