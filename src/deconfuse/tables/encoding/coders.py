"""One coder for each kind of column.

A coder turns a column into a (rows, width) block with NaN in the rows that it cannot read, and describes
that block as terms: lists of names of the encoded columns that belong together.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import listing
from deconfuse.tables.encoding.dates import read_days, weekdays
from deconfuse.tables.encoding.labels import UNSEEN, coded_labels
from deconfuse.tables.encoding.numbers import read_numbers

MAX_LEVELS = 1_000  # each level is a column of a dense matrix

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
CYCLE_DAYS = {"hour": 1.0, "weekday": 7.0, "season": 365.2425}
MIN_CYCLES = 1.5  # a cycle can be told from a trend only once a good part of it has come round again


@dataclass(frozen=True)
class Block:
    x: np.ndarray  # (rows, width)
    gaps: np.ndarray  # (rows,)
    notices: list[Notice]


@dataclass(frozen=True)
class NumberCoder:
    name: str
    decimal: str | None
    sentinels: list[float] = field(default_factory=list)  # read as gaps

    @classmethod
    def fit(cls, name: str, values: np.ndarray, used: np.ndarray) -> Self:
        return cls(name, read_numbers(name, values)[1])

    def terms(self) -> list[list[str]]:
        return [[self.name]]

    def encode(self, values: np.ndarray) -> Block:
        numbers, _, notices = read_numbers(self.name, values, self.decimal)
        if self.sentinels:
            numbers = np.where(np.isin(numbers, self.sentinels), np.nan, numbers)
        return Block(numbers[:, None], np.isnan(numbers), notices)


@dataclass(frozen=True)
class CategoryCoder:
    name: str
    levels: list[str]  # sorted; the first is the reference

    @classmethod
    def fit(cls, name: str, values: np.ndarray, used: np.ndarray) -> Self:
        levels = sorted(coded_labels(name, values[used])[0], key=str.casefold)
        if len(levels) > MAX_LEVELS:
            raise InputError(
                f"Column {name!r} has {len(levels):,} different labels, and the limit is {MAX_LEVELS:,}. "
                "Leave it out, merge its rare labels, or, if it is an id, use it as the group."
            )
        return cls(name, levels)

    def terms(self) -> list[list[str]]:
        return [[f"{self.name}={level}" for level in self.levels[1:]]]

    def encode(self, values: np.ndarray) -> Block:
        labels, places, notices = coded_labels(self.name, values)
        known = {level.casefold(): code for code, level in enumerate(self.levels)}
        codes = np.array([*(known.get(label.casefold(), np.nan) for label in labels), np.nan])[places]
        gaps = places < 0
        if unseen := sorted(label for label in labels if label.casefold() not in known):
            kind = UNSEEN + "the average category stands in for {count} row{s}."
            notices.append(Notice(kind, (self.name, listing(unseen)), np.isnan(codes[~gaps]).sum()))
        return Block(_dummies(codes, len(self.levels)), gaps, notices)


@dataclass(frozen=True)
class DateCoder:
    name: str
    order: str | None
    cycles: list[str]

    @classmethod
    def fit(cls, name: str, values: np.ndarray, used: np.ndarray) -> Self:
        days, order, _ = read_days(name, values)
        days = np.unique(days[used & ~np.isnan(days)])
        return cls(name, order, [cycle for cycle in CYCLE_DAYS if _shows_cycle(days, CYCLE_DAYS[cycle])])

    def terms(self) -> list[list[str]]:
        names = {"hour": ["hour of day"], "weekday": WEEKDAYS[1:], "season": ["day of year"]}
        parts = [["days since 1970"], *(names[cycle] for cycle in self.cycles)]
        return [[f"{self.name} ({part})" for part in term] for term in parts]

    def encode(self, values: np.ndarray) -> Block:
        days, _, notices = read_days(self.name, values, self.order)
        return Block(self.calendar(days), np.isnan(days), notices)

    def calendar(self, days: np.ndarray) -> np.ndarray:
        parts = {
            "hour": days % 1 * 24,
            "weekday": _dummies(weekdays(days), 7),
            "season": days % CYCLE_DAYS["season"],
        }
        return np.column_stack([days, *(parts[c] for c in self.cycles)])


@dataclass(frozen=True)
class UnusedCoder:
    """For comments or file names that merely came with a table."""

    name: str

    @classmethod
    def fit(cls, name: str, values: np.ndarray, used: np.ndarray) -> Self:
        return cls(name)

    def terms(self) -> list[list[str]]:
        return [[]]

    def encode(self, values: np.ndarray) -> Block:
        kind = (
            "Column {!r} is left out: it holds free text, or names images that are not there. "
            "To use it, fit with backbone='auto'."
        )
        return Block(np.empty((len(values), 0)), np.zeros(len(values), bool), [Notice(kind, (self.name,))])


Coder = NumberCoder | CategoryCoder | DateCoder | UnusedCoder
CODERS: dict[str, type[Coder]] = {
    "number": NumberCoder,
    "category": CategoryCoder,
    "date": DateCoder,
    "unused": UnusedCoder,
}


def _dummies(codes: np.ndarray, n_levels: int) -> np.ndarray:
    # Stored column by column, as the encoded matrix is.
    return np.where(np.isnan(codes), np.nan, codes == np.arange(1, n_levels)[:, None]).T


def _shows_cycle(days: np.ndarray, period: float) -> bool:
    """Whether sorted, distinct days span the cycle, and often fall within half of it from each other."""
    if len(days) < 2 or np.ptp(days) < MIN_CYCLES * period:
        return False
    return bool(np.median(np.diff(days)) <= period / 2)
