"""Fills in the HTML templates that lie beside this file. Every value is escaped."""

from math import log
from typing import Any

import jinja2

from edgecl.budget.units import BINARY, COUNTS, DECIMAL, show


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("edgecl.evaluation", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": lambda value: "n/a" if value is None else f"{value:.1%}",
        "signed": lambda value: f"{value:+.3g}" if value else "0",
        "bits": lambda value: show(value // 8, DECIMAL),
        "memory": lambda value: show(value, BINARY),
        "count": lambda value: show(value, COUNTS),
        "logarithm": lambda value: log(max(value, 1)),
        "thousands": "{:,}".format,
    }
    # A file's name need not be valid Unicode.
    return environment.get_template(template).render(values).encode(errors="replace").decode()
