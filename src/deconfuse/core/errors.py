"""The errors that users meet."""

from deconfuse.core.notices import Notice


class InputError(ValueError):
    """Input that cannot be used. The message gives what, the value and the way out."""

    def __init__(self, message: str | Notice) -> None:
        """A message that names rows of the data is a `Notice`, so that they can be renumbered."""
        super().__init__(str(message))
        self.notice = message if isinstance(message, Notice) else None


class MissingExtraError(InputError, ImportError):
    """What was asked for needs a library that is not installed. The message gives the command."""


class DivergenceError(InputError):
    """The training of a network blew up."""
