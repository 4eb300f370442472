"""Notes, tables and progress for a person to read. Only results go to standard output."""

import re
import time
from collections.abc import Iterable, Sequence
from typing import TextIO, cast

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gatework.base.progress import Progress
from gatework.cli.streams import ForgivingErrors

LOG_SECONDS = 10.0
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
errors = Console(file=cast(TextIO, ForgivingErrors()), highlight=False)
output = Console(highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Text from a user's file must not be read as markup, nor steer the terminal."""
    return Text(_CONTROL.sub("\ufffd", text), style)


def say(text: str, style: str = "", console: Console = errors) -> None:
    console.print(plain(text, style), soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]], console: Console = errors) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(plain(title), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    if not console.is_terminal:
        console.width = 200
    console.print(table)


class TerminalProgress(Progress):
    """A bar with the time left on a terminal; in a log, a line every few seconds. Use it in `with`."""

    def __init__(self) -> None:
        columns = (
            progress.TextColumn("{task.description}"),
            progress.BarColumn(20),
            progress.TaskProgressColumn(),
        )
        left = progress.TimeRemainingColumn(compact=True), progress.TextColumn("left  {task.fields[detail]}")
        self._bar = progress.Progress(*columns, *left, console=errors, transient=True, redirect_stdout=False)
        self._task: progress.TaskID | None = None
        self._started = self._logged = 0.0
        self._said: set[str] = set()

    def __enter__(self) -> "TerminalProgress":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def note(self, text: str, style: str = "") -> None:
        """Says each thing once."""
        if text not in self._said:
            self._said.add(text)
            say(text, style)

    def warn(self, text: str) -> None:
        self.note(text, "yellow")

    def poor_result(self, text: str) -> None:
        """Commands show their scores anyway."""

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        now = time.monotonic()
        if self._task is None:
            self._task, self._started, self._logged = self._bar.add_task(stage, total=1, detail=""), now, now
            if errors.is_terminal:
                self._bar.start()
        self._bar.update(self._task, completed=done, detail=detail)
        detail = f", {detail}" if detail else ""
        if done >= 1:
            self._close()
            say(f"{stage}: {now - self._started:.1f} s{detail}", "dim")
        elif not errors.is_terminal and done > 0 and now - self._logged >= LOG_SECONDS:
            self._logged = now
            say(f"{stage}: {done:.0%}, about {(now - self._started) * (1 / done - 1):.0f} s left{detail}")

    def _close(self) -> None:
        if self._task is not None:
            if errors.is_terminal:
                self._bar.stop()
            self._bar.remove_task(self._task)
            self._task = None
