"""Notices as Python warnings."""

import sys
import warnings
from collections.abc import Iterable


def warn(notices: Iterable[object], category: type[Warning] = UserWarning) -> None:
    """Attribute each warning to the first caller outside this package."""
    for notice in notices:
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("deconfuse."):
            frame, level = frame.f_back, level + 1
        warnings.warn(str(notice), category, stacklevel=level)
