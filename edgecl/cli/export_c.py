"""`edgecl export --to c`: writes a folder for firmware, after building and checking it."""

import hashlib
from argparse import Namespace
from pathlib import Path

from edgecl.budget.arena import STACK_BYTES
from edgecl.budget.units import BINARY, DECIMAL, show
from edgecl.cli.request import request_for_saved
from edgecl.cli.text import Result, some_of, table
from edgecl.engines.c.toolchain import host_toolchain
from edgecl.errors import InputError
from edgecl.export.c_project import MODEL_HEADER, CProject, plan_project
from edgecl.firmware_sim.firmware import checked_logits
from edgecl.learner.learner import Learner
from edgecl.support.files import check_writable, write_files

STATE_COPY = "learner.ecl"


def export_c(options: Namespace, learner: Learner) -> Result:
    request = request_for_saved(options, learner, options.max_classes or learner.view.costs.outputs)
    project = plan_project(learner, request.limits.ram_bytes, request.device, request.classes)
    files = {options.out / name: content for name, content in project.files().items()}
    files[options.out / STATE_COPY] = learner.view.encoded()
    for path in files:
        check_writable(path)
        if path.exists() and not (options.out / MODEL_HEADER).exists():
            raise InputError(f"--out: {path} would be lost; export into a folder of its own")
    earlier = _earlier_state(options.out, files[options.out / STATE_COPY])
    difference, checked = _checked(project)
    write_files(earlier | files)

    arena, classes = project.arena, learner.classes
    buffer = f", {show(arena.buffer_ram, DECIMAL)} of them the buffer" if arena.buffer_ram else ""
    buffer += "; the buffer is in flash" * arena.buffer_in_flash
    numbers, free = project.labels, request.classes - len(classes)
    pairs = sorted(zip(numbers, classes, strict=True))
    labels = [some_of([f"{label} {name}" for label, name in pairs])] * bool(classes)
    labels += [f"{free} more for new classes" if free else "none for new classes (see --max-classes)"]
    rows = [
        ("wrote", f"{options.out}: start with its README.md"),
        ("arena", f"{arena.size:,} bytes{buffer}"),
        ("stack", f"at most {STACK_BYTES:,} bytes"),
        ("flash", ", ".join(f"{purpose} {show(size, BINARY)}" for purpose, size in project.flash.items())),
        ("labels", "; ".join(labels)),
        ("logits", checked),
        *(("kept", f"{path}: to import from devices that run the last export") for path in earlier),
    ]
    result = {
        "path": str(options.out),
        "classes": classes,
        "labels": numbers,
        "max_classes": request.classes,
        "arena_bytes": arena.size,
        "stack_bytes": STACK_BYTES,
        "ram_bytes": arena.ram_bytes,
        "flash": project.flash,
        "largest_difference": difference,
    }
    return Result(result, table(rows, "<<"))


def _earlier_state(folder: Path, state: bytes) -> dict[Path, bytes]:
    """Archives the folder's last state, without which deployed devices' checkpoints cannot be read."""
    old = (folder / STATE_COPY).read_bytes() if (folder / STATE_COPY).exists() else state
    return {} if old == state else {folder / "earlier" / f"{hashlib.sha256(old).hexdigest()[:8]}.ecl": old}


def _checked(project: CProject) -> tuple[float | None, str]:
    try:
        toolchain = host_toolchain()
    except InputError as missing:
        return None, f"not compared: {missing}"
    if (difference := checked_logits(project, toolchain)) is None:
        return None, "none yet; it was built here, and it starts"
    return difference, f"built and run here, within {difference:.0e} of the learner's"
