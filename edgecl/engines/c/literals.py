"""Python values as C99 constants. Users' text becomes only the contents of a string."""

import textwrap
from typing import Any

import numpy as np

WORDS_A_LINE = 5


class Name(str):
    """A C identifier of ours, which is written as it is."""


def literal(value: Any) -> str:
    """A value as a C constant. A dictionary becomes a structure, and a list or a tuple an array."""
    if isinstance(value, Name):
        return value
    if isinstance(value, str):
        # Octal escapes end after three digits, and leave no quote, backslash or trigraph.
        plain = (
            chr(byte) if bytes([byte]).isalnum() or byte in b" ,.:+'" else f"\\{byte:03o}"
            for byte in value.encode()
        )
        return f'"{"".join(plain)}"'
    if isinstance(value, dict):
        return "{" + ", ".join(f".{name} = {literal(entry)}" for name, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "{" + (", ".join(map(literal, value)) or "0") + "}"
    return f"{float(np.float32(value))!r}f" if isinstance(value, float) else str(int(value))


def level_macros(levels: tuple[int, int] | None) -> str:
    """The lines of edgecl_model.h that say how 16-bit photos were scaled, if the learner has levels."""
    if not levels:
        return ""
    return f"""
/* Before that, each 16-bit value v became (v - BLACK) * 256 / (WHITE - BLACK + 1), kept within 0 to 255. */
#define EDGECL_LEVEL_BLACK {levels[0]}L
#define EDGECL_LEVEL_WHITE {levels[1]}L
"""


def array(kind: str, name: str, entries: list[Any]) -> str:
    rows = (textwrap.fill(literal(entry), 106, break_long_words=False) for entry in entries)
    body = textwrap.indent(",\n".join(rows), "    ")
    return f"static const {kind} {name}[] EDGECL_CONSTANT = {{\n{body}\n}};\n"


def numbers(kind: str, name: str, values: list[Any]) -> str:
    rows = textwrap.fill(
        ", ".join(map(literal, values)), 110, initial_indent="    ", subsequent_indent="    "
    )
    return f"static const {kind} {name}[] EDGECL_CONSTANT = {{\n{rows}\n}};\n"


def blob(kind: str, name: str, content: bytes) -> str:
    """Declares a large array, read as `name.values`.

    It is written as long words, which compile far sooner.
    """
    words = np.frombuffer(content + bytes(-len(content) % 8), "<u8")
    digits = words.byteswap().tobytes().hex(" ", 8).split()
    rows = (", 0x".join(digits[at : at + WORDS_A_LINE]) for at in range(0, len(digits), WORDS_A_LINE))
    members = f"uint64_t words[{len(words)}]; {kind} values[{words.nbytes} / sizeof({kind})];"
    declaration = f"static const union {{ {members} }} {name} EDGECL_CONSTANT"
    return declaration + " = {{\n    0x" + ",\n    0x".join(rows) + "\n}};\n"
