"""Builds the C learner with a backbone, and runs it on the simulated board beside its NumPy twin."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgecl.budget.head import STACK_BYTES, plan_head
from edgecl.data.preprocessing import make_test_image
from edgecl.engines.c.head_dump import HeadExport
from edgecl.engines.c.head_tables import head_header, head_source
from edgecl.engines.c.network_tables import network_source
from edgecl.engines.numpy.learner import HeadLearner
from edgecl.firmware_sim.board import Board, Call, Command
from edgecl.firmware_sim.build import SOURCES, bare_metal, emulator_command
from edgecl.firmware_sim.flash_file import FlashFile
from tests.feature_vectors import clouds, lessons

LIBRARY = Path(__file__).parent.parent / "export" / "c"
INCLUDES = [f"-I{LIBRARY / name}" for name in ("include", "src", "backbone")]
HEAD_SOURCES = (*sorted(LIBRARY.glob("backbone/head_*.c")), LIBRARY / "src/numbers.c")
NETWORK_SOURCES = tuple(sorted({*LIBRARY.glob("backbone/*.c")}.difference(HEAD_SOURCES)))
OBJECTS = tempfile.TemporaryDirectory()


@functools.cache
def compiled(toolchain, sources):
    folder = Path(tempfile.mkdtemp(dir=OBJECTS.name))
    for source in sources:
        toolchain.run(*INCLUDES, "-c", source, "-o", folder / f"{source.stem}.o")
    return sorted(folder.iterdir())


def learner_of(features=24, slots=30, limited=True, groups=(), block=16, taught=0, classes=6, **options):
    costs = replace(plan_head(features, groups, classes, buffer_examples=slots, **options), block=block)
    learner = HeadLearner(costs, costs.least_macs if limited else None, seed=7)
    learner.learn(*lessons(taught, 2, features, seed=9))
    return learner


def photos(labels, features, seed=0):
    """A call that teaches each label."""
    vectors = clouds(labels, features, seed)
    return [
        Call(Command.LEARN_FEATURES, int(n), each.tobytes()) for n, each in zip(labels, vectors, strict=True)
    ]


def naming(label, name):
    return Call(
        Command.NAME_CLASS, label, (name if isinstance(name, bytes) else name.encode()).ljust(128, b"\0")
    )


def lasting(learned):
    """All that a restart keeps exactly."""
    state = learned.state
    return state["records"].tobytes(), learned.labels, learned.names, state["images"], state["undoable"]


def export_of(learner, labels=None):
    labels = list(range(learner.classes)) if labels is None else labels
    return HeadExport(learner.costs, learner.macs, learner.state(), labels, [f"class {n}" for n in labels])


def link(export, toolchain, folder, *more, network=None):
    """A program of the library, the generated files and `more`: sources and flags."""
    shape, logits, objects = None, (), compiled(toolchain, HEAD_SOURCES)
    if network:
        shape, objects = network.input_shape, objects + compiled(toolchain, NETWORK_SOURCES)
        if export.labels:
            logits = twin_of(export).logits(network.embed(make_test_image(shape)[None]))[0]
    (folder / "edgecl_model.h").write_text(head_header(export, shape, logits))
    source = head_source(export, bool(network)) + (network_source(network) if network else "")
    (folder / "model.c").write_text(source)
    toolchain.run(*INCLUDES, "-c", folder / "model.c", "-o", folder / "model.o")
    toolchain.run(
        *INCLUDES, f"-I{folder}", *more, folder / "model.o", *objects, "-lm", "-o", folder / "firmware"
    )
    return folder / "firmware"


def twin_of(export, state=None):
    return HeadLearner(export.costs, export.macs, state=state or export.state)


class Device:
    """A board that starts on blank flash of the least size, unless it is given `surplus` bytes."""

    def __init__(self, export, toolchain, folder, sector=4096, network=None, surplus=0):
        self.export, self.folder, self.board = export, folder, None
        driver, core = [SOURCES / "driver.c", SOURCES / "nor.c"], toolchain.core
        driver += bare_metal(core, export.costs.arena_bytes + STACK_BYTES) if core else [SOURCES / "host.c"]
        program = link(export, toolchain, folder, *driver, network=network)
        self.command = emulator_command(core, program) if core else [program]
        self.flash = FlashFile(folder, sum(export.costs.data_flash(sector).values()) + surplus, sector)
        self.flash.blank()
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.board.switch_off()

    def restart(self, command=Command.START, argument=0):
        if self.board:
            self.board.switch_off()
        self.board = Board(self.command, self.folder)
        return self.board.call(Call(command, argument)).status

    def call(self, command, argument=0, data=b"", status=0):
        reply = self.board.call(Call(command, int(argument), bytes(data)))
        assert reply.status == status, f"{command.name} gave {reply.status}"
        return reply

    def do(self, *calls):
        for call in calls:
            self.call(call.command, call.argument, call.image)

    def held(self):
        return lasting(self.export.read(self.dump()))

    def learn(self, vector, label, status=0):
        return self.call(Command.LEARN_FEATURES, label, vector.astype("<f4").tobytes(), status)

    def name(self, label, name, status=0):
        return self.call(Command.NAME_CLASS, label, naming(label, name).image, status)

    def logits(self, vectors):
        """(N, max_classes), by label."""
        replies = [self.call(Command.PREDICT_FEATURES, 0, each.astype("<f4").tobytes()) for each in vectors]
        return np.stack([np.frombuffer(reply.data, "<f4") for reply in replies])

    def dump(self):
        return self.call(Command.DUMP).data

    def flash_copy(self):
        return (~np.fromfile(self.flash.path, np.uint8, offset=self.flash.data_at)).tobytes()

    def load_flash(self, content):
        """Starts the region with these bytes, as a firmware update leaves it."""
        with self.flash.path.open("r+b") as file:
            file.seek(self.flash.data_at)
            file.write((~np.frombuffer(content[: self.flash.size], np.uint8)).tobytes())
