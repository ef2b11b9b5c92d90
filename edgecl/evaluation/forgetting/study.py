"""Algorithm 1 of the thesis: learn one task, then a second, and see what raised the loss on the first."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import inf, isfinite, prod
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from edgecl.budget.plans import StepPlan
from edgecl.budget.schedule import training_schedule
from edgecl.data.streams import Scenario
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.updates import Momentum, Sgd
from edgecl.engines.pytorch.weights import Weights, copied, initial_weights, zeros_for_trained
from edgecl.errors import InputError
from edgecl.evaluation.forgetting.integral import integrate
from edgecl.evaluation.forgetting.loss import Score, TaskLoss, training_gradient
from edgecl.models.layers import Layer
from edgecl.support.progress import progress_bar

MOMENTUM = 0.9
LARGEST_WEIGHT = 1e4  # training that passes it has diverged, though the numbers may stay finite for a while
# How far the sum of the shares may be from the real change in loss. The two are added.
ABSOLUTE_TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Protocol:
    """The settings of a study."""

    scenario: str
    all_outputs: bool
    first_steps: int
    second_steps: int
    batch: int
    learning_rate: float
    intervals: int | None  # None: as many as the tolerance needs
    seed: int


@dataclass(frozen=True)
class TrackedStep:
    loss: float  # on task 1, after the step
    parameters: float  # the sum of their shares
    statistics: float  # the change that BatchNorm's new statistics made
    residual: float  # the change that neither explains
    intervals: int


@dataclass
class Findings:
    before: list[Score | None]  # on each task; None for one without test images
    after: list[Score | None]
    actual_change: float
    shares: Weights  # each parameter's, in float64
    steps: list[TrackedStep] = field(default_factory=list)

    @property
    def tolerance(self) -> float:
        return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * abs(self.actual_change)


def learning_rate(layers: tuple[Layer, ...], batch: int) -> float:
    """The study's learning rate: the thesis' 0.1, lowered without BatchNorm or for a tiny batch."""
    rate = 0.1 if any(layer.statistics for layer in layers) else min(0.01, 10 / prod(layers[0].input_shape))
    return float(f"{rate * min(1, batch / 32):.2g}")


class Study:
    """Trains on two tasks, and tracks the first one's loss. Output i is class i, in every scenario."""

    def __init__(self, layers: tuple[Layer, ...], scenario: Scenario, protocol: Protocol) -> None:
        self.layers, self.tasks, self.protocol = layers, scenario.tasks, protocol
        first, second = (task.classes for task in self.tasks)
        both = sorted({*first, *second})
        self.trained_outputs = [first, second if protocol.scenario == "task" else both]
        self.losses = [
            TaskLoss(layers, self.tasks[0].test, both if protocol.all_outputs else first),
            TaskLoss(layers, self.tasks[1].test, self.trained_outputs[1]),
        ]

    def run(self, progress: bool = False) -> Findings:
        protocol = self.protocol
        start = initial_weights(self.layers, protocol.seed)
        with progress_bar((protocol.first_steps + protocol.second_steps) * protocol.batch, progress) as bar:
            self.learn(0, start, bar)
            # Task 2 is learned twice, alike. The first time gives the real change, and so the tolerance.
            end = copied(start)
            self.learn(1, end, bar)
        before, after = self.scores(start), self.scores(end)
        assert before[0]
        assert after[0]
        shares = zeros_for_trained(self.layers, torch.float64)
        findings = Findings(before, after, after[0].loss - before[0].loss, shares)
        with progress_bar(protocol.second_steps * protocol.batch, progress) as bar:
            self.track(start, findings, bar)
        # Even small weights can overflow when predicting, if BatchNorm's statistics are far behind them.
        losses = [score.loss for score in before + after if score]
        if not isfinite(sum(losses) + sum(tracked.residual for tracked in findings.steps)):
            raise InputError("training diverged: the test loss is not finite; try more --first-steps")
        return findings

    def scores(self, weights: Weights) -> list[Score | None]:
        return [loss.score(weights) if len(loss.test) else None for loss in self.losses]

    def learn(self, task: int, weights: Weights, bar: "tqdm[Any]") -> None:
        bar.set_description(f"task {task + 1}/2")
        for _ in self.steps(task, weights):
            bar.update(self.protocol.batch)

    def steps(self, task: int, weights: Weights) -> Iterator[None]:
        """Trains `weights` on a task in place, and yields after each step."""
        protocol, train = self.protocol, self.tasks[task].train
        schedule = training_schedule(self.layers, StepPlan(update_during_backward=True))
        # Old momentum or weight decay would move the head of task 1 while task 2 is learned.
        update = Sgd(protocol.learning_rate, 0, Momentum(self.layers, MOMENTUM))
        generator = np.random.default_rng([protocol.seed, task])
        for number in range(1, (protocol.second_steps if task else protocol.first_steps) + 1):
            batch = train.take(generator.choice(len(train), protocol.batch, len(train) < protocol.batch))
            gradient = partial(training_gradient, labels=batch.labels, outputs=self.trained_outputs[task])
            # The very first batches replace BatchNorm's made-up starting statistics.
            norm_momentum = step.NORM_MOMENTUM if task else max(step.NORM_MOMENTUM, 1 / number)
            step.train(schedule, weights, batch.images[:], gradient, update, norm_momentum)
            trained = (weights[name] for layer in self.layers for name in layer.trained)
            if not all(tensor.abs().max() < LARGEST_WEIGHT for tensor in trained):
                raise InputError(
                    f"training diverged in step {number} of task {task + 1}, at a learning rate of "
                    f"{protocol.learning_rate:g}; try a larger --batch, a smaller --width or another --model"
                )
            yield

    def track(self, weights: Weights, findings: Findings, bar: "tqdm[Any]") -> None:
        """Learns task 2, and adds each step's shares to `findings`."""
        bar.set_description("tracking")
        loss, intervals = self.losses[0], self.protocol.intervals
        allowed = inf if intervals else findings.tolerance / self.protocol.second_steps
        start = loss.at(copied(weights))
        for _ in self.steps(1, weights):
            # Statistics change without being parameters, so no gradient accounts for them. The parameters
            # move first, under the old statistics, and what the new ones then change is a term of its own.
            end = loss.at(copied(weights))
            old = {name: start.weights[name] for layer in self.layers for name in layer.statistics}
            moved = loss.at(end.weights | old) if old else end
            integral = integrate(loss.at, start, moved, intervals or 1, allowed)
            for name, share in integral.shares.items():
                findings.shares[name] += share
            residual = moved.loss - start.loss - integral.total
            findings.steps.append(
                TrackedStep(end.loss, integral.total, end.loss - moved.loss, residual, integral.intervals)
            )
            start = end
            bar.update(self.protocol.batch)
