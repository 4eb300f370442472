import signal

from gatework.base.progress import Progress


class CtrlC(Progress):
    """Presses Ctrl-C once, after so many training steps."""

    def __init__(self, after):
        self.left = after

    def __enter__(self):
        # A process that was started in the background ignores Ctrl-C.
        self._handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        return self

    def __exit__(self, *_):
        signal.signal(signal.SIGINT, self._handler)

    def stepped(self, seconds):
        self.left -= 1
        if not self.left:
            signal.raise_signal(signal.SIGINT)
