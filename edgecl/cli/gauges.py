"""The tables that `edgecl profile` prints for every kind of learner."""

from typing import Any

from edgecl.budget.allowance import PROGRAM_PURPOSES, Allowance
from edgecl.budget.units import BINARY, show
from edgecl.cli.text import table
from edgecl.evaluation.summary import Gauge

BAR_WIDTH = 24
TARGETS = {"pytorch": "Python", "c": "C library", "onnx": "ONNX"}


def gauge_rows(sections: list[tuple[Gauge, dict[str, int]]]) -> list[tuple[str, ...]]:
    """Table rows for each total and its parts. Each section ends with an empty row."""
    rows: list[tuple[str, ...]] = []
    for gauge, parts in sections:
        rows.append((gauge.name, show(gauge.used, gauge.units), _what_is_left(gauge)))
        for purpose, amount in parts.items():
            rows.append(
                (f"  {purpose}", show(amount, gauge.units), "#" * round(BAR_WIDTH * amount / gauge.used))
            )
        rows.append(())
    return rows


def flash_gauges(
    allowance: Allowance, flash: dict[str, int], suffix: str = ""
) -> list[tuple[Gauge, dict[str, int]]]:
    """The sections for the flash by purpose: the program's, and that of the flash which has the data."""
    program = {purpose: size for purpose, size in flash.items() if purpose in PROGRAM_PURPOSES}
    data = {purpose: size for purpose, size in flash.items() if purpose not in program}
    if "library" not in program:
        sections = [("flash", allowance.flash_limit, flash)]
    else:
        sections = [("program flash", allowance.program_flash_limit, program)]
        if allowance.shares_flash:
            sections += [("all flash", allowance.flash_limit, {"program": sum(program.values())} | data)]
        else:
            sections += [("data flash", allowance.flash_limit, data)]
    return [
        (Gauge(name + suffix, sum(parts.values()), limit, BINARY), parts) for name, limit, parts in sections
    ]


def flash_notes(allowance: Allowance) -> list[str]:
    device, kept = allowance.device, show(allowance.flash_reserve, BINARY)
    if not device or not allowance.flash_reserve:
        return []
    return [f"The flash is counted with a full buffer, and {kept} of {device.name}'s is reserved."]


def _what_is_left(gauge: Gauge) -> str:
    if gauge.limit is None:
        return "no limit"
    left = gauge.limit - gauge.used
    verdict = "left" if left >= 0 else "OVER"
    return f"of {show(gauge.limit, gauge.units)}: {show(abs(left), gauge.units)} {verdict}"


def targets_from(reasons: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Whether a recipe runs on each target, from the reasons why it does not."""
    return {
        target: {"runs": not reasons.get(target), "reason": reasons.get(target, "")} for target in TARGETS
    }


def target_lines(targets: dict[str, dict[str, Any]]) -> list[str]:
    rows = [
        (TARGETS[name], "runs" if each["runs"] else f"does not run: {each['reason']}")
        for name, each in targets.items()
    ]
    return table(rows, "<<")
