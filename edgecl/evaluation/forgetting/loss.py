"""Cross-entropy on some of a network's outputs: to train on, to score by, and to track."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from edgecl.budget.schedule import prediction_schedule
from edgecl.data.dataset import Split
from edgecl.engines.pytorch import step
from edgecl.engines.pytorch.kernels import KERNELS
from edgecl.engines.pytorch.weights import Weights
from edgecl.evaluation.forgetting.integral import Point
from edgecl.models.layers import IMAGES, Layer

CHUNK_BYTES = 16 * 2**20  # of activations, so that memory does not grow with the test set


def masked(logits: Tensor, outputs: list[int]) -> Tensor:
    """Masks the logits (N, classes) so that only `outputs` compete.

    The others get a gradient of exactly 0.
    """
    hidden = torch.ones(logits.shape[1], dtype=torch.bool)
    hidden[outputs] = False
    return logits.masked_fill(hidden, -inf)


def training_gradient(logits: Tensor, labels: NDArray[np.intp], outputs: list[int]) -> Tensor:
    """The gradient of the batch's mean loss at its logits (N, classes)."""
    gradient = masked(logits, outputs).softmax(dim=1)
    gradient[torch.arange(len(labels)), torch.from_numpy(labels)] -= 1
    return gradient / len(labels)


@dataclass(frozen=True)
class Score:
    loss: float
    accuracy: float


@dataclass(frozen=True)
class TaskLoss:
    """The mean loss on a task's test images, as the network predicts: one fixed function of the weights."""

    layers: tuple[Layer, ...]
    test: Split
    outputs: list[int]

    def score(self, weights: Weights) -> Score:
        """The loss and accuracy, computed as a learner predicts, which makes it a check on `at`."""
        schedule, loss, right = prediction_schedule(self.layers), 0.0, 0
        for pixels, labels in self._chunks():
            logits = masked(torch.from_numpy(step.infer(schedule, weights, pixels)), self.outputs)
            loss -= float(logits.double().log_softmax(dim=1).gather(1, labels[:, None]).sum())
            right += int((logits.argmax(dim=1) == labels).sum())
        return Score(loss / len(self.test), right / len(self.test))

    def at(self, weights: Weights) -> Point:
        """The loss and its gradients at these weights.

        It uses autograd, since the kernels' own backward is for a batch's statistics, not the running ones.
        """
        names = [name for layer in self.layers for name in layer.trained]
        leaves, loss = {name: weights[name].detach().requires_grad_() for name in names}, 0.0
        for pixels, labels in self._chunks():
            logits = masked(self._logits(weights | leaves, pixels), self.outputs)
            part = functional.cross_entropy(logits.double(), labels, reduction="sum") / len(self.test)
            torch.autograd.backward(part)
            loss += part.item()
        gradients = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
        return Point(weights, loss, gradients)

    def _logits(self, weights: Weights, pixels: NDArray[np.uint8]) -> Tensor:
        """Runs the network under autograd: `pixels` (N, H, W, C) -> (N, classes)."""
        values = {IMAGES: step.as_floats(pixels).permute(0, 3, 1, 2)}
        for layer in self.layers:
            inputs = [values[name] for name in layer.inputs]
            if layer.kind == "conv" and layer.kernel == 1:
                # oneDNN's backward writes out of bounds for a narrow strided 1x1 kernel, so stride here.
                picked = inputs[0][:, :, :: layer.stride, :: layer.stride]
                inputs, layer = (
                    [picked.contiguous(memory_format=torch.channels_last)],
                    replace(layer, stride=1),
                )
            values[layer.name] = KERNELS[layer.kind](layer, weights).infer(*inputs, in_place=False)
        return values[self.layers[-1].name].flatten(1)

    def _chunks(self) -> Iterator[tuple[NDArray[np.uint8], Tensor]]:
        size = max(1, CHUNK_BYTES // sum(layer.output_bytes for layer in self.layers))
        for start in range(0, len(self.test), size):
            rows = slice(start, start + size)
            yield self.test.images[rows], torch.from_numpy(self.test.labels[rows])
