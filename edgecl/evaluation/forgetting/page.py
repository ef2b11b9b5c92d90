"""`forgetting.html`: one file that needs no network and no script."""

from dataclasses import dataclass

from edgecl.evaluation.forgetting.report import STATISTICS, gap_in_words, warnings
from edgecl.evaluation.report import Report
from edgecl.evaluation.templates import render


@dataclass(frozen=True)
class Bar:
    """One bar of a chart. Its positions are shares of the chart's width."""

    name: str
    value: float
    zero: float
    tip: float


def bars(values: dict[str, float]) -> list[Bar]:
    """The bars for these values, on one scale that has room for both signs."""
    lowest = min(0, *values.values())
    span = max(0, *values.values()) - lowest or 1
    return [Bar(name, value, -lowest / span, (value - lowest) / span) for name, value in values.items()]


def make_page(report: Report) -> str:
    layers = report["layers"]
    return render(
        "forgetting.html",
        report=report,
        gap=gap_in_words(report),
        warnings=warnings(report),
        statistics=layers.get(STATISTICS),
        totals=bars(layers),
        means=bars({name: layers[name] / count for name, count in report["parameters"].items()}),
    )
