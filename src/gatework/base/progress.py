"""What training tells its caller while it runs."""

import logging
import warnings


class Progress:
    """For Python callers: notes go to the `gatework` logger. The command line overrides each method."""

    def note(self, text: str) -> None:
        """What was understood or done."""
        logging.getLogger("gatework").info("%s", text)

    def warn(self, text: str) -> None:
        """What the user must know before trusting the result."""
        warnings.warn(text, stacklevel=4)

    def poor_result(self, text: str) -> None:
        """A score that the caller might never look up."""
        self.warn(text)

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        """`done` runs from 0 to 1 over a stage, and reaches 1 however the stage ends."""
