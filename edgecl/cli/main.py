"""Runs a command, and turns its errors into one line and an exit status."""

import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from edgecl.cli.parser import make_parser
from edgecl.cli.text import Result, printable
from edgecl.errors import DoesNotFit, ExportMismatch, FirmwareFault, InputError, RunsFailed


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a class name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = make_parser().parse_args(arguments)
        if getattr(options, "threads", None):
            import_module("edgecl.learner.engines").use_threads(options.threads, options.engine)
        result: Result = import_module(f"edgecl.cli.{options.command}").main(options)
        print(json.dumps(result.data, indent=2) if options.json else "\n".join(map(printable, result.lines)))
        sys.stdout.flush()
        for warning in result.warnings:
            print(f"edgecl: warning: {printable(warning)}", file=sys.stderr)
        if result.refusal:
            raise result.refusal
    except InputError as error:
        return _fail(str(error), 2)
    except DoesNotFit as error:
        return _fail(f"does not fit: {error}", 3)
    except (ExportMismatch, FirmwareFault, RunsFailed) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt as error:
        return _fail(str(error) or "interrupted", 1)
    except BrokenPipeError:  # the reader, such as `head`, has left; Python must not flush to it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:  # such as a name too long to look up
        return _fail(f"{error.filename}: {error.strerror}", 2) if error.filename else _fail(str(error), 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"edgecl: {printable(message)}", file=sys.stderr)
    return status
