"""A column as its distinct texts, so that each is parsed once."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import time
from decimal import Decimal
from itertools import count
from types import NoneType
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hint

# How people, statistics packages, databases and spreadsheets spell a gap.
GAP_WORDS = frozenset(
    ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\n", "<na>", "na", "n.a.", "n/a", "nan", "nat")
) | {"null", "(null)", "none", "missing", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"}
USUAL_GAPS = frozenset(case(word) for word in GAP_WORDS for case in (str, str.upper, str.title))

# A column is of a kind if this share of its cells, or of its distinct values, are. The rest are slips.
KIND_SHARE = 0.8

MAX_NAMED_CELLS = 3  # enough to see the pattern

# A text's value under each of two conventions, such as the decimal marks.
Pair = tuple[float, float]
NEITHER: Pair = (np.nan, np.nan)

_NUMBERS = (float, np.floating, Decimal, time)  # whose text alone may be misread


@dataclass(frozen=True)
class Cells:
    texts: list[str]  # distinct as typed, then with spacing made regular
    index: np.ndarray  # (rows,) into texts
    present: np.ndarray  # (texts,) false for the spellings of a gap
    typed: Sequence[Any] = ()  # each row's cell, unless all are text

    @classmethod
    def of(cls, values: np.ndarray) -> "Cells":
        is_moment = values.dtype.kind == "M" and values.dtype != "datetime64[D]"
        cells = (values.astype("datetime64[us]") if is_moment else values).tolist()
        typed: Sequence[Any] = ()
        try:
            distinct, index = _coded(cells)
        except TypeError:  # lists and records
            distinct = cells
        if not (types := set(map(type, distinct))) <= {str}:
            if types <= {str, NoneType}:
                distinct, places = _coded([cell or "" for cell in distinct])
                index = places[index]
            else:  # equal cells, such as 1 and True, may differ in their text
                distinct, index = _coded(list(map(as_text, cells)))
                typed = cells if any(issubclass(kind, _NUMBERS) for kind in set(map(type, cells))) else ()
        texts = all_tidy(distinct)
        gaps = np.fromiter(map(GAP_WORDS.__contains__, map(str.casefold, texts)), bool, len(texts))
        return cls(texts, index, ~gaps, typed)

    def readings(self, conventions: Sequence[str], parser: Callable[[str], Pair]) -> dict[str, np.ndarray]:
        """Under each convention one number for each text, NaN where `parser` gives NaN or it is a gap.

        A cell that is a number already, or a time of day, is the same number under both.
        """
        typed = zip(self.index, self.typed, strict=False)
        known = {i: (_number(cell),) * 2 for i, cell in typed if isinstance(cell, _NUMBERS)}
        pairs = [
            (known.get(i) or parser(text)) if present else NEITHER
            for i, (text, present) in enumerate(zip(self.texts, self.present, strict=True))
        ]
        return dict(zip(conventions, np.array(pairs, float).reshape(-1, 2).T, strict=True))

    def mostly(self, readable: np.ndarray, weight: np.ndarray | None = None) -> bool:
        """Whether the texts marked `readable` are enough to give the column its kind."""
        rows = np.bincount(self.index, weight, len(self.texts))
        return any(
            size[readable].sum() >= KIND_SHARE * size[self.present].sum() for size in (rows, self.present)
        )

    def spread(
        self, name: str, values: np.ndarray, parsed: np.ndarray, kind: str
    ) -> tuple[np.ndarray, list[Notice]]:
        """Give each row of `values` its parsed value, and name the cells that are not a `kind`.

        Too many are an error, unless the rows are only a `piece` of their column.
        """
        bad = np.flatnonzero((np.isnan(parsed) & self.present)[self.index])
        many = 2 * len(bad) > self.present[self.index].sum() and not hint(values, "piece")
        if many and not self.mostly(~np.isnan(parsed)):
            refusal = "Column {!r} must hold {}s, but has {examples}. Correct it, or use another column."
            raise InputError(Notice(refusal, (name, kind), examples=_named(values, bad)))
        return parsed[self.index], slips(name, values, bad, kind)


def _coded(cells: list[Any]) -> tuple[list[Any], np.ndarray]:
    """The distinct cells in order of appearance, and each row's place among them."""
    codes: dict[Any, int] = defaultdict(count().__next__)
    index = np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells))
    return list(codes), index


def id_codes(ids: np.ndarray) -> np.ndarray:
    """A code from 0 for each distinct value, and -1 for a gap."""
    if ids.dtype != object:
        return np.where(ids == ids, np.unique(ids, return_inverse=True)[1], -1)
    cells = Cells.of(ids)
    return np.where(cells.present[cells.index], cells.index, -1)


def slips(name: str, values: np.ndarray, bad: np.ndarray, kind: str) -> list[Notice]:
    """The notice for the rows `bad`, if there are any."""
    what = "Column {!r}: {count} cell{s} without a {}, read as missing: {examples}."
    return [Notice(what, (name, kind), len(bad), examples=_named(values, bad))] if len(bad) else []


def _named(values: np.ndarray, rows: np.ndarray) -> tuple[Notice, ...]:
    cells = Cells.of(values[rows[:MAX_NAMED_CELLS]])
    return tuple(_cell(cells.texts[i][:40], row) for i, row in zip(cells.index, rows, strict=False))


def _cell(text: str, row: int | np.integer) -> Notice:
    return Notice("{!r} in row {row}", (text,), row=int(row))


def _number(cell: Any) -> float:
    if isinstance(cell, time):
        return cell.hour + cell.minute / 60 + (cell.second + cell.microsecond / 1e6) / 3600
    return float(cell)


def all_tidy(texts: list[str]) -> list[str]:
    joined = f" {' '.join(filter(None, texts))} "
    return (
        texts if joined.isascii() and joined.isprintable() and "  " not in joined else list(map(tidy, texts))
    )


def tidy(text: str) -> str:
    """The text without what cannot be seen: stray spaces, padding, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def as_text(cell: Any) -> str:
    """The text of a cell, such that 7, 7.0 and '7' agree."""
    if type(cell) is str:
        return cell
    if isinstance(cell, np.ndarray):  # as pandas holds a list
        return str(cell.tolist())
    if cell is None or cell != cell:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def best_readings(readings: Mapping[str, np.ndarray]) -> list[str]:
    """The conventions under which most texts can be read."""
    counts = {key: np.count_nonzero(~np.isnan(parsed)) for key, parsed in readings.items()}
    return [key for key, count in counts.items() if count == max(counts.values())]


def settle(
    cells: Cells, readings: Mapping[str, np.ndarray], preferred: Sequence[str | None], question: Notice
) -> tuple[np.ndarray, str | None]:
    """Choose among conventions: by the cells' own evidence, then by preference, or else ask.

    Returns the reading and its convention, which is None where the choice makes no difference.
    `question` gets the first cell in doubt as its example.
    """
    best = best_readings(readings)
    first, last = readings[best[0]], readings[best[-1]]
    if len(best) == 1:
        return first, best[0]
    differ = np.flatnonzero((first != last) & ~(np.isnan(first) & np.isnan(last)))
    if not len(differ):
        return first, None
    for key in preferred:
        if key in best:
            return readings[key], key
    doubt = _cell(cells.texts[differ[0]], np.argmax(cells.index == differ[0]))
    raise InputError(replace(question, examples=(doubt,)))
