"""Lists the public surface: Python's signatures, the commands' options, recipe fields, and edgecl.h.

`python tests/promises/surface.py FILE` writes the installed release's, for the tests to hold later ones to.
"""

import argparse
import dataclasses
import inspect
import json
import re
import sys
from importlib import resources
from pathlib import Path

import edgecl
from edgecl.cli.parser import make_parser


def parameters(function):
    return [
        [name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for name, each in inspect.signature(function).parameters.items()
    ]


def python_surface():
    learner = edgecl.Learner((1, 4, 4), model="mlp")
    owners = {"edgecl": edgecl, "Learner": edgecl.Learner, "Limits": edgecl.Limits}
    members = {
        f"{title}.{name}": getattr(owner, name)
        for title, owner in owners.items()
        for name in dir(owner)
        if not name.startswith("_")
    }
    return {
        "functions": {
            name: parameters(each)
            for name, each in members.items()
            if name != "edgecl.InputError" and callable(each)
        },
        "names": sorted([*members, *(f"Usage.{name}" for name in dataclasses.asdict(learner.usage()))]),
        "recipe fields": sorted(learner.recipe),
    }


def command_surface():
    (commands,) = (each for each in make_parser()._actions if isinstance(each, argparse._SubParsersAction))
    return {
        command: {
            flag: {"nargs": each.nargs, "required": each.required, "choices": sorted(each.choices or ())}
            for each in parser._actions
            for flag in each.option_strings or [each.metavar]
        }
        for command, parser in commands.choices.items()
    }


def header_surface():
    """The calls, structures and statuses, without comments and with single spaces."""
    text = (resources.files("edgecl.export") / "c/include/edgecl.h").read_text()
    text = " ".join(re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL).split())
    patterns = (
        r"(?:const )?\w+ \*?edgecl_\w+\([^;]*\);",
        r"typedef struct \{[^}]*\} \w+;",
        r"EDGECL_\w+ = \d+",
    )
    return [found for pattern in patterns for found in re.findall(pattern, text)]


def surface():
    return python_surface() | {"commands": command_surface(), "edgecl.h": header_surface()}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(surface(), separators=(",", ":"), sort_keys=True) + "\n")
