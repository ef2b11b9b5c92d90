"""Running a learner's export, and reading its state back."""

import os
import shutil
from dataclasses import asdict, replace

import pytest

from edgecl.budget.devices import find_device
from edgecl.budget.flash import arena_on
from edgecl.budget.plans import c_plans
from edgecl.engines.c.checkpoint import encode_checkpoint, fingerprint, newest_checkpoint
from edgecl.engines.c.engine import Status
from edgecl.engines.c.labels import device_labels
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.export.c_project import CProject
from edgecl.export.device_state import learned_on_device
from edgecl.firmware_sim.board import Call, Command
from edgecl.learner.learner import learner_from

BUFFER_IN_FLASH = replace(find_device("rp2350"), sector=1024)
SANITISERS = ("-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")


def needs(*tools):
    """.ci/run installs them all, and there none may be missing."""
    missing = [tool for tool in tools if not shutil.which(tool)]
    skipped = bool(missing) and "EDGECL_ALL_TOOLS" not in os.environ
    return pytest.mark.skipif(skipped, reason=f"{', '.join(missing)} not installed")


needs_qemu = needs("qemu-system-arm", "arm-none-eabi-gcc")
needs_riscv = needs("qemu-system-riscv32", "riscv64-unknown-elf-gcc")


def sanitised():
    return host_toolchain().with_flags(*SANITISERS)


def project_of(learner, device=None, plan=None):
    """Under any step plan: by default the quickest."""
    state = learner.view.state()
    state["plan"] = asdict(plan or next(c_plans(learner.view.costs.layers)))
    copy = learner_from(state)
    return CProject(copy, arena_on(copy.view.costs, device), device)


def lessons(images, labels):
    return [
        Call(Command.LEARN, int(label), image.tobytes()) for image, label in zip(images, labels, strict=True)
    ]


def teach(supply, images, labels):
    for call in lessons(images, labels):
        supply.call(call)


def read_back(supply, project):
    return learned_on_device(project.learner, newest_checkpoint(supply.dump(), project.learner.view.state()))


def checkpoint_of(learner):
    state = learner.view.state()
    return encode_checkpoint(learner.view.costs, state, device_labels(state), fingerprint(state))


def sliced(board, flash, call, macs, meanwhile=None):
    """The replies to a job's slices, of which none may erase twice. Where it can, it predicts `meanwhile`."""
    replies, erases = [], flash.erases().sum()
    for reply in board.cooperate(call, macs):
        replies.append(reply)
        before, erases = erases, flash.erases().sum()
        assert erases <= before + 1
        if meanwhile and reply.status == Status.WORKING and reply.value:
            assert board.call(meanwhile).status == Status.OK
    return replies
