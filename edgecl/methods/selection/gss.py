"""Greedy gradient-based sample selection, GSS (Aljundi et al., 2019): keep examples whose gradients differ.

An example's score is its gradient's largest cosine with those of some stored batches. It is the last four
bytes of its record.
"""

import struct

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from edgecl.budget.limits import MacBudget
from edgecl.budget.method_costs import MethodCosts
from edgecl.buffer.codecs import Example
from edgecl.buffer.exemplars import Exemplars
from edgecl.buffer.store import PackedStore
from edgecl.engines.pytorch import passes
from edgecl.engines.pytorch.replay import by_example
from edgecl.engines.pytorch.selector import BatchSelector, exemplars_of
from edgecl.engines.pytorch.trainer import Trainer
from edgecl.methods.method import Selection
from edgecl.models.layers import FLOAT_BYTES
from edgecl.recipe.traits import SelectionTraits

SCORE_BYTES = 4
GSS_BATCH = 10  # stored examples in each gradient that a newcomer is compared with
UNSCORED = 0.1  # for the first batch, and for one whose MACs are lacking
STEPS = 2**20  # of a probability


class GssSelector(BatchSelector):
    def choose(self, records: list[bytes], images: Example, labels: list[int], budget: MacBudget) -> None:
        trainer = self.trainer
        store = (exemplars := exemplars_of(trainer)).store
        paid_for = budget.balance >= GssCosts(trainer.costs).batch_macs(len(records))
        others = _stored_gradients(trainer, budget) if paid_for else torch.empty(0)
        own = passes.new_vectors(trainer, 1)[0]

        def score(rows: slice) -> float:
            if not len(others):
                return UNSCORED
            passes.write_gradient(trainer, own, images[rows], labels[rows], budget)
            budget.spend(others.numel())
            return float((others @ _normalised(own, budget)).max().nan_to_num(1).clamp(-1, 1))

        full = not store.has_room(len(records[0]))
        if full and score(slice(None)) >= 0:
            return
        for row, packed in enumerate(records):
            new = score(slice(row, row + 1))
            if not store.has_room(len(packed)):
                victim = _victim(exemplars)
                old = float(scores_in(store)[victim])
                if exemplars.generator.below(STEPS) * (old + new + 2) > STEPS * (old + 1):
                    continue
                store.remove(victim)
            while not store.has_room(len(packed)):  # it is longer than the one that left
                store.remove(_victim(exemplars))
            exemplars.add(packed[:-SCORE_BYTES] + struct.pack("<f", new))


def scores_in(store: PackedStore) -> NDArray[np.float32]:
    windows = np.lib.stride_tricks.sliding_window_view(store.array, SCORE_BYTES)
    return windows[store.ends[: len(store)] - SCORE_BYTES].view("<f4")[:, 0]


def _victim(exemplars: Exemplars) -> int:
    """Samples the slot to evict: the higher its score is above the lowest, the likelier."""
    scores = scores_in(exemplars.store)
    odds = np.cumsum(((scores - scores.min()) * STEPS).astype(np.int64) + 1)
    return int(odds.searchsorted(exemplars.generator.below(int(odds[-1])), side="right"))


def _stored_gradients(trainer: Trainer, budget: MacBudget) -> Tensor:
    """The gradients of some stored batches, (batches, weights), each of length 1 or 0."""
    count = min(max(trainer.options["candidates"] // GSS_BATCH, 1) * GSS_BATCH, len(trainer.memory))
    slots = by_example(trainer.memory, count, exemplars_of(trainer).generator)
    batches = [slots[start : start + GSS_BATCH] for start in range(0, count, GSS_BATCH)]
    gradients, load = passes.new_vectors(trainer, len(batches)), passes.stored(trainer, budget)
    for place, batch in enumerate(batches):
        passes.write_gradient(
            trainer, gradients[place], load(batch), passes.labels_of(trainer, batch), budget
        )
        _normalised(gradients[place], budget)
    return gradients


def _normalised(vector: Tensor, budget: MacBudget) -> Tensor:
    budget.spend(len(vector))
    return vector.div_(torch.dot(vector, vector).sqrt_().clamp_(min=1e-20))


class GssCosts(MethodCosts):
    def temporary_bytes(self) -> int:
        vectors = 1 + max(self.options["candidates"] // GSS_BATCH, 1)
        odds = 32 * (self.capacity.slots if self.capacity else 0)
        images = max(self.images, GSS_BATCH)
        temporary = self.step.training.peak(images).total() + GSS_BATCH * self.image_bytes
        return FLOAT_BYTES * vectors * self.parameters + temporary + self.loading_bytes() + odds

    def batch_macs(self, new: int) -> int:
        batches, each = max(self.options["candidates"] // GSS_BATCH, 1), self.step.training.macs.total()
        stored = batches * (GSS_BATCH * (each + self.decoding_macs) + self.parameters)
        return stored + 2 * new * each + (new + 1) * (batches + 1) * self.parameters

    def image_macs(self) -> int:
        return -(-self.batch_macs(self.recipe.batch) // self.recipe.batch)


class Gss(Selection):
    costs = GssCosts
    selector = GssSelector
    traits = SelectionTraits(score_bytes=SCORE_BYTES)
