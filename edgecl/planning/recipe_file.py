"""A recipe as TOML."""

import json

from edgecl.recipe.fields import FIELDS, Settings


def recipe_toml(fields: Settings, heading: list[str]) -> str:
    lines = [f"# {line}" for line in heading]
    for name, value in fields.items():
        # JSON's strings, numbers and truth values are TOML's too.
        lines.append(f"{name} = {json.dumps(value, ensure_ascii=False)}  # {FIELDS[name].metadata['about']}")
    return "\n".join(lines) + "\n"
