"""Find the table in a grid of text: below titles, above totals and notes, with or without a header."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.tables.columns import Columns, counted, listing
from deconfuse.tables.encoding.cells import GAP_WORDS
from deconfuse.tables.encoding.dates import is_date
from deconfuse.tables.encoding.numbers import is_number
from deconfuse.tables.reading.grid import Grid, Row
from deconfuse.tables.reading.table import distinct_names
from deconfuse.tables.reading.totals import Totals

SAMPLE_ROWS = 100  # the header is looked for among these
HEAD_ROWS = 10_000  # room for any notes above those
DATA_RUN = 3  # this many rows of values, one after another, are past any details above the table


@dataclass(frozen=True)
class Shape:
    """What a row of this table looks like."""

    n_filled: int
    valued: list[int]  # the columns of numbers or dates

    @classmethod
    def of(cls, rows: list[Row]) -> Self:
        n_filled = sorted(len(_filled(row)) for row in rows)[3 * len(rows) // 4]
        wide = [row for row in rows if 2 * len(_filled(row)) > n_filled]
        votes: Counter[int] = Counter()
        for row in wide[len(wide) // 2 :]:
            votes.update({i: 1 if _is_value(cell) else -1 for i, cell in enumerate(row) if not _is_gap(cell)})
        return cls(n_filled, [i for i, vote in votes.items() if vote > 0])

    def is_wide(self, row: Row) -> bool:
        return 2 * len(_filled(row)) > self.n_filled

    def count(self, row: Row) -> tuple[int, int]:
        """How many values, and how many words, the row has in the columns of values."""
        values = [_is_value(row[i]) for i in self.valued if i < len(row) and not _is_gap(row[i])]
        return sum(values), len(values) - sum(values)

    def is_words(self, row: Row) -> bool:
        values, words = self.count(row)
        return words > 0 and values == 0


@dataclass(frozen=True)
class Head:
    """What the top of a file says about all of its rows."""

    names: Row
    shape: Shape
    start: int  # the index of the first row that may be data
    notices: list[Notice]

    @property
    def label_places(self) -> list[int]:
        """The columns in which a subtotal may have its label: the first, and those of words."""
        return sorted({*range(len(self.names))} - {*self.shape.valued} | {0})


def find_table(rows: Grid, header_row: int | None) -> tuple[Columns, list[Notice]]:
    """The table's columns as typed, and notices of all that was left out. Rows are numbered from 1."""
    head = find_head(rows, header_row)
    return ({}, []) if head is None else find_body(rows, head)


def find_head(rows: Grid, header_row: int | None) -> Head | None:
    filled = rows.filled[:HEAD_ROWS].tolist()
    if not filled:
        return None
    shape = Shape.of([rows[i] for i in filled[:SAMPLE_ROWS]])
    if header_row is not None and header_row > len(rows):
        raise InputError(f"--header-row is {header_row}, but it has only {counted(len(rows), 'row')}.")
    header, start = _find_header(rows, filled, shape) if header_row is None else (header_row - 1, header_row)
    names = rows[header] if header >= 0 else [""] * rows.widths[rows.filled[rows.filled >= start]].max()
    above = [rows[i] for i in rows.filled[rows.filled < start] if i != header]
    notices = _left_out(above, "above the data (--header-row changes this)")
    if header < 0 and header_row is None:
        kind = "The first row looks like data, so the columns are called x0, x1 and so on. "
        notices.append(Notice(kind + "If it holds their names, pass --header-row {}.", (start + 1,)))
    return Head(names, shape, start, notices)


def find_body(rows: Grid, head: Head, n_above: int = 0, last: bool = True) -> tuple[Columns, list[Notice]]:
    """The data among the rows of a file that follow its first `n_above`. Only the `last` have a footer."""
    filled = rows.filled[rows.filled >= head.start - n_above]
    alike = np.flatnonzero(rows.column(filled, 0) == "".join(head.names[:1]))
    body = np.delete(filled, [i for i in alike.tolist() if rows[filled[i]] == head.names])
    totals = Totals(rows, head.shape.valued, len(head.names), whole=not n_above)
    end = _find_end(totals, body, head.shape) if last else len(body)
    subtotals = totals.among(body[:end], head.label_places)
    notices = [
        *([] if n_above else head.notices),
        *_left_out([head.names] * (len(filled) - len(body)), "as a repeat of the header"),
        *_left_out([rows[i] for i in body[subtotals]], "among the data, as subtotals"),
        *_left_out([rows[i] for i in body[end:]], "below the data, as notes or totals"),
    ]
    body = body[:end]
    if end and (n_empty := body[-1] - body[0] - np.ptp(np.searchsorted(filled, body[[0, -1]]))):
        notices.append(Notice("Left out {count} empty row{s}.", count=n_empty))
    columns, more = _columns(rows, np.delete(body, subtotals), head.names, n_above)
    return columns, notices + more


def _left_out(rows: list[Row], why: str) -> list[Notice]:
    return _listed("Left out {count} row{s} " + why, [_excerpt(row) for row in rows])


def _listed(kind: str, rows: list[str] | list[int]) -> list[Notice]:
    shown = Notice.plain(listing(rows))
    return [Notice(kind + ": {examples}.", count=len(rows), examples=(shown,))] if rows else []


def _find_header(rows: Grid, filled: list[int], shape: Shape) -> tuple[int, int]:
    """The index of the header, or -1, and of the first row of data."""
    wide = list(islice((i for i in filled if shape.is_wide(rows[i])), SAMPLE_ROWS))
    header, run = -1, 0
    for i in wide:
        run = 0 if shape.is_words(rows[i]) else run + 1 if i - 1 in wide else 1
        if run >= DATA_RUN and header >= 0:
            break
        # Of group names, column names and units, the column names are the most varied.
        if run == 0 and (header < 0 or _outranks(rows, filled, i, header)):
            header = i
    first = rows[wide[0]]
    first_is_names = not shape.valued or shape.count(first)[1] or first == [*map(str, range(len(first)))]
    # Words far down are a slip or a footer, unless they name every column and what is above them does not.
    if header < 0 or (header > wide[0] and (header == wide[-1] or _variety(rows[header]) < _variety(first))):
        return (wide[0], wide[0] + 1) if first_is_names else (-1, wide[0])
    below = rows[header + 1] if header + 1 < len(rows) else []
    # One word beside a label is more likely a slip in the first row of data.
    n_cells = sum(not _is_gap(cell) for cell in below)
    has_units = shape.is_words(below) and (shape.count(below)[1] > 1 or n_cells == 1)
    return header, header + 1 + has_units


def _outranks(rows: Grid, filled: list[int], later: int, earlier: int) -> bool:
    after_a_break = filled.index(later) - filled.index(earlier) < later - earlier
    return rows[later] != rows[earlier] and _variety(rows[later]) + after_a_break > _variety(rows[earlier])


def _find_end(totals: Totals, body: Ints, shape: Shape) -> int:
    """How many of the rows in `body` come before the footer."""
    rows, width, end = totals.rows, totals.width, len(body)
    while end > 1:
        row, after_a_break = rows[body[end - 1]], body[end - 1] - body[end - 2] > 1
        is_text = not shape.count(row)[0] and (shape.is_words(row) or len(row) < width or after_a_break)
        is_note = is_text and 2 * len(_filled(row)) <= width
        if not is_note and not totals.closes(body[:end], shape.count(row)[0]):
            break
        end -= 1
    return end


def _columns(rows: Grid, body: Ints, header: Row, n_above: int) -> tuple[Columns, list[Notice]]:
    width = len(header)
    for i in body[rows.widths[body] > width].tolist():
        if _filled(rows[i][width:]):
            raise InputError(
                f"Row {n_above + i + 1} has {len(rows[i])} cells and the header has {width}: "
                f"{_excerpt(rows[i])!r}. "
                "Put quotes around any cell that holds the separator, or pass --separator or --header-row."
            )
    columns = list(rows.block(body, np.arange(width)).T) if len(body) else []
    used = _used(header, columns)
    short = (n_above + 1 + body[rows.widths[body] <= max(used, default=-1)]).tolist()
    named, notices = named_columns(header, columns)
    return named, notices + _listed("{count} row{s} ended early, and got empty cells", short)


def named_columns(header: Row, columns: list[np.ndarray]) -> tuple[Columns, list[Notice]]:
    names, notices = distinct_names(header)
    return {names[j]: columns[j] for j in _used(header, columns)}, notices


def _used(header: Row, columns: list[np.ndarray]) -> list[int]:
    """The columns that have a name or any cell."""
    return [j for j, cells in enumerate(columns) if header[j].strip() or any(str(c).strip() for c in cells)]


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell.strip()]


def _variety(row: Row) -> int:
    return len(set(_filled(row)))


def _excerpt(row: Row) -> str:
    return ", ".join(_filled(row))[:60]


def _is_gap(cell: str) -> bool:
    return cell.strip().casefold() in GAP_WORDS


def _is_value(cell: str) -> bool:
    return is_number(cell.lstrip("<>~")) or is_date(cell)
