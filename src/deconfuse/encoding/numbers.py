"""Numbers, as people write them."""

import math
import re
import unicodedata
from contextlib import suppress
from functools import partial

import numpy as np

from deconfuse.columns import hint
from deconfuse.encoding.cells import Cells, settle
from deconfuse.errors import InputError

DECIMAL_MARKS = (".", ",")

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


def as_numbers(name: str, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Read a column as float64 with NaN gaps. The notices name the cells that hold no number."""
    numbers, _, notices = read_numbers(name, values)
    return numbers, notices


def read_numbers(
    name: str, values: np.ndarray, decimal: str | None = None
) -> tuple[np.ndarray, str | None, list[str]]:
    """As `as_numbers`, and also the decimal mark found. `decimal` is the one found before, if any."""
    notices: list[str] = []
    preferred = [hint(values, "decimal"), decimal]
    if values.dtype.kind in "fiub":
        numbers = np.asarray(values, float)
    elif set(preferred) <= {None, "."} and (plain := plain_numbers(values)) is not None:
        numbers, decimal = plain, "." if (np.floor(plain) < plain).any() else decimal
    else:
        cells = Cells.of(values)
        if not preferred[0] and not any("," in text for text in cells.texts):
            preferred.append(".")
        parsed, decimal = settle(
            cells,
            number_readings(cells),
            preferred,
            f"Column {name!r} has {{}}, where the mark may set off decimals or thousands. "
            "Pass --decimal . or --decimal , to the command, or convert the column to numbers.",
        )
        numbers, notices = cells.spread(name, parsed, "number")
    if (infinite := np.isinf(numbers)).any():
        row = infinite.argmax()
        raise InputError(
            f"Column {name!r} has an infinite value ({numbers[row]}) in row {row + 1}. "
            "Correct it, or leave the cell empty."
        )
    return numbers, decimal, notices


def plain_numbers(values: np.ndarray) -> np.ndarray | None:
    """The quick way, for a column that holds only gaps and numbers as programs write them."""
    if values.dtype.kind == "O":
        with suppress(ValueError, TypeError):
            return values.astype(float)
        with suppress(ValueError, TypeError):
            return np.array([np.nan if cell in ("", "NA", None) else float(cell) for cell in values.tolist()])
    return None


def number_readings(cells: Cells) -> dict[str, np.ndarray]:
    """Each text's value under each decimal mark. A unit is passed over if every number has the same."""
    units = {match[1] for text in cells.texts if (match := _UNIT.fullmatch(text))}
    unit = units.pop() if len(units) == 1 else ""
    return {mark: cells.parse(partial(parse_number, mark=mark, unit=unit)) for mark in DECIMAL_MARKS}


def is_number(text: str) -> bool:
    return any(not math.isnan(parse_number(text, mark)) for mark in DECIMAL_MARKS)


def parse_number(text: str, mark: str, unit: str = "") -> float:
    text = unicodedata.normalize("NFKC", text.removesuffix(unit)).casefold().translate(_TYPOGRAPHY)
    text = _CURRENCY.sub("", text).strip().removeprefix("'")
    if text in _TRUTH:
        return _TRUTH[text]
    if clock := _CLOCK.fullmatch(text):
        return sum(int(part) / 60**place for place, part in enumerate(clock.groups("0")))
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    digits = text.removesuffix("%").rstrip()
    if _NUMBER[mark].fullmatch(digits):
        with suppress(ValueError):
            return float(digits.translate(_PLAIN[mark]) + ("e-2" if text.endswith("%") else ""))
    return np.nan
