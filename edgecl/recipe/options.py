"""One recipe field's help and range, and the reading of its value from a file or a command line."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from edgecl.errors import InputError, checked_integer
from edgecl.support.files import field_name

SWITCH_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}


@dataclass(frozen=True)
class Option:
    """A recipe field. Its type is that of its default: bool, int, float or str."""

    about: str  # one line of help
    default: bool | int | float | str
    within: tuple[float, float] = (0, 10**9)  # a number's lowest and highest value
    among: tuple[str, ...] = ()  # a text's values; with none, it is a path or a name

    def parse(self, name: str, value: object) -> Any:
        """Checks `value` and gives it the option's type. It may be text, as a command line gives it."""
        word = str(value).strip().lower()
        if isinstance(self.default, str) and not self.among:
            if not isinstance(value, str | os.PathLike):
                raise InputError(f"{name} must be a path or a name, not {value!r}")
            return os.fspath(value).strip()
        if isinstance(self.default, str):
            if word not in self.among:
                is_backbone = name == "model" and word.endswith((".onnx", ".tflite", "mobilenetv3-small"))
                hint = "; give that as the backbone (--backbone)" * is_backbone
                raise InputError(f"{name} must be one of {', '.join(self.among)}, not {value!r}{hint}")
            return word
        switch = SWITCH_WORDS.get(word)
        if isinstance(self.default, bool):
            if switch is None and word not in ("0", "1"):
                raise InputError(f"{name} must be true or false, not {value!r}")
            return switch or word == "1"
        number: Any = 0 if switch is False else _number(value)
        lowest, highest = self.within
        if isinstance(self.default, int):
            return checked_integer(name, number, int(lowest), int(highest))
        is_number = isinstance(number, Real) and not isinstance(number, bool)
        if not is_number or not lowest <= number <= highest:
            raise InputError(f"{name} must be a number from {lowest:g} to {highest:g}, not {value!r}")
        return float(number)


def parse_setting(key: str, value: object, fields: Mapping[str, Option]) -> tuple[str, Any]:
    """Gives the name of the field that `key` spells, and its checked value."""
    name = field_name(key)
    if name not in fields:
        raise InputError(f"{key!r} is not a recipe field; the fields are {', '.join(fields)}")
    return name, fields[name].parse(name, value)


def _number(value: object) -> object:
    """The number that a text spells; anything else is left for the caller to refuse."""
    try:
        number = float(value) if isinstance(value, str | float) else value
    except ValueError:
        return value
    return int(number) if isinstance(number, float) and number.is_integer() else number
