"""What training tells its caller while it runs."""


class Progress:
    """Silent. The command line overrides these methods to draw a bar."""

    def note(self, text: str) -> None:
        """Something that the user should read once."""

    def advance(self, stage: str, done: float, detail: str = "") -> None:
        """`done` runs from 0 to 1 over a stage, and reaches 1 however the stage ends."""
