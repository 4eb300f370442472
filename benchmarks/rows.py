"""What the tasks' benchmarks share: their arguments, and a Markdown table printed a row at a time."""

import argparse
from pathlib import Path

from benchmarks.kernels.table import row


def read_arguments(description, names):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save the trained models here")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no row is called {', '.join(unknown)}")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    arguments.rows = arguments.rows or names
    return arguments


def print_table(rows):
    """Each row is a dict from a column's title to its cell."""
    for number, cells in enumerate(rows):
        if number == 0:
            print()
            row(*cells)
            print("|" + "---|" * len(cells))
        row(*cells.values())
