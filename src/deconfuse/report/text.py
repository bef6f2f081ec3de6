"""Lists and numbers within a sentence."""

from collections.abc import Iterable


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def numbers(values: list[float], digits: int = 4) -> str:
    return ", ".join(
        f"{v:,.0f}" if 10 ** (digits - 1) <= abs(v) < 1e15 else f"{v:.{digits}g}" for v in values
    )
