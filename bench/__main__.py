"""`python -m bench TABLE [DATA]` runs what a table still lacks, and prints it."""

import argparse
import sys
from pathlib import Path

import torch

from bench.efficiency import EFFICIENCY
from bench.recipes import ABLATION, LADDER
from bench.speed import SPEED, STARTUP
from bench.thesis import TABLE_5_1, TABLE_5_2, TABLE_5_4

RESULTS = Path(__file__).parent / "results"
TABLES = {
    "efficiency": EFFICIENCY,
    "table-5.1": TABLE_5_1,
    "table-5.2": TABLE_5_2,
    "table-5.4": TABLE_5_4,
    "ablation": ABLATION,
    "ladder": LADDER,
    "speed": SPEED,
    "startup": STARTUP,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(f"{name:12}{table.about}" for name, table in TABLES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("table", choices=TABLES, metavar="TABLE")
    parser.add_argument("data", nargs="?", type=Path, metavar="DATA", help="without it, nothing is run")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="run only cells whose row and column say this"
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="instead of the table's own number")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, metavar="DIR", help="a new one measures afresh"
    )
    options = parser.parse_args()

    torch.set_num_threads(1)
    table, file = TABLES[options.table], options.results / f"{options.table}.jsonl"
    if options.data:
        for line in table.fill(file, options.data, options.only, options.seeds):
            print(line, file=sys.stderr)
    print(table.markdown(file))


if __name__ == "__main__":
    main()
