"""The tables that `edgecl profile` prints for every kind of learner."""

from typing import Any

from edgecl.budget.units import show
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
