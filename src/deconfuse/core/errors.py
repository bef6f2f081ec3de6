"""The errors that users meet."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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


@contextmanager
def renumbering(places: Any) -> Iterator[None]:
    """Make an error about the rows at these places name rows of the whole table."""
    try:
        yield
    except InputError as error:
        if error.notice is None:
            raise
        # As text, so that an enclosing block leaves its rows as they now are.
        raise InputError(str(error.notice.renumbered(places))) from None
