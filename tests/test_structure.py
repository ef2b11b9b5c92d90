"""Rules for the source that import-linter cannot state."""

import ast
import re
from pathlib import Path

import pytest

from edgecl.methods.registry import BUILT_IN, SELECTIONS

ROOT = Path(__file__).parents[1]
LEARNERS = [f"edgecl/learner/{name}.py" for name in ("learner", "network", "backbone")]
PACKAGE = ("edgecl", "export", "firmware_sim")
MAY_NAME_METHODS = ("edgecl/methods/", "edgecl/recipe/presets.py", "edgecl/learner/migration.py")
FAMILIES = ("rehearsal.", "regularisation.", "isolation.")
COMPARISONS = {*SELECTIONS, *(name for name, place in BUILT_IN.items() if place.startswith(FAMILIES))}


def sources(*folders):
    paths = (path for folder in folders for path in sorted((ROOT / folder).rglob("*.py")))
    return {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def private_attributes(source):
    """Yields each node of the form `x._name`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*", node.attr):
            yield node


def private_reads(source, names):
    return [
        ast.unparse(node)
        for node in private_attributes(source)
        if node.attr in names and ast.unparse(node.value) not in ("self", "super()")
    ]


def methods_named(source):
    """Those in its code and its messages. Comments and docstrings may give one as an example."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    code = ast.unparse(tree)
    return COMPARISONS & set(re.findall("[a-z0-9]+", re.sub("Trainer|Costs", " ", code).lower()))


def test_nothing_outside_the_learner_touches_its_private_attributes():
    files = sources(*PACKAGE, "bench", "examples")
    names = {node.attr for path in LEARNERS for node in private_attributes(files.pop(path))}
    assert private_reads("self._names, learner._engine.trainer", names) == ["learner._engine"]
    assert {path: reads for path, source in files.items() if (reads := private_reads(source, names))} == {}


def test_outside_the_methods_only_presets_and_migrations_name_a_comparison_method():
    files = {
        path: source for path, source in sources(*PACKAGE).items() if not path.startswith(MAY_NAME_METHODS)
    }
    assert len(files) > 100
    assert {path: names for path, source in files.items() if (names := methods_named(source))} == {}


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("if recipe.method == 'pnn': pass", {"pnn"}),
        ("from edgecl.methods.rehearsal.mir import X", {"mir"}),
        ("isinstance(trainer, PackNetTrainer) or GSS_SCORE_BYTES", {"packnet", "gss"}),
        ("def size():\n    '''As in ewc.'''\n    return that  # or si", set()),
    ],
)
def test_a_methods_name_is_found_in_code_and_not_in_prose(source, names):
    assert methods_named(source) == names
