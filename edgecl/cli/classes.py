"""`edgecl classes`: removes or renames a saved learner's classes."""

from argparse import Namespace

from edgecl.cli.text import Result, table
from edgecl.data.labels import typed_like
from edgecl.errors import InputError
from edgecl.learner.learner import load
from edgecl.support.files import blamed_on, held_for_change


def main(options: Namespace) -> Result:
    if not options.remove and not options.rename and not options.undo:
        raise InputError(
            "name a class with --remove or --rename, or give --undo N; edgecl inspect lists them"
        )
    with blamed_on(options.state):
        options.state.stat()
    with held_for_change(options.state):
        learner = load(options.state, options.engine)
        with blamed_on(options.state):
            if options.undo:
                learner.undo(options.undo)
            for name in typed_like(options.remove, learner.classes):
                learner.remove_class(name)
            for pair in options.rename:
                learner.rename_class(*typed_like(pair, learner.classes))
        learner.save(options.state)
    rows = [("classes", ", ".join(map(str, learner.classes)) or "none"), ("wrote", str(options.state))]
    if options.undo:
        rows.insert(0, ("undid", f"the last {options.undo:,} of its photos"))
    return Result({"classes": learner.classes}, table(rows, "<<"))
