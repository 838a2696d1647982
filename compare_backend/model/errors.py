"""The one error that users are meant to see."""


class InputError(ValueError):
    """Bad usage or an unusable file. The message is one line that names the file, if any, and the cause."""
