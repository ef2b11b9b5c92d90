"""One simulated board from power-on to power-off: a process that answers calls, as c/driver.c has it."""

import os
import struct
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import NoReturn

from edgecl.engines.c.engine import Status
from edgecl.errors import FirmwareFault

Command = IntEnum(  # as in c/driver.c, which says what each is sent and answers
    "Command",
    "START LEARN FLUSH REHEARSE PREDICT CHECKPOINT DUMP CUT CUT_WITH_READS INIT EMBED PREDICT_KNOWN "
    "LEARN_FEATURES PREDICT_FEATURES PREDICT_KNOWN_FEATURES UNDO REMOVE_CLASS NAME_CLASS NAME_OF SPARE_FLASH "
    "SOLVE COPY_PREDICTOR WORK CAN_PREDICT",
    start=0,
)
REPLY = struct.Struct("<2Q4IQ3I4x")
BEGIN, ON_PREDICTOR = 0x100, 0x200
POWER_CUT = 3
ENDINGS = {4: "it broke a rule of the flash", 5: "the processor faulted", 6: "it cannot open its flash file"}


class PowerCut(Exception):
    """Raised when a planned power cut comes during a call."""


@dataclass(frozen=True)
class Call:
    """One request to the simulated firmware."""

    command: Command
    argument: int = 0
    image: bytes = b""
    manner: int = 0  # BEGIN, ON_PREDICTOR or both


@dataclass(frozen=True)
class Reply:
    """The firmware's answer to a call, with its counters."""

    data: bytes  # logits, or a dump
    images: int
    macs: int
    classes: int
    examples: int
    buffer_bytes: int
    checkpoints: int
    instructions: int  # of this call
    status: int
    value: int  # a prediction's label, the steps rehearsed, or the spare bytes of flash
    stack_bytes: int


class Board:
    """A running firmware process."""

    def __init__(self, command: Sequence[str | Path], folder: Path) -> None:
        """Starts the process in `folder`, which has the flash file."""
        self._errors = folder / "errors.txt"
        with self._errors.open("wb") as errors:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=folder,
                env=os.environ | {"LD_BIND_NOW": "1"},  # a lazy linker would run on the measured stack
            )
        assert self._process.stdin
        assert self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    def call(self, call: Call) -> Reply:
        with suppress(BrokenPipeError):  # the reading says why
            self._requests.write(struct.pack("<2I", call.command | call.manner, call.argument) + call.image)
            self._requests.flush()
        pieces = []
        while length := int.from_bytes(self._read(4), "little"):
            pieces.append(self._read(length))
        return Reply(b"".join(pieces), *REPLY.unpack(self._read(REPLY.size)))

    def cooperate(self, call: Call, macs: int = 0) -> Iterator[Reply]:
        """Makes a call in its cooperative form. Yields the replies to its beginning and to each slice."""
        yield (reply := self.call(replace(call, manner=call.manner | BEGIN)))
        working = not reply.status
        while working:
            yield (reply := self.call(Call(Command.WORK, macs, manner=call.manner)))
            working = reply.status == Status.WORKING

    def switch_off(self) -> None:
        self._process.kill()
        self._process.wait()
        self._replies.close()
        with suppress(BrokenPipeError):
            self._requests.close()

    def _read(self, length: int) -> bytes:
        return content if len(content := self._replies.read(length)) == length else self._ended()

    def _ended(self) -> NoReturn:
        status = self._process.wait()
        if status == POWER_CUT:
            raise PowerCut
        said = " ".join(self._errors.read_text(errors="replace").split())[:1000]
        raise FirmwareFault(f"the firmware stopped: {ENDINGS.get(status, f'status {status} {said}')}")
