"""Sizes and counts as people write them: `300KB`, `32 MiB`, `330M`."""

import re
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context, Decimal

from edgecl.errors import InputError

BINARY = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
DECIMAL = {"B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9}
COUNTS = {"": 1, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
QUANTITY = re.compile(
    r"\s*(\d{1,18}\.?\d{0,18}|\.\d{1,18})(e\+?\d\d?)?\s*([a-z]*)\s*", re.IGNORECASE | re.ASCII
)


def parse_bytes(name: str, value: object) -> int:
    return _parse(name, value, {"": 1} | BINARY | DECIMAL, "a size such as 300KB or 32MiB")


def parse_count(name: str, value: object) -> int:
    return _parse(name, value, COUNTS, "a count such as 330M or 1.5G")


def _parse(name: str, value: object, units: dict[str, int], expected: str) -> int:
    factors = {unit.lower(): factor for unit, factor in units.items()}
    match = QUANTITY.fullmatch(str(value))
    if not match or match[3].lower() not in factors:
        raise InputError(f"{name} must be {expected}, not {value!r}")
    if re.fullmatch("[KMG]i?b", match[3]):
        raise InputError(
            f"{name}: {value!r} would be bits on a data sheet; for bytes, write {match[3][:-1]}B"
        )
    return int(Decimal(match[1] + (match[2] or "")) * factors[match[3].lower()])


def show(amount: float, units: dict[str, int], round_up: bool = False) -> str:
    """Formats an amount to three digits, in a form that the options accept.

    With `round_up`, it is never less than `amount`.
    """
    unit = max((unit for unit in units if units[unit] <= max(amount, 1)), key=units.__getitem__)
    digits = 3 if amount < 1000 * units[unit] else 4
    context = Context(prec=digits, rounding=ROUND_CEILING if round_up else ROUND_HALF_EVEN)
    return f"{context.divide(Decimal(amount), units[unit]).normalize():f}{unit}"
