"""From a table's pieces to shards of whole groups, and from what is found there back to the table's order."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import methodcaller
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from deconfuse.core.errors import InputError, renumbering
from deconfuse.core.notices import Notice, merged
from deconfuse.core.rows import Floats, Ints
from deconfuse.large.answer import Answer
from deconfuse.large.keys import group_keys, mixed
from deconfuse.large.workers import TO, Workers
from deconfuse.tables.columns import Columns
from deconfuse.tables.observations import times_of
from deconfuse.tables.reading.pieces import Piece
from deconfuse.tables.reading.table import Table, taken
from deconfuse.tables.roles import Roles

T = TypeVar("T")

# Of encoded inputs and answers: a shard and all that is computed from it take a few hundred megabytes.
SHARD_CELLS = 8_000_000
# What is computed for a row beside its inputs and its domains' answers, in columns.
OTHER_COLUMNS = 12
# This many quantiles of each part's times place the cuts between shards to a few percent of their size.
TIME_MARKS = 65

ROW = "\0row"  # the column of each row's place in the whole table
NOTES = "\0notes"  # the column in which a span's first row carries the notices of preparing it

# From a piece's table to the columns that a model takes, and notices.
Prepare = Callable[[Table], tuple[Columns, list[Notice]]]


class Readable(Protocol):
    def read(self) -> Table: ...


@dataclass(frozen=True)
class Span:
    """Some rows of a piece."""

    start: int
    stop: int
    first: int  # the place of the first of them in the whole table

    @property
    def places(self) -> Ints:
        return np.arange(self.first, self.first + self.stop - self.start)

    def of(self, piece: Readable) -> Table:
        table = piece.read()
        if table.n_rows < self.stop:
            raise InputError(f"{table.source} changed while it was being read. Run the command again.")
        return table.rows(slice(self.start, self.stop))


@dataclass(frozen=True)
class Pieces:
    """A table whose pieces have been counted."""

    workers: Workers
    pieces: list[Any]  # each is `Readable`, or a handle of one
    counts: list[int]
    notices: list[Notice]

    @classmethod
    def of(cls, workers: Workers, pieces: Sequence[Any], counts: list[int], notices: list[Notice]) -> Self:
        if not any(counts):
            raise InputError("The data have no rows. Give a table with at least two.")
        filled = [piece for piece, count in zip(pieces, counts, strict=True) if count]
        return cls(workers, filled, [count for count in counts if count], merged(notices))

    @classmethod
    def counted(cls, workers: Workers, pieces: Sequence[Any]) -> Self:
        found = workers.gather(methodcaller("count"), pieces)
        return cls.of(workers, pieces, [n for n, _ in found], [one for _, told in found for one in told])

    @property
    def n_rows(self) -> int:
        return sum(self.counts)

    def shards(self, prepare: Prepare, roles: Roles, width: int, once: bool = False) -> "Shards":
        """Whole groups, or else stretches of any order. `width` counts the numbers computed for a row.

        Shards that are answered only `once` are read only then, if no rows have to move.
        """
        group = roles.group
        step, pieces, spans, first = SHARD_CELLS // (width + OTHER_COLUMNS), [], [], 0
        for piece, count in zip(self.pieces, self.counts, strict=True):
            edges = np.linspace(0, count, -(-count // step) + 1).astype(int).tolist()
            spans += [Span(a, b, first + a) for a, b in pairwise(edges)]
            pieces += [piece] * (len(edges) - 1)
            first += count
        if once and group is None and roles.order is None:
            readers: Any = [partial(_read, prepare, span=span) for span in spans]
            return Shards(self.workers, pieces, spans, pieces, marks=readers)
        if group is None:
            shards = Shards(
                self.workers, pieces, spans, self.workers.keep(partial(_read, prepare), pieces, spans)
            )
            return shards if roles.order is None else shards.along(roles)
        count = -(-self.n_rows // step)
        parts = self.workers.exchange(count, partial(_by_group, prepare, group, count), pieces, spans)
        return Shards(self.workers, pieces, spans, parts, regrouped=True)


@dataclass(frozen=True)
class Shards:
    workers: Workers
    pieces: list[Any]  # one for each span
    spans: list[Span]
    parts: list[Any]  # handles of columns, whose rows are in the table's order
    regrouped: bool = False
    order: str | None = None  # the column along which the shards follow each other
    marks: list[Callable[[Columns], Columns]] | None = None  # what each is told before it is answered

    def along(self, roles: Roles) -> "Shards":
        """Rows move only if the table is not in order already, or a cut falls between rows of one time."""
        marks = np.array(self.gather(partial(_time_marks, roles)))
        if (marks[:-1, -1] < marks[1:, 0]).all():
            return replace(self, order=roles.order)
        edges = np.quantile(marks, np.arange(1, len(marks)) / len(marks))
        parts = self.workers.exchange(len(marks), partial(_by_time, roles, edges), self.parts)
        return replace(self, parts=parts, regrouped=True, order=roles.order)

    def gather(self, function: Callable[[Columns], T]) -> list[Any]:
        """Small results, which are None for a shard without rows."""
        return self.workers.gather(partial(_apply, function), self.parts)

    def keep(self, function: Callable[[Columns], Any]) -> list[Any]:
        """Handles of the results, which are None for a shard without rows."""
        return self.workers.keep(partial(_apply, function), self.parts)

    def answer(self, function: Callable[[Columns], Answer]) -> "Answers":
        found = self.workers.keep(
            partial(_answer, function), self.parts, self.marks or [dict] * len(self.parts)
        )
        remarks = self.workers.gather(_remarks, found)
        parts = found
        if self.regrouped:
            firsts = np.array([span.first for span in self.spans])
            placed = [answer for answer, remark in zip(found, remarks, strict=True) if remark is not None]
            parts = self.workers.exchange(len(firsts), partial(_by_span, firsts), placed)
        notices = merged(notice for remark in remarks if remark for notice in remark.notices)
        totals = [remark.totals for remark in remarks if remark]
        return Answers(self.workers, self.pieces, self.spans, parts, notices, totals)


@dataclass(frozen=True)
class Answers:
    workers: Workers
    pieces: list[Any]
    spans: list[Span]
    parts: list[Any]  # for each span, a handle of what was found for its rows
    notices: list[Notice]
    totals: list[Any]  # of each shard

    def beside_rows(
        self, function: Callable[[Table, Columns, Ints], T], parts: int | None = None
    ) -> Iterator[T]:
        """Call `function` down the table, or its first `parts`, with rows, their answers and their places."""
        items = self.pieces[:parts], self.spans[:parts], self.parts[:parts]
        return self.workers.map(partial(_beside, function), *items)


def in_order(found: Answer | Columns) -> Columns:
    """What was found for a span: its own answer, or its rows from those of all shards."""
    return (
        _plain(found.columns) if isinstance(found, Answer) else taken(_plain(found), np.argsort(found[ROW]))
    )


def _plain(columns: Columns) -> Columns:
    return {name: values for name, values in columns.items() if name not in (ROW, NOTES, TO)}


def _read(prepare: Prepare, piece: Readable, span: Span) -> Columns:
    table, places = span.of(piece), span.places
    with renumbering(places):
        columns, notices = prepare(table)
    notes = np.full(len(places), None)
    notes[0] = [notice.renumbered(places) for notice in notices]
    return columns | {ROW: places, NOTES: notes}


def _by_group(prepare: Prepare, group: str, count: int, piece: Readable, span: Span) -> Columns:
    columns = _read(prepare, piece, span)
    keys = group_keys(columns[group], alone=mixed(columns[ROW]))
    return columns | {TO: (keys % count).astype(np.int32)}


def _time_marks(roles: Roles, columns: Columns) -> Floats:
    return np.quantile(times_of(roles, columns), np.linspace(0, 1, TIME_MARKS))


def _by_time(roles: Roles, edges: Floats, columns: Columns) -> Columns:
    return columns | {TO: edges.searchsorted(times_of(roles, columns)).astype(np.int32)}


def _apply(function: Callable[[Columns], T], columns: Columns) -> T | None:
    with renumbering(columns[ROW]):
        return function(_plain(columns)) if len(columns[ROW]) else None


def _answer(
    function: Callable[[Columns], Answer], columns: Columns, mark: Callable[[Columns], Columns]
) -> Answer | None:
    if (found := _apply(function, columns := mark(columns))) is None:
        return None
    notices = [notice for notes in filter(None, columns[NOTES].tolist()) for notice in notes]
    notices += [notice.renumbered(columns[ROW]) for notice in found.notices]
    return Answer(found.columns | {ROW: columns[ROW]}, notices, found.totals)


def _remarks(found: Answer | None) -> Answer | None:
    return found and found._replace(columns={})


def _by_span(firsts: Ints, found: Answer) -> Columns:
    return found.columns | {TO: (np.searchsorted(firsts, found.columns[ROW], "right") - 1).astype(np.int32)}


def _beside(function: Callable[[Table, Columns, Ints], T], piece: Piece, span: Span, found: Any) -> T:
    return function(span.of(piece.wanting(())), in_order(found), span.places)
