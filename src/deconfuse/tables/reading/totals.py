"""Rows that sum up others. A label such as Max or Total may be a name, so the numbers must bear it out."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.tables.encoding.cells import Cells
from deconfuse.tables.encoding.numbers import has_fractions, number_readings, plain_numbers
from deconfuse.tables.reading.grid import Grid

LEAST_TERMS = 3  # of a sum that has no label
SURE_ROWS = 10  # in fewer, one sum can be chance, as in 1, 2, 3, 4, 10
TAIL_ROWS = 100  # a sum stands out among these last rows, and most files are spared a reading of all
TOLERANCE = 1e-3  # a total may be rounded, or be the sum of cells that were
MOST_NESTED = 32  # subtotals under one of a higher level: the days of a month

_STATISTICS: dict[str, Callable[[Floats], float]] = {
    "average": np.mean,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "count": len,
}
_FOOTER = re.compile(rf"\s*((?:grand |sub-?)?totals?|sum|{'|'.join(_STATISTICS)})\s*:?\s*", re.IGNORECASE)
_SUBTOTAL = re.compile(r"^\W*(?:{0})\b|\b(?:{0})\W*$".format("(?:sub-?)?totals?|sum"), re.IGNORECASE)
_NO_NAME = re.compile(r"\s*(?:grand |sub[- ]?)totals?\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Totals:
    rows: Grid
    valued: list[int]  # the columns of numbers or dates
    width: int
    whole: bool  # or else the file has rows above these, which are out of sight

    def closes(self, body: Ints, n_values: int) -> bool:
        """Whether the last row of `body`, which has so many values, sums up the others."""
        for place, cell in enumerate(self.rows[body[-1]]):
            if not (label := _FOOTER.fullmatch(cell)):
                continue
            labels = self.rows.column(body, place)
            if cell not in labels[:-1]:
                # Among numbers, or without any, a word is no name.
                if (word := label[1].lower()) not in _STATISTICS or place in self.valued or not n_values:
                    return True
                others = {*filter(_FOOTER.fullmatch, set(labels.tolist())), *total_labels(labels)}
                data = body[[cell not in others for cell in labels.tolist()]]
                return self._is_statistic(word, np.append(data, body[-1]), n_values)
        n_sums = sum(self._ends_in_sum(body, column) for column in self.valued)
        return 2 * n_sums > n_values and (n_sums > 1 or len(body) > SURE_ROWS)

    def among(self, body: Ints, label_places: Iterable[int]) -> Ints:
        """The places in `body` of the labelled rows that sum up a run of rows beside them."""
        labelled, sure = np.zeros((2, len(body)), bool)
        for labels in (self.rows.column(body, place) for place in label_places):
            if found := total_labels(labels):
                certain = set(filter(_NO_NAME.fullmatch, found))
                labelled |= [cell in found for cell in labels.tolist()]
                sure |= [cell in certain for cell in labels.tolist()]
        if not labelled.any():
            return np.flatnonzero(labelled)
        at = np.flatnonzero(labelled)
        n_values, n_sums, n_telling = np.zeros((3, len(at)), int)
        for column in self.valued:
            readings = self._readings(body, column)
            sums, telling = np.any([self._sums(x, at) for x in readings], axis=0)
            x = np.nan_to_num(readings)
            # A cell that repeats the one above, such as the year, tells nothing.
            n_values += sums | ((x[:, at] != 0) & (x[:, at] != x[:, at - 1])).any(axis=0)
            n_sums += sums
            n_telling += telling
        adds_up = 2 * n_sums > n_values
        if not self.whole:  # the first may sum up rows that are out of sight
            adds_up[0] |= adds_up[1:].any()
        # Where most rows with such a label add up to nothing, the others do so by chance.
        are_totals = 2 * adds_up.sum() > len(at) and (adds_up & (n_telling > 0)).any()
        return at[sure[at] | (adds_up & are_totals)]

    def _sums(self, x: Floats, at: Ints) -> tuple[np.ndarray, np.ndarray]:
        """Which rows `at` hold the sum of the rows from or up to another, and which a sum of several."""
        x = np.nan_to_num(x)
        given, x[at] = x[at], 0
        sums, counts = (np.r_[0, np.cumsum(v)[[*at, -1]]] for v in (x, x != 0))
        own = np.arange(1, len(at) + 1)[:, None]
        other = (own + np.array([-len(at), *range(-MOST_NESTED, 2)])).clip(0)
        equal = np.isclose((sums[own] - sums[other]) * np.sign(own - other), given[:, None], TOLERANCE, 0)
        equal &= given[:, None] != 0
        several = (equal & (abs(counts[own] - counts[other]) > 1)).any(axis=1)
        if not self.whole and len(x) > TAIL_ROWS:
            several[0] |= abs(given[0]) > 2 * abs(x).max()
        return equal.any(axis=1) | several, several

    def _is_statistic(self, word: str, body: Ints, n_values: int) -> bool:
        def holds(x: Floats) -> bool:
            given, seen = x[-1], x[:-1][~np.isnan(x[:-1])]
            if np.isnan(given) or not len(seen):
                return False
            exact = float(_STATISTICS[word](seen))
            rounding = next((0.5 / 10**digits for digits in range(9) if round(given, digits) == given), 0)
            if np.isclose(exact, given, TOLERANCE, rounding):
                return True
            beyond = {"min": given < exact, "max": given > exact, "count": given > exact}
            return not self.whole and bool(beyond.get(word, True))

        return 2 * sum(any(map(holds, self._readings(body, column))) for column in self.valued) > n_values

    def _ends_in_sum(self, body: Ints, column: int) -> bool:
        def readings(body: Ints) -> Floats:
            return np.nan_to_num(self._readings(body, column))

        stands_out = (abs(x[-1]) > 2 * abs(x[:-1]).max() for x in readings(body[-TAIL_ROWS:]))
        return (len(body) <= TAIL_ROWS or any(stands_out)) and any(
            x[-1] and np.count_nonzero(x) > LEAST_TERMS and np.isclose(x[:-1].sum(), x[-1], TOLERANCE, 0)
            for x in readings(body)
        )

    def _readings(self, body: Ints, column: int) -> Floats:
        """(decimal marks, rows), with NaN for all that is not a finite number."""
        plain = plain_numbers(texts := self.rows.column(body, column))
        # The quick way, unless a point may set off thousands.
        if plain and (not has_fractions(plain[0]) or has_fractions((plain[0] * 1000).round(6))):
            numbers = plain[0][None]
        else:
            cells = Cells.of(texts)
            numbers = np.array([parsed[cells.index] for parsed in number_readings(cells).values()])
        return np.where(np.isfinite(numbers), numbers, np.nan)


def total_labels(cells: np.ndarray) -> set[str]:
    """The texts of a column that may label a subtotal."""
    # One search of the whole column spares most columns a look at each cell.
    texts = cells.tolist()
    return set(filter(_SUBTOTAL.search, set(texts))) if may_hold_totals("\n".join(texts)) else set()


def may_hold_totals(text: str) -> bool:
    return "total" in (text := text.lower()) or "sum" in text
