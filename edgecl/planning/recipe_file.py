"""Writes a recipe as TOML."""

import json

from edgecl.methods.registry import METHODS
from edgecl.recipe.fields import Settings


def recipe_toml(fields: Settings, heading: list[str]) -> str:
    lines = [f"# {line}" for line in heading]
    options = METHODS.fields(fields["method"])
    for name, value in fields.items():
        # JSON's strings, numbers and truth values are TOML's too.
        lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}  # {options[name].about}")
    return "\n".join(lines) + "\n"
