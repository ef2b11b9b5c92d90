"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(total: int, shown: bool, about: str | None = None, unit: str = "images") -> "tqdm[Any]":
    # In a log file every redraw stays, so there it is drawn rarely.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=about,
        total=total,
        unit=f" {unit}",
        disable=not shown,
        mininterval=interval,
        maxinterval=interval,
    )
