"""How images get into the buffer. The selections that run the network are in methods/selection."""

from collections import Counter
from collections.abc import Callable, Sequence

from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.buffer.exemplars import Exemplars
from edgecl.buffer.store import record
from edgecl.engines.pytorch.trainer import Task, Trainer


class Selector:
    """Offers images to a trainer's buffer, and leaves the choice to the buffer's own selection."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def offer(
        self,
        payloads: Sequence[bytes | None],
        images: Example,
        labels: list[int],
        budget: MacBudget,
        cap: int = 0,
    ) -> None:
        """Offers a batch that has been through the codec. A class that has `cap` examples gets no more."""
        for payload, image, label in zip(payloads, images, labels, strict=False):
            if payload is not None and not 0 < cap <= self.trainer.memory.class_size(label):
                exemplars_of(self.trainer).offer(payload, image, label, budget)

    def store_task(self, task: Task, advance: Callable[[], object]) -> None:
        """Offers all of a task's images. `advance` is called after each."""
        trainer, offered = self.trainer, Counter[int]()
        budget = MacBudget()  # a separate one, so that costly selection cannot starve training
        for row in trainer.order_generator.permutation(len(task.labels)):
            budget.earn(trainer.costs.buffer_update_macs)
            offered[label := task.labels[row]] += 1
            if not 0 < trainer.recipe.keep_per_class < offered[label]:
                images = trainer.as_stored(task.images.take([row]), budget)
                self.offer(exemplars_of(trainer).recode(images, budget), images, [label], budget)
            advance()
        task.budget.spend(budget.spent)


class BatchSelector(Selector):
    """A selector that weighs a batch's images against one another."""

    def offer(
        self,
        payloads: Sequence[bytes | None],
        images: Example,
        labels: list[int],
        budget: MacBudget,
        cap: int = 0,
    ) -> None:
        exemplars, rows, records = exemplars_of(self.trainer), list[int](), []
        for row, (payload, label) in enumerate(zip(payloads, labels, strict=True)):
            packed = record(label, payload, exemplars.codec.fixed_length) if payload else b""
            size = self.trainer.memory.class_size(label) + [labels[each] for each in rows].count(label)
            if packed and exemplars.store.could_hold(len(packed)) and not 0 < cap <= size:
                rows.append(row)
                records.append(packed)
        exemplars.offered += len(rows)
        if rows:
            self.choose(records, images[rows], [labels[row] for row in rows], budget)

    def choose(self, records: list[bytes], images: Example, labels: list[int], budget: MacBudget) -> None:
        """Stores those of the batch's packed records that it wants, and evicts others to make room."""
        raise NotImplementedError


def exemplars_of(trainer: Trainer) -> Exemplars:
    assert trainer.memory.exemplars is not None
    return trainer.memory.exemplars
