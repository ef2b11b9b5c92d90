"""Parsers for the options' values: integers, rates, shapes, shares and durations."""

import argparse
import re
from collections.abc import Callable
from math import inf

SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


def whole(lowest: int, highest: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"\s*[0-9]{1,18}\s*", text) or not lowest <= int(text) <= highest:
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {lowest} to {highest:,}, not {text!r}"
            )
        return int(text)

    return parse


def rate(text: str) -> float:
    if not 1e-9 <= float(text) < inf:
        raise ValueError(text)
    return float(text)


def shape(text: str) -> tuple[int, ...]:
    if re.fullmatch(r"\s*[0-9]{1,9}\s*", text):  # the length of a vector of features
        return (int(text),)
    if not (match := re.fullmatch(r"([13])[x,](\d{1,9})[x,](\d{1,9})", text.lower().replace(" ", ""))):
        raise argparse.ArgumentTypeError(
            f"must be channels (1 or 3) x height x width, as in 3x32x32, not {text!r}"
        )
    return tuple(map(int, match.groups()))


def levels(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*[-,:]\s*([0-9]{1,5})\s*", text)
    if not match or not int(match[1]) < int(match[2]) < 2**16:
        raise argparse.ArgumentTypeError(f"must be BLACK,WHITE from 0 to 65535, as in 0,4095, not {text!r}")
    return int(match[1]), int(match[2])


def setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, not {text!r}")
    return key, value


def share(text: str) -> float:
    value = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1, or a percentage with its sign, not {text!r}")
    return value


def duration(text: str) -> float:
    match = re.fullmatch(r"\s*([0-9]{1,9}\.?[0-9]{0,9})\s*([a-z]*)\s*", text.lower())
    if not match or match[2] not in SECONDS or not float(match[1]):
        raise argparse.ArgumentTypeError(f"must be a time such as 90s, 10m or 2h, not {text!r}")
    return float(match[1]) * SECONDS[match[2]]
