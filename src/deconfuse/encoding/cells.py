"""A column as its distinct texts, so that each is parsed once."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from deconfuse.columns import counted
from deconfuse.errors import InputError

# How people, statistics packages, databases and spreadsheets spell a gap.
GAP_WORDS = frozenset(
    ("", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "\\n", "<na>", "na", "n.a.", "n/a", "nan", "nat")
) | {"null", "(null)", "none", "missing", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#null!"}

# A column is of a kind if this share of its cells, or of its distinct values, are. The rest are slips.
KIND_SHARE = 0.8

MAX_NAMED_CELLS = 3


@dataclass(frozen=True)
class Cells:
    texts: list[str]  # distinct as typed, then with spacing made regular
    index: np.ndarray  # (rows,) into texts
    present: np.ndarray  # (texts,) false for the spellings of a gap

    @classmethod
    def of(cls, values: np.ndarray) -> "Cells":
        cells = (values.astype("datetime64[us]") if values.dtype.kind == "M" else values).tolist()
        codes: dict[str, int] = {}
        typed = (cell if type(cell) is str else as_text(cell) for cell in cells)
        index = np.fromiter((codes.setdefault(text, len(codes)) for text in typed), np.intp, len(cells))
        texts = [tidy(text) for text in codes]
        return cls(texts, index, np.array([text.casefold() not in GAP_WORDS for text in texts], bool))

    def parse(self, parser: Callable[[str], float]) -> np.ndarray:
        """One number for each text, NaN where `parser` gives NaN or the text is a gap."""
        pairs = zip(self.texts, self.present, strict=True)
        return np.array([parser(text) if present else np.nan for text, present in pairs], float)

    def mostly(self, readable: np.ndarray, weight: np.ndarray | None = None) -> bool:
        """Whether the texts marked `readable` are enough to give the column its kind."""
        rows = np.bincount(self.index, weight, len(self.texts))
        return any(
            size[readable].sum() >= KIND_SHARE * size[self.present].sum() for size in (rows, self.present)
        )

    def spread(self, name: str, parsed: np.ndarray, kind: str) -> tuple[np.ndarray, list[str]]:
        """Give each row its parsed value, and name the cells that are not a `kind`."""
        bad = np.flatnonzero((np.isnan(parsed) & self.present)[self.index])
        if not len(bad):
            return parsed[self.index], []
        named = ", ".join(f"{self.texts[self.index[i]][:40]!r} in row {i + 1}" for i in bad[:MAX_NAMED_CELLS])
        if 2 * len(bad) > self.present[self.index].sum() and not self.mostly(~np.isnan(parsed)):
            raise InputError(
                f"Column {name!r} must hold {kind}s, but has {named}. Correct it, or use another column."
            )
        notice = f"Column {name!r}: {counted(len(bad), 'cell')} without a {kind}, read as missing: {named}."
        return parsed[self.index], [notice]


def tidy(text: str) -> str:
    """The text without what cannot be seen: stray spaces, padding, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def as_text(cell: Any) -> str:
    """The text of a cell, such that 7, 7.0 and '7' agree."""
    if cell is None or cell != cell:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float | np.floating) else str(cell)


def best_readings(readings: Mapping[str, np.ndarray]) -> list[str]:
    """The conventions under which most texts can be read."""
    counts = {key: np.count_nonzero(~np.isnan(parsed)) for key, parsed in readings.items()}
    return [key for key, count in counts.items() if count == max(counts.values())]


def settle(
    cells: Cells, readings: Mapping[str, np.ndarray], preferred: Sequence[str | None], question: str
) -> tuple[np.ndarray, str | None]:
    """Choose among conventions: by the cells' own evidence, then by preference, or else ask.

    Returns the reading and its convention, which is None where the choice makes no difference.
    `question` has a {} for the first text in doubt.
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
    row = np.argmax(cells.index == differ[0]) + 1
    raise InputError(question.replace("{}", f"{cells.texts[differ[0]]!r} in row {row}"))
