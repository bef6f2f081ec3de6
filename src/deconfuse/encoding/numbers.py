"""Numbers, as people write them."""

import re
from contextlib import suppress
from functools import partial

import numpy as np

from deconfuse.columns import hint
from deconfuse.encoding.cells import Cells, settle
from deconfuse.errors import InputError

DECIMAL_MARKS = (".", ",")

_TRUTH = {"true": 1.0, "false": 0.0}
_CURRENCY = re.compile(r" ?[$£¥€₹] ?")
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
    if values.dtype.kind in "fiub":
        numbers, notices = values.astype(float), []
    else:
        cells = Cells.of(values)
        preferred = [hint(values, "decimal") or decimal]
        if preferred == [None] and not any("," in text for text in cells.texts):
            preferred = ["."]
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


def number_readings(cells: Cells) -> dict[str, np.ndarray]:
    """Each text's value under each decimal mark."""
    with suppress(ValueError):  # the usual column, which only needs the slow way if it may have thousands
        plain = cells.parse(float)
        if not all(_NUMBER[","].fullmatch(text) for text in cells.texts if "." in text and text != "."):
            return {".": plain}
    return {mark: cells.parse(partial(_parse, mark=mark)) for mark in DECIMAL_MARKS}


def _parse(text: str, mark: str) -> float:
    text = _CURRENCY.sub("", text.casefold().translate(_TYPOGRAPHY)).removeprefix("'")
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
