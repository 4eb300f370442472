import signal

from gatework.base.progress import Progress


class CtrlC(Progress):
    """Presses Ctrl-C once, when training has come this far."""

    def __init__(self, at):
        self.at = at

    def __enter__(self):
        # A process that was started in the background ignores Ctrl-C.
        self._handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        return self

    def __exit__(self, *_):
        signal.signal(signal.SIGINT, self._handler)

    def advance(self, stage, done, detail=""):
        if done >= self.at:
            self.at = 2
            signal.raise_signal(signal.SIGINT)
