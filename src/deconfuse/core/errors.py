"""The errors that users meet."""


class InputError(ValueError):
    """Input that cannot be used. The message gives what, the value and the way out."""


class MissingExtraError(InputError, ImportError):
    """What was asked for needs a library that is not installed. The message gives the command."""
