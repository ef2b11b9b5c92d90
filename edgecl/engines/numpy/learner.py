"""The learner after a backbone: a log of features, and the head that follows from it.

export/c/backbone/head_calls.c is its twin, with the same log, MAC counts and logits.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgecl.budget.head import MOST_EARNED, HeadCosts
from edgecl.buffer.embeddings import EmbeddingLog, Floats, encode, record_type, unit_groups
from edgecl.engines.numpy.head import Head, Metric
from edgecl.engines.numpy.solver import solve
from edgecl.engines.numpy.state import LARGEST_COUNT, Counters, decode_state, encode_state
from edgecl.errors import DoesNotFit, InputError, checked_integer
from edgecl.support.generator import MASK


class HeadLearner:
    """Learns classes from feature vectors. Classes are numbered from 0, in the order of their first photos.

    Each photo earns `macs`. It pays for the backbone, for any eviction, and for moving its class' mean, so it
    counts in the next prediction. The metric is solved again when the balance allows. With no limit, the head
    is always the exact one. A call that raises has changed nothing.
    """

    def __init__(
        self, costs: HeadCosts, macs: int | None = None, seed: int = 0, state: Mapping[str, Any] | None = None
    ) -> None:
        """A `state` goes on from where it was saved, with its own seed. Its limits may have been others."""
        if macs is not None and macs < costs.least_macs:
            raise DoesNotFit(
                f"a photo needs at least {costs.least_macs:,} MACs (the limit is {macs:,})",
                {"macs": costs.least_macs},
            )
        self.costs, self.macs = costs, macs
        self.counters = Counters(seed & MASK)
        self._metric: Metric | None = None
        records = np.zeros(0, record_type(costs.features))
        if state is not None:
            self.counters, records, self._metric = decode_state(state, costs)
        self.log = EmbeddingLog(records)
        self._head: Head | None = None
        if macs is None and self.counters.unsolved:
            self._metric = None
        elif self._metric is None:
            self._rebuild()

    @property
    def classes(self) -> int:
        return len(self.log.class_sizes)

    @property
    def buffer_bytes(self) -> int:
        return self.log.records.nbytes

    @property
    def exact(self) -> bool:
        """Whether the head is the one that the log alone gives."""
        return self.macs is None or not self.counters.unsolved

    def learn(self, vectors: ArrayLike, outputs: Sequence[int]) -> None:
        """Takes features (N, features). An output that is the number of classes so far starts a new class."""
        checked, classes = self._checked(vectors), self.classes
        if len(outputs) != len(checked):
            raise InputError(f"there are {len(checked)} vectors and {len(outputs)} labels")
        for output in outputs:
            classes = max(classes, checked_integer("a class' number", output, 0, classes) + 1)
        if classes > self.costs.max_classes:
            raise DoesNotFit(
                f"that makes {classes} classes, and the learner has room for {self.costs.max_classes}",
                {"max_classes": classes},
            )
        for record in encode(checked, outputs):
            self._learn(record)

    def flush(self) -> None:
        """Solves the exact head, if the log has changed and the balance can pay."""
        macs = self.costs.solve_macs(len(self.log), self.classes)
        if self.counters.unsolved and (self.macs is None or macs <= self.counters.balance):
            self._spend(macs)
            self._rebuild()

    def undo(self, images: int) -> list[int]:
        """Forgets the last photos, and gives the classes that go with them. The counts of work done stay."""
        checked_integer("the number of images to undo", images, 0, LARGEST_COUNT)
        if images > (undoable := self.counters.undoable):
            why = (
                "an eviction or a removal came before them" if undoable < len(self.log) else "it has no more"
            )
            raise InputError(f"only the last {undoable:,} images can be undone, not {images:,}: {why}")
        if not images:
            return []
        emptied = self.log.keep(np.arange(len(self.log)) < len(self.log) - images)
        self.counters.undoable -= images
        self._rebuild()
        return emptied

    def remove_class(self, output: int) -> None:
        """Forgets a class. Those after it move down by one."""
        if not self.classes:
            raise InputError("there is no class to remove")
        self.log.keep(
            self.log.records["output"] != checked_integer("a class' number", output, 0, self.classes - 1)
        )
        self.counters.undoable = 0
        self._rebuild()

    def logits(self, vectors: ArrayLike) -> Floats:
        """(N, features) -> (N, classes). Their softmax is a calibrated probability."""
        return self._current_head().logits(self._checked(vectors))

    def known(self, vectors: ArrayLike) -> NDArray[np.bool_]:
        """For each of (N, features), whether it is like the photos that were taught."""
        return self._current_head().known(self._checked(vectors))

    def linear(self) -> tuple[Floats, Floats]:
        """Weights (classes, features) and a bias, for vectors whose groups have been scaled to length 1."""
        return self._current_head().linear()

    def state(self) -> dict[str, Any]:
        """Arrays and JSON data, which share nothing with the learner."""
        is_cache = self.macs is None and self.counters.unsolved  # which only a prediction has made
        return encode_state(self.counters, self.log.records, None if is_cache else self._metric, self.costs)

    def _checked(self, vectors: ArrayLike) -> Floats:
        """The vectors as finite float32 (N, features), with their groups scaled to length 1."""
        expected = f"features must be vectors of {self.costs.features} numbers"
        try:
            array = np.asarray(vectors)
        except ValueError:
            raise InputError(f"{expected}, and these differ in length") from None
        if array.dtype.kind not in "fiu" or array.ndim != 2 or array.shape[1] != self.costs.features:
            raise InputError(f"{expected}, not {array.dtype} of shape {array.shape}")
        with np.errstate(over="ignore"):
            floats = array.astype(np.float32)
        if not (finite := np.isfinite(floats).all(axis=1)).all():
            raise InputError(
                f"vector {finite.argmin()} has a NaN, an infinity or a number past float32's range"
            )
        return unit_groups(floats, self.costs.groups)

    def _learn(self, record: np.void) -> None:
        log, costs, counters = self.log, self.costs, self.counters
        output = int(record["output"])
        moved, macs = {output}, costs.backbone_macs
        counters.undoable += 1
        if len(log) == costs.slots:
            position, choosing_macs = log.victim(output, costs.select, counters.seed, counters.images)
            moved.add(log.evict(position))
            macs += choosing_macs
            counters.undoable = 0
        log.append(record)
        counters.images += 1
        counters.unsolved = min(counters.unsolved + 1, costs.slots)
        counters.peak_examples = max(counters.peak_examples, len(log))
        self._head = None
        if self.macs is None:
            self._metric = None
            self._spend(macs)
            return
        counters.balance = min(counters.balance + min(self.macs, MOST_EARNED), LARGEST_COUNT)
        self._spend(macs + sum(costs.update_macs(log.class_sizes[each]) for each in moved))
        if 2 * counters.unsolved > len(log):  # so the metric keeps up with a caller who never flushes
            self.flush()

    def _spend(self, macs: int) -> None:
        self.counters.spent += macs
        if self.macs is not None:
            self.counters.balance -= macs

    def _rebuild(self) -> None:
        self._metric = solve(self.log.records, self.costs) if len(self.log) else None
        self._head, self.counters.unsolved = None, 0

    def _current_head(self) -> Head:
        if not self.classes:
            raise InputError("the learner has not been taught any class yet")
        if self._head is None:
            self._metric = self._metric or solve(self.log.records, self.costs)
            self._head = Head(self._metric, self.log.records)
        return self._head
