"""Numbers, as people write them."""

import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hint
from deconfuse.tables.encoding.cells import USUAL_GAPS, Cells, Pair, settle, slips

DECIMAL_MARKS = (".", ",")

# With more words than one in this many cells, a column may not be numbers at all, and is read with care.
CELLS_PER_SLIP = 100

_GAPS: dict[Any, Any] = dict.fromkeys([*USUAL_GAPS, None], np.nan)
_TRUTH = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r" ?[$£¥€₹] ?")
_UNIT = re.compile(r"[-+]?[\d.,' ]*\d( ?(?:°|[^\W\d])[^\s\d]{0,7}|)")
_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d))?")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{between}]\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}})"
        rf"(?:[{mark}]\d*)?(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )
    for mark, between in zip(DECIMAL_MARKS, (", '", ". '"), strict=True)
}
_TYPOGRAPHY = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
)
_PLAIN = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def as_numbers(name: str, values: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    """Read a column as float64 with NaN gaps. The notices name the cells that hold no number."""
    numbers, _, notices = read_numbers(name, values)
    return numbers, notices


def read_numbers(
    name: str, values: np.ndarray, decimal: str | None = None
) -> tuple[np.ndarray, str | None, list[Notice]]:
    """As `as_numbers`, and also the decimal mark found. `decimal` is the one found before, if any."""
    notices: list[Notice] = []
    preferred = [hint(values, "decimal"), decimal]
    likely = preferred[0] or decimal or "."
    if values.dtype.kind in "fiub":
        numbers, decimal = np.asarray(values, float).view(float), preferred[0] or decimal
    elif likely in DECIMAL_MARKS and (plain := plain_numbers(values, likely)):
        numbers, notices = plain[0], slips(name, values, plain[1], "number")
        decimal = likely if has_fractions(numbers) else decimal
    else:
        cells = Cells.of(values)
        if not preferred[0] and not any("," in text for text in cells.texts):
            preferred.append(".")
        question = (
            "Column {!r} has {examples}, where the mark may set off decimals or thousands. "
            "Pass --decimal . or --decimal , to the command, or convert the column to numbers."
        )
        parsed, decimal = settle(cells, number_readings(cells), preferred, Notice(question, (name,)))
        numbers, notices = cells.spread(name, values, parsed, "number")
    if (infinite := np.isinf(numbers)).any():
        row = int(infinite.argmax())
        kind = "Column {!r} has an infinite value ({}) in row {row}. Correct it, or leave the cell empty."
        raise InputError(Notice(kind, (name, numbers[row]), row=row))
    return numbers, decimal, notices


def plain_numbers(values: np.ndarray, mark: str = ".") -> tuple[np.ndarray, np.ndarray] | None:
    """The quick way, where all numbers are as programs write them. Also the few rows that hold words."""
    if values.dtype.kind != "O":
        return None
    cells = values.tolist()
    if mark == ",":  # a point may then set off thousands, and must not pass
        cells = [c.replace(".", "?").replace(",", ".") if type(c) is str else c for c in cells]
    if (numbers := _floats(cells)) is None:
        return None
    rows = np.flatnonzero(np.isnan(numbers))
    rest = Cells.of(values[rows])
    return None if any(map(is_number, rest.texts)) else (numbers, rows[rest.present[rest.index]])


def _floats(cells: list[Any]) -> np.ndarray | None:
    """NaN for gaps and for the few cells that `float` refuses."""
    with suppress(ValueError, TypeError):
        return np.fromiter(map(float, cells), float, len(cells))
    numbers: list[float] = []
    without_gaps: Iterator[Any] = map(_GAPS.get, cells, cells)
    remaining = map(float, without_gaps)
    for _ in range(len(cells) // CELLS_PER_SLIP + 1):
        with suppress(ValueError, TypeError):
            numbers.extend(remaining)  # which keeps what it got before an error
            return np.array(numbers, float)
        numbers.append(np.nan)
    return None


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())


def whole_if_exact(values: np.ndarray) -> np.ndarray:
    """Text as integers, if that is how they would be written. These sort and travel many times faster."""
    if values.dtype.kind == "O":
        with suppress(ValueError, TypeError, OverflowError):
            numbers = values.astype(np.int64)
            if list(map(str, numbers.tolist())) == values.tolist():
                return numbers
    return values


def number_readings(cells: Cells) -> dict[str, np.ndarray]:
    """Each text's value under each decimal mark. A unit is passed over if every number has the same."""
    units = {match[1] for text in cells.texts if (match := _UNIT.fullmatch(text))}
    unit = units.pop() if len(units) == 1 else ""
    return cells.readings(DECIMAL_MARKS, partial(_parse, unit=unit))


def is_number(text: str) -> bool:
    return not all(map(math.isnan, _parse(text)))


def _parse(text: str, unit: str = "") -> Pair:
    text = text.removesuffix(unit)
    text = (
        text.lower()
        if text.isascii()
        else unicodedata.normalize("NFKC", text).casefold().translate(_TYPOGRAPHY)
    )
    text = _CURRENCY.sub("", text).strip().removeprefix("'")
    if text in _TRUTH:
        return _TRUTH[text], _TRUTH[text]
    if clock := _CLOCK.fullmatch(text):
        hours = sum(int(part) / 60**place for place, part in enumerate(clock.groups("0")))
        return hours, hours
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    digits, exponent = text.removesuffix("%").rstrip(), "e-2" * text.endswith("%")
    return _value(digits, ".", exponent), _value(digits, ",", exponent)


def _value(digits: str, mark: str, exponent: str) -> float:
    try:
        return float(digits.translate(_PLAIN[mark]) + exponent) if _NUMBER[mark].fullmatch(digits) else np.nan
    except ValueError:
        return np.nan
