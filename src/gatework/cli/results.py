"""Where a command's results go: to a file, or to standard output."""

import io
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gatework.base.errors import InputError
from gatework.base.output import atomic_write, check_writable, write_csv
from gatework.base.overwriting import LINES, TABLE, Kind, check_columns, refuse_overwriting
from gatework.base.wording import count
from gatework.cli.terminal import plain, say
from gatework.data.sources import input_files

if TYPE_CHECKING:
    import pandas as pd

_OTHER_FORMATS = (".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".json", ".jsonl", ".gz", ".zip")


def check_outputs(outputs: Sequence[tuple[Path | None, Kind | None]], inputs: Sequence[Path]) -> None:
    """Refuse a bad path before the work, not after it. Each output comes with its kind."""
    if named := [(path, kind) for path, kind in outputs if path is not None]:
        refuse_overwriting([path for path, _ in named], input_files(inputs))
    for path, kind in named:
        check_writable(path, kind)
        if kind == TABLE and path.suffix.lower() in _OTHER_FORMATS:  # no program would open it
            raise InputError(f"The result is CSV, so name it {path.with_suffix('.csv')} and not {path}.")


def write_result(result: "pd.DataFrame | list[str]", out: Path | None) -> None:
    """A table as CSV, or else lines of text, in UTF-8 whatever the locale."""
    if isinstance(result, list):
        text = "".join(f"{line}\n" for line in result)
        if out is None:
            return print_text([text])
        with atomic_write(out, LINES) as file:
            file.write(text.encode(errors="replace"))
    elif out is None:
        if sys.stdout.isatty():
            result = result.rename(columns=_harmless).map(_harmless)
        if isinstance(sys.stdout, io.TextIOWrapper):  # a notebook's stream has no encoding to set
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        return write_csv(result, sys.stdout)
    else:
        check_columns(out.expanduser(), [*result.columns])
        write_csv(result, out)
    return say(f"Wrote {count(len(result), 'line' if isinstance(result, list) else 'row')} to {out}.")


def print_text(pieces: Iterable[str]) -> None:
    """Write each piece at once, in UTF-8. Control characters in a user's text do not reach a terminal."""
    on_terminal = sys.stdout.isatty()
    for piece in pieces:
        text = "\t".join(map(_harmless, piece.split("\t"))) if on_terminal else piece
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.buffer.flush()


def print_figures(scores: Mapping[str, Any], titles: Mapping[str, str], decimals: int = 3) -> None:
    """A line for each score, under its title or else its name."""
    names = [titles.get(name, name.replace("_", " ")) for name in scores]
    for name, value in zip(names, scores.values(), strict=True):
        spec = {float: f".{decimals}f", int: ","}.get(type(value), "")
        print(f"{name:{max(map(len, names))}}  {value:{spec}}")


def with_identifiers(table: "pd.DataFrame", identifiers: "pd.DataFrame | None") -> "pd.DataFrame":
    """Put the input's own ids and times, a row for each of the table's, in front of the predictions."""
    if identifiers is None:
        return table
    clashes = {name: f"{name} (input)" for name in identifiers.columns if name in table}
    return identifiers.rename(columns=clashes).reset_index(drop=True).join(table.reset_index(drop=True))


def _harmless(cell: Any) -> Any:
    return plain(cell).plain if isinstance(cell, str) else cell
