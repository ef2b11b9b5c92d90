"""`edgecl export`"""

from argparse import Namespace

import edgecl
from edgecl.budget.units import DECIMAL, show
from edgecl.cli.text import Result
from edgecl.errors import InputError
from edgecl.export.onnx_file import checked_onnx
from edgecl.files import check_writable, write_files


def main(options: Namespace) -> Result:
    check_writable(options.out)
    learner = edgecl.load(options.state)
    if options.out.exists() and options.out.samefile(options.state):
        raise InputError(f"--out: {options.out} is the state file itself, which would be lost")
    content, difference = checked_onnx(learner, options.batch, options.task)
    classes = learner.classes[slice(None) if options.task is None else learner._outputs_of(options.task)]
    write_files({options.out: content})
    result = {
        "path": str(options.out),
        "bytes": len(content),
        "classes": classes,
        "batch": options.batch,
        "largest_difference": difference,
    }
    line = (
        f"wrote {options.out}: {show(len(content), DECIMAL)}, {len(classes)} classes, "
        f"batch {options.batch or 'of any size'}; "
        f"in ONNX Runtime its logits are within {difference:.0e} of the learner's"
    )
    return Result(result, [line])
