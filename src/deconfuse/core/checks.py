"""Checks of single options, which return them as plain Python values."""

import math
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

from deconfuse.core.errors import InputError


def check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if isinstance(value, str | None) and value in choices:
        return
    close = get_close_matches(str(value).lower(), [c for c in choices if c], n=1, cutoff=0.7)
    way_out = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(map(repr, choices))}."
    raise InputError(f"{name} cannot be {value!r}. {way_out}")


def whole(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} cannot be {value!r}. Give a whole number, {least} or more.")
    return int(value)


def probability(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} cannot be {value!r}. Give a number between 0 and 1, such as 0.95.")
    return float(value)


def number(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = f" and below {below}" if below < math.inf else ""
        raise InputError(f"{name} cannot be {value!r}. Give a number, 0 or more{limit}.")
    return float(value)
