"""The command line of a benchmark that has several tables: a folder, and the names of those to print."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

Table = Callable[[argparse.Namespace], object]


def parser_for(description: str | None, folder: str, *, keeps_runs: bool = True) -> argparse.ArgumentParser:
    """`folder` says what that must hold. A script adds its own options."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help=folder)
    if keeps_runs:
        parser.add_argument("-o", "--output", type=Path, required=True, help="where the runs are kept")
    return parser


def chosen(parser: argparse.ArgumentParser, names: Iterable[str]) -> argparse.Namespace:
    """The options, with all of the `tables` if none is named."""
    names = list(names)
    parser.add_argument("tables", nargs="*", default=names, metavar="TABLE", help=", ".join(names))
    options = parser.parse_args()
    for name in set(options.tables) - set(names):
        parser.error(f"there is no table {name!r}. Choose from {', '.join(names)}.")
    return options


def print_tables(parser: argparse.ArgumentParser, *tables: Table) -> None:
    """Each table is a function of its name, which is given the options."""
    by_name = {table.__name__: table for table in tables}
    options = chosen(parser, by_name)
    for name in options.tables:
        by_name[name](options)
        print(flush=True)
