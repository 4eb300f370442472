"""What reading and training tell their caller while they run."""

import inspect
import logging
import traceback
import warnings
from collections.abc import Iterable
from itertools import takewhile

from gatework.base.notes import Note


class Progress:
    """For Python callers: notes go to the `gatework` logger. The command line overrides these methods."""

    def show(self, notes: Iterable[Note]) -> None:
        """Pass each distinct note to `note` or to `warn`, by its level."""
        for note in dict.fromkeys(notes):
            (self.warn if note.level == "warning" else self.note)(note.text)

    def note(self, text: str) -> None:
        """What was understood or done."""
        logging.getLogger("gatework").info("%s", text)

    def warn(self, text: str) -> None:
        """What the user must know before trusting the result."""
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        inside = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("gatework."), frames)
        warnings.warn(text, stacklevel=len([*inside]) + 1)  # it names the caller's line

    def poor_result(self, text: str) -> None:
        """A score that the caller might never look up."""
        self.warn(text)

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        """`done` runs from 0 to 1 over a stage, and reaches 1 however the stage ends."""

    def stepped(self, seconds: float) -> None:
        """The training loop has taken one optimiser step, in so many seconds."""
