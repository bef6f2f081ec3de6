"""The error that bad input raises."""


class InputError(ValueError):
    """Input that cannot be used. The message gives what, the value and the way out."""
