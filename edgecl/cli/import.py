"""`edgecl import`: reads a device's checkpoint back into a state file."""

from argparse import Namespace

from edgecl.cli.text import Result, some_of, table
from edgecl.data.labels import typed_like
from edgecl.engines.c.checkpoint import newest_checkpoint
from edgecl.errors import InputError
from edgecl.export.device_state import learned_on_device
from edgecl.learner.learner import load
from edgecl.support.files import blamed_on, check_is_not, check_writable

LARGEST_DUMP_BYTES = 2_000_000_000


def main(options: Namespace) -> Result:
    check_writable(options.out)
    exported = load(options.state, options.engine)
    check_is_not(options.out, options.state, "the exported state")
    check_is_not(options.out, options.dump, "the dump")
    names = typed_like(options.names, exported.classes)
    with blamed_on(options.dump):
        if not options.dump.is_file() or options.dump.stat().st_size > LARGEST_DUMP_BYTES:
            raise InputError(f"must be a file of at most {LARGEST_DUMP_BYTES:,} bytes")
        found = newest_checkpoint(options.dump.read_bytes(), exported.view.state())
        learner = learned_on_device(exported, found, names)
    learner.save(options.out)

    images, added = (
        learner.view.counters.images_received - exported.view.counters.images_received,
        learner.classes[len(exported.classes) :],
    )
    damaged = f"; {found.passed_over} newer were damaged" if found.passed_over else ""
    rows = [
        ("checkpoint", f"number {found.head.sequence}{damaged}"),
        ("learned", f"{images:,} images since the export"),
        ("classes", str(len(learner.classes)) + (f"; new: {some_of(added)}" if added else "")),
        ("wrote", str(options.out)),
    ]
    result = {
        "checkpoint": found.head.sequence,
        "damaged": found.passed_over,
        "images": images,
        "classes": learner.classes,
        "new_classes": added,
    }
    return Result(result, table(rows, "<<"))
