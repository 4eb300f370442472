"""The error for a user's mistake."""


class InputError(ValueError):
    """A file, option or value cannot be used. The message names the cause and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """
