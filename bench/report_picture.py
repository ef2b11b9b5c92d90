"""`python -m bench.report_picture` makes docs/report.png: the top of a report, as Chromium shows it."""

import os
import subprocess
import tempfile
from pathlib import Path

from PIL import Image

from edgecl.cli.main import main

ROOT = Path(__file__).parents[1]
RUN = ("run", str(ROOT / "examples/photos"), "--backbone", "auto", "--device", "nrf52840", "--tasks", "4")
WINDOW = 1000, 776
# With the last, it can look up no host.
OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def in_chromium(page: Path, *flags: str) -> str:
    """Opens a local file in a headless Chromium with a new profile, and gives what that prints."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []  # it does not start otherwise
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        quiet = ("--headless", "--disable-gpu", "--no-first-run", "--hide-scrollbars", *OFFLINE, *as_root)
        command = ["chromium", *quiet, f"--user-data-dir={profile}", *flags, page.resolve().as_uri()]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=120).stdout


def make_picture(path: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        if status := main([*RUN, "--out", out]):
            raise SystemExit(status)
        shot, size = Path(out, "report.png"), "{},{}".format(*WINDOW)
        in_chromium(Path(out, "report.html"), f"--screenshot={shot}", f"--window-size={size}")
        with Image.open(shot) as picture:  # a palette makes the file a third as large
            picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=4).save(
                path, optimize=True
            )


if __name__ == "__main__":
    make_picture(ROOT / "docs/report.png")
