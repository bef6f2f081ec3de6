"""Dates, as people write them, in days since 1970."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import compress

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hint
from deconfuse.tables.encoding.cells import NEITHER, Cells, Pair, best_readings, settle

DATE_ORDERS = ("dmy", "mdy")  # a year of four digits, or a month's name, shows its own place

SECONDS_PER_DAY = 86_400
CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068, and 69 is 1969
# Many different moments share their day or their time. This has room for each second of a day.
REMEMBERED = 2**17

_MICRO = 1_000_000
_EPOCH = date(1970, 1, 1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_FIELD}[-/., ]+{_FIELD}(?:[-/., ]+(\d{{1,4}}))?"
    r"(?:(?:t|,? )(\d{1,2})((?::\d\d){1,2}(?:\.\d+)?) ?([ap]m)? ?(?:z|utc|gmt)?([-+]\d\d(?::?\d\d)?)?)?"
)
_ISO_LINES = re.compile(r"(?:[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?\n)*+", re.ASCII)


def read_days(
    name: str, values: np.ndarray, order: str | None = None
) -> tuple[np.ndarray, str | None, list[Notice]]:
    """Read a column as days with NaN gaps; also the order of day and month that it showed, and notices.

    `order` is the one found before, if any. Times with a zone are converted to UTC.
    """
    if values.dtype.kind == "M":
        seconds = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        return seconds / SECONDS_PER_DAY, hint(values, "date_order") or order, []
    cells = Cells.of(values)
    question = (
        "Column {!r} has {examples}, which may put the day or the month first. "
        "Pass --date-order dmy or --date-order mdy to the command, or convert the column to dates."
    )
    preferred = [hint(values, "date_order"), order]
    parsed, order = settle(cells, date_readings(cells), preferred, Notice(question, (name,)))
    days, notices = cells.spread(name, values, parsed, "date")
    return days, order, notices


def shown_order(values: np.ndarray) -> str | None:
    """The order of day and month that the cells themselves show; "ymd" where they need none."""
    if values.dtype.kind != "O":
        return "ymd"
    cells = Cells.of(values)
    if cells.present.any() and _iso_moments(cells) is not None:
        return "ymd"
    best = best_readings(date_readings(cells))
    return best[0] if len(best) == 1 else None


def as_moments(days: np.ndarray) -> np.ndarray:
    """As datetime64, to the microsecond."""
    return (days * SECONDS_PER_DAY * _MICRO).round().astype("datetime64[us]")


def weekdays(days: np.ndarray) -> np.ndarray:
    """From 0 for Monday."""
    return (np.floor(days) + _EPOCH.weekday()) % 7


def date_readings(cells: Cells) -> dict[str, np.ndarray]:
    """Each text's day under each order."""
    iso = _iso_moments(cells)
    texts = replace(cells, typed=())  # a number is no date
    readings = texts.readings(DATE_ORDERS, _parse) if iso is None else dict.fromkeys(DATE_ORDERS, iso)
    return {order: micro / _MICRO / SECONDS_PER_DAY for order, micro in readings.items()}


def _iso_moments(cells: Cells) -> np.ndarray | None:
    """The quick way, for dates as programs write them. In microseconds since 1970."""
    texts = list(compress(cells.texts, cells.present))
    if _ISO_LINES.fullmatch("\n".join([*texts, ""])):
        with suppress(ValueError):
            micro = np.full(len(cells.texts), np.nan)
            micro[cells.present] = np.array(texts, "datetime64[us]").astype(np.int64)
            return micro
    return None


def is_date(text: str) -> bool:
    return not all(map(math.isnan, _parse(text.strip())))


def _parse(text: str) -> Pair:
    """In microseconds since 1970."""
    if not (match := _DATE.fullmatch(text.casefold())):
        return NEITHER
    fields = match.groups("")
    day_first, month_first = _midnights(*fields[:3])
    clock = _clock(*fields[3:])
    return day_first + clock, month_first + clock


@lru_cache(REMEMBERED)
def _midnights(first: str, second: str, third: str) -> list[float]:
    found = [np.nan, np.nan]
    for place, order in enumerate(DATE_ORDERS):
        with suppress(ValueError):
            found[place] = (
                date(*_calendar_day(first, second, third, order)) - _EPOCH
            ) // timedelta.resolution
    return found


@lru_cache(REMEMBERED)
def _clock(hour: str, minutes: str, half: str, zone: str) -> float:
    """From midnight in UTC."""
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    try:
        moment = datetime.fromisoformat(f"{_EPOCH}T{hours:02}{minutes}{zone}")
    except ValueError:
        return np.nan
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * _MICRO)


def _calendar_day(first: str, second: str, third: str, order: str) -> tuple[int, int, int]:
    if len(first) == 4 and first.isdigit():
        year, month, day = first, second, third or "1"
    elif not third and len(second) == 4:
        year, month, day = second, first, "1"
    elif first.isalpha() or (order == "mdy" and not second.isalpha()):
        year, month, day = third, first, second
    else:
        year, month, day = third, second, first
    if len(year) not in (2, 4):
        raise ValueError(year)
    century = 0 if len(year) == 4 else 2000 if int(year) < CENTURY_PIVOT else 1900
    return century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day)
