"""A board whose power fails, and the checks that it lost nothing but the images since its last checkpoint."""

import time
from collections.abc import Callable
from random import Random

from edgecl.budget.arena import PAGE_BYTES
from edgecl.engines.c.engine import Status, check_status
from edgecl.errors import FirmwareFault
from edgecl.firmware_sim.board import Board, Call, Command, PowerCut, Reply

LEARNING = (Command.LEARN, Command.FLUSH, Command.REHEARSE)


class Supply:
    """A board's power supply. After a cut it restarts the board, and repeats the calls that were lost."""

    def __init__(self, switch_on: Callable[[], Board]) -> None:
        self._switch_on, self._board = switch_on, switch_on()
        self._uncommitted: list[Call] = []
        self._recovering = 0
        self.lost_images: list[int] = []  # at each cut
        self.journal_images = 0  # the images that last filled the journal of a buffer in flash
        self.stack_bytes = self.instructions = 0
        self.seconds = 0.0  # spent learning; like `instructions`, without the repeated calls
        try:
            self.latest = self._committed = self._started()
        except BaseException:
            self.switch_off()
            raise

    def call(self, call: Call) -> Reply:
        while True:
            started = time.perf_counter()
            try:
                reply = self._board.call(call)
                break
            except PowerCut:
                self._recover()
        check_status(call.command.name.lower(), reply.status)
        if reply.checkpoints != self.latest.checkpoints:  # a call that learns checkpoints before it does so
            if call.command in LEARNING:
                self.journal_images = self.images_at_risk
            self._committed, self._uncommitted = self.latest, []
        if call.command in LEARNING:
            self._uncommitted.append(call)
        if call.command in LEARNING and not self._recovering:
            self.seconds += time.perf_counter() - started
            self.instructions += reply.instructions
        self.latest, self.stack_bytes = reply, max(self.stack_bytes, reply.stack_bytes)
        return reply

    @property
    def images_at_risk(self) -> int:
        return self.latest.images - self._committed.images

    def dump(self) -> bytes:
        return self.call(Call(Command.DUMP)).data

    def cut(self, random: Random, sector: int) -> None:
        """Cuts the power, and checks the recovery.

        Half of the cuts come while the board computes. For the others, a checkpoint is begun and torn.
        """
        unbroken, cuts = self.dump(), len(self.lost_images)
        if random.random() < 0.5:
            writes = len(unbroken) // PAGE_BYTES + len(unbroken) // sector
            # A checkpoint writes only what has changed, which may be a small part of this.
            self.call(Call(Command.CUT, random.randrange(writes // random.choice((1, 4, 16)) + 2)))
            self.call(Call(Command.CHECKPOINT))
        if len(self.lost_images) == cuts:
            self._recover()
        if self.dump()[PAGE_BYTES:] != unbroken[PAGE_BYTES:]:
            raise FirmwareFault(
                f"after power cut {cuts + 1}, the lost images did not give the same state again"
            )

    def switch_off(self) -> None:
        self._board.switch_off()

    def _started(self) -> Reply:
        reply = self._board.call(Call(Command.START))
        # A first checkpoint that was torn is a damaged one, and leaves the exported state.
        fresh = not reply.checkpoints and reply.status in (Status.NO_CHECKPOINT, Status.DAMAGED)
        if reply.status and not fresh:
            raise FirmwareFault(f"at its start, the firmware got EDGECL_{Status(reply.status).name}")
        self.stack_bytes = max(self.stack_bytes, reply.stack_bytes)
        return reply

    def _restarted(self) -> Reply:
        while True:
            self.switch_off()
            self._board = self._switch_on()
            try:
                return self._started()
            except PowerCut:
                self.lost_images.append(0)

    def _recover(self) -> None:
        restored = self._restarted()
        if restored.checkpoints == self.latest.checkpoints + 1:  # it was committed just before the cut
            self._committed, self._uncommitted = self.latest, []
        elif restored.checkpoints != self.latest.checkpoints:
            raise FirmwareFault(f"checkpoint {self.latest.checkpoints} was lost in a power cut")
        if (restored.images, restored.macs) != (self._committed.images, self._committed.macs):
            raise FirmwareFault("after a power cut, the firmware is not in the state that it had committed")
        self.lost_images.append(self.images_at_risk)
        lost, self._uncommitted, self.latest = self._uncommitted, [], restored
        self._recovering += 1
        for call in lost:
            self.call(call)
        self._recovering -= 1
