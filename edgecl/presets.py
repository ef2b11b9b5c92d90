"""Named recipes, and how a preset, a file and flags combine."""

import os
from pathlib import Path
from typing import Any

from edgecl.errors import InputError
from edgecl.files import blamed_on, field_name, read_toml
from edgecl.recipe import Settings, parse_setting

THESIS_ESS: Settings = {
    "method": "replay",
    "store": "raw",
    "select": "ess",
    "batch": 10,
    "replay": 10,
    "replay_by": "example",
    "crop": 0,
    "flip": False,
    "learning_rate": 0.1,
    "weight_decay": 0.0,
    "average": 0,
}
PRESETS: dict[str, Settings] = {
    "default": {},
    "ess-mnist": {**THESIS_ESS, "model": "mlp", "steps": 4},  # Table 5.1
    "ess-cifar10": {**THESIS_ESS, "model": "reduced-resnet18", "steps": 1},  # Table 5.4
}


def gather_settings(
    preset: str | None, recipe: Settings | str | os.PathLike[str] | None, flags: Settings
) -> dict[str, Any]:
    """Flags win over the recipe (a mapping or a TOML file), and the recipe over the preset."""
    if isinstance(recipe, str | os.PathLike):
        path = Path(recipe)
        table = read_toml(path)
        with blamed_on(path):
            named, written = _parse(table)
    elif recipe is None or hasattr(recipe, "items"):
        named, written = _parse(recipe or {})
    else:
        raise InputError(f"recipe must be a mapping or the path of a TOML file, not {recipe!r}")
    settings = dict(PRESETS[_preset_name(preset) if preset is not None else named])
    for layer in (written, dict(parse_setting(*item) for item in flags.items())):
        if "method" in layer:
            settings.pop("prior", None)
            # How many images are replayed belongs to the protocol, unless one of the two methods has none.
            if (layer["method"] == "finetune") != (settings.get("method") == "finetune"):
                settings.pop("replay", None)
        settings |= layer
    return settings


def _parse(table: Settings) -> tuple[str, dict[str, Any]]:
    """The preset that a table starts from, and its fields."""
    preset, settings = "default", {}
    for key, value in table.items():
        if field_name(key) == "preset":
            preset = _preset_name(value)
            continue
        if isinstance(value, dict):
            raise InputError(f"[{key}]: a recipe has no tables; put its fields at the top level")
        name, parsed = parse_setting(str(key), value)
        if name in settings:
            raise InputError(f"{name} is set twice")
        settings[name] = parsed
    return preset, settings


def _preset_name(text: object) -> str:
    name = str(text).strip().lower()
    if name not in PRESETS:
        raise InputError(f"preset must be one of {', '.join(PRESETS)}, not {text!r}")
    return name
