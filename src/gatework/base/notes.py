"""What a reader or a task tells its user about a run."""

from typing import Literal, NamedTuple


class Note(NamedTuple):
    """One sentence. A "warning" is what the user must know before trusting the result."""

    text: str
    level: Literal["info", "warning"] = "info"

    def __str__(self) -> str:
        return self.text
