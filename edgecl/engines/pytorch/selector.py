"""How images get into the buffer. The selections that run the network are in methods/rehearsal."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgecl.budget.limits import MacBudget
from edgecl.buffer.codecs import Example
from edgecl.buffer.exemplars import Exemplars
from edgecl.buffer.store import record
from edgecl.support.progress import progress_bar

if TYPE_CHECKING:
    from edgecl.engines.pytorch.tasks import OfflineTask
    from edgecl.engines.pytorch.trainer import Trainer


class Selector:
    """It leaves the choice to the buffer's own selection."""

    def offer(
        self,
        trainer: "Trainer",
        payloads: Sequence[bytes | None],
        images: Example,
        labels: list[int],
        budget: MacBudget,
        cap: int = 0,
    ) -> None:
        """A batch that has been through the codec. A class that has `cap` examples gets no more."""
        for payload, image, label in zip(payloads, images, labels, strict=False):
            if payload is not None and not 0 < cap <= trainer.memory.class_size(label):
                exemplars_of(trainer).offer(payload, image, label, budget)

    def store_task(self, task: "OfflineTask") -> None:
        trainer, offered = task.trainer, Counter[int]()
        update_budget = MacBudget()  # apart, so that a dear selection cannot take what training needs
        with progress_bar(len(task.labels), task.session.progress, task.title("storing")) as bar:
            for row in trainer.order_generator.permutation(len(task.labels)):
                update_budget.earn(trainer.costs.buffer_update_macs)
                offered[label := task.labels[row]] += 1
                if not 0 < trainer.recipe.keep_per_class < offered[label]:
                    images = trainer.as_stored(task.images.take([row]), update_budget)
                    self.offer(
                        trainer,
                        exemplars_of(trainer).recode(images, update_budget),
                        images,
                        [label],
                        update_budget,
                    )
                bar.update()
        task.budget.spend(update_budget.spent)


class BatchSelector(Selector):
    """One that weighs a batch's images against one another."""

    def offer(
        self,
        trainer: "Trainer",
        payloads: Sequence[bytes | None],
        images: Example,
        labels: list[int],
        budget: MacBudget,
        cap: int = 0,
    ) -> None:
        exemplars, rows, records = exemplars_of(trainer), list[int](), []
        for row, (payload, label) in enumerate(zip(payloads, labels, strict=True)):
            packed = record(label, payload, exemplars.codec.fixed_length) if payload else b""
            size = trainer.memory.class_size(label) + [labels[each] for each in rows].count(label)
            if packed and exemplars.store.could_hold(len(packed)) and not 0 < cap <= size:
                rows.append(row)
                records.append(packed)
        exemplars.offered += len(rows)
        if rows:
            self.choose(trainer, records, images[rows], [labels[row] for row in rows], budget)

    def choose(
        self, trainer: "Trainer", records: list[bytes], images: Example, labels: list[int], budget: MacBudget
    ) -> None:
        raise NotImplementedError


def exemplars_of(trainer: "Trainer") -> Exemplars:
    assert trainer.memory.exemplars is not None
    return trainer.memory.exemplars
