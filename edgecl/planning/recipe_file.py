"""A recipe as TOML."""

import json
from dataclasses import asdict

from edgecl.recipe import FIELDS, Recipe


def recipe_toml(recipe: Recipe, heading: list[str]) -> str:
    """Every field, so that a later release's defaults do not change it."""
    lines = [f"# {line}" for line in heading]
    for name, value in asdict(recipe).items():
        # JSON's strings, numbers and truth values are TOML's too.
        lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}  # {FIELDS[name].metadata['about']}")
    return "\n".join(lines) + "\n"
