"""`python -m bench.backbone TABLE [PATH]` runs what a table of the int8 network still lacks, and prints it."""

import argparse
import sys
from pathlib import Path

from bench.cuts import CUTS
from bench.int8_speed import CMSIS_NN, LITERT

TABLES = {"cuts": CUTS, "cmsis-nn": CMSIS_NN, "litert": LITERT}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench.backbone",
        description=__doc__,
        epilog="\n".join(f"{name:10}{table.about}" for name, table in TABLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("table", choices=TABLES, metavar="TABLE")
    parser.add_argument("path", nargs="?", type=Path, metavar="PATH", help="without it, nothing is run")
    parser.add_argument(
        "--results", type=Path, default=Path(__file__).parent / "results", help="a new one measures afresh"
    )
    options = parser.parse_args()
    table, file = TABLES[options.table], options.results / f"{options.table}.jsonl"
    if options.path:
        for line in table.fill(file, {table.data: options.path.resolve()}):
            print(line, file=sys.stderr)
    print(table.markdown(file))


if __name__ == "__main__":
    main()
