"""The exported C as a learner, which the run loop plays like any other."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from edgecl.budget.arena import STACK_BYTES
from edgecl.budget.devices import CHECKPOINTS
from edgecl.data.images import Images
from edgecl.data.labels import Label, checked_labels
from edgecl.engines.c.checkpoint import learned_on_device, newest_checkpoint
from edgecl.engines.c.labels import device_labels, with_labels
from edgecl.errors import FirmwareFault
from edgecl.export.c_project import CProject
from edgecl.export.probes import checked_difference, probe_images
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import Toolchain, build
from edgecl.firmware_sim.flash_file import FlashFile
from edgecl.firmware_sim.power import Supply
from edgecl.learner.learner import Learner, Usage, rehearsed_steps


@contextmanager
def switched_on(project: CProject, toolchain: Toolchain) -> Iterator[tuple[Supply, FlashFile]]:
    """Built, and started on blank flash of the least size."""
    with tempfile.TemporaryDirectory() as name:
        folder, sector = Path(name), project.sector
        command = build(project, toolchain, folder)
        flash = FlashFile(folder, CHECKPOINTS * project.arena.area_bytes(sector), sector)
        flash.blank()
        supply = Supply(lambda: Board(command, folder))
        try:
            yield supply, flash
        finally:
            supply.switch_off()


def checked_logits(project: CProject, toolchain: Toolchain) -> float | None:
    """The largest difference between the C's logits and the learner's, if it has any yet."""
    learner = project.learner
    with switched_on(project, toolchain) as (supply, _):
        if not learner.classes:
            return None
        images = probe_images(learner)
        replies = [supply.call(Call(Command.PREDICT, image=image.tobytes())) for image in images]
    found = np.stack([np.frombuffer(reply.data, "<f4")[device_labels(learner)] for reply in replies])
    return checked_difference("C library", found, np.concatenate(list(learner._logits(images))))


class Firmware:
    """It is exported from `learner` when it is first needed, so a base phase can come before that.

    `export` plans the project, and `interval` is the images between checkpoints. `cuts` counts the power cuts
    after each image of the stream, numbered from 1.
    """

    def __init__(
        self,
        learner: Learner,
        export: Callable[[Learner], CProject],
        toolchain: Toolchain,
        interval: int,
        cuts: Counter[int] | None = None,
    ) -> None:
        self._learner, self._export, self.toolchain = learner, export, toolchain
        self.interval, self._cuts, self._random = interval, cuts or Counter(), Random(learner._seed)
        self._resources = ExitStack()
        self.streamed, self.planned_cuts = 0, self._cuts.total()

    @cached_property
    def project(self) -> CProject:
        return self._export(self._learner)

    @cached_property
    def _labels(self) -> dict[Label, int]:
        return dict(zip(self.project.learner.classes, device_labels(self.project.learner), strict=True))

    @property
    def _names(self) -> dict[int, Label]:
        return {label: name for name, label in self._labels.items()}

    @cached_property
    def _running(self) -> tuple[Supply, FlashFile]:
        return self._resources.enter_context(switched_on(self.project, self.toolchain))

    @property
    def supply(self) -> Supply:
        return self._running[0]

    @property
    def flash(self) -> FlashFile:
        return self._running[1]

    def close(self) -> None:
        self._resources.close()

    def learn_task(self, images: Any, labels: Any, *, base: bool, progress: bool, **options: Any) -> None:
        """The base phase, which is PyTorch's."""
        assert base
        self._learner.learn_task(images, labels, base=True, progress=progress, **options)

    def learn(self, images: Any, labels: Any) -> None:
        checked, supply = Images(images, self._learner.input_shape), self.supply
        for image, name in zip(checked, checked_labels(labels, len(checked), [*self._labels]), strict=True):
            if name not in self._labels:
                outputs = self.project.arena.costs.outputs
                self._labels[name] = with_labels([*self._labels.values()], [name], outputs)[-1]
            supply.call(Call(Command.LEARN, self._labels[name], image.tobytes()))
            self.streamed += 1
            for _ in range(self._cuts[self.streamed]):
                supply.cut(self._random, self.project.sector)
            if supply.images_at_risk >= self.interval:
                supply.call(Call(Command.CHECKPOINT))

    def flush(self) -> None:
        self.supply.call(Call(Command.FLUSH))

    def rehearse(self) -> int:
        steps = rehearsed_steps(self._learner._trainer.recipe, self.supply.latest.examples)
        return self.supply.call(Call(Command.REHEARSE, steps)).value

    def predict(self, images: Any, task: int | None = None) -> list[Label]:
        calls = (
            Call(Command.PREDICT, image=image.tobytes())
            for image in Images(images, self._learner.input_shape)
        )
        names = self._names
        return [names[self.supply.call(call).value] for call in calls]

    def usage(self) -> Usage:
        latest = self.supply.latest
        if (stack := self.supply.stack_bytes) >= STACK_BYTES:
            raise FirmwareFault(
                f"the library took {stack:,} bytes of stack, and {STACK_BYTES:,} were planned"
            )
        return replace(
            self.project.learner.usage(),
            ram_bytes=self.project.arena.ram_bytes,
            buffer_bits=8 * latest.buffer_bytes,
            buffer_examples=latest.examples,
            macs_total=latest.macs,
        )

    def learned(self) -> Learner:
        """By the way that a real device's state comes back."""
        exported = self.project.learner
        found = newest_checkpoint(self.supply.dump(), exported)
        return learned_on_device(exported, found, self._names)
