"""`edgecl import`: reads a device's checkpoint back into a state file."""

from argparse import Namespace

from edgecl.cli.text import Result, some_of, table
from edgecl.data.labels import typed_like
from edgecl.engines.c.checkpoint import newest_checkpoint
from edgecl.errors import InputError
from edgecl.export.device_state import learned_on_device
from edgecl.export.head_project import export_of, learned_with_backbone
from edgecl.learner.backbone_view import BackboneView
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
        if isinstance(view := exported.view, BackboneView):
            learned = export_of(view).read(options.dump.read_bytes())
            learner, sequence, damaged = (
                learned_with_backbone(view, learned, names),
                None,
                int(learned.damaged),
            )
            source = ("log", "some of it was damaged, and this is what was left" if damaged else "whole")
        else:
            found = newest_checkpoint(options.dump.read_bytes(), view.state())
            learner, sequence, damaged = (
                learned_on_device(exported, found, names),
                found.head.sequence,
                found.passed_over + found.lacks_examples,
            )
            newer = f"; {found.passed_over} newer were damaged" * bool(found.passed_over)
            lacking = "; some of its examples were damaged" * found.lacks_examples
            source = ("checkpoint", f"number {sequence}{newer}{lacking}")
    learner.save(options.out)

    images, added = (
        learner.view.counters.images_received - exported.view.counters.images_received,
        [name for name in learner.classes if name not in exported.classes],
    )
    rows = [
        source,
        ("learned", f"{images:,} images since the export"),
        ("classes", str(len(learner.classes)) + (f"; new: {some_of(added)}" if added else "")),
        ("wrote", str(options.out)),
    ]
    result = {
        "checkpoint": sequence,
        "damaged": damaged,
        "images": images,
        "classes": learner.classes,
        "new_classes": added,
    }
    return Result(result, table(rows, "<<"))
