"""A command's DATA: what is asked of it, and how that is done in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from deconfuse.cli.choices import choice_columns, long_form
from deconfuse.cli.inputs import Reader
from deconfuse.cli.plans import Afresh, FromModel, Prepared
from deconfuse.core.errors import renumbering
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.core.settings import Progress
from deconfuse.large.answer import Answer
from deconfuse.model.assignment import Assignment
from deconfuse.model.fitted import Model
from deconfuse.tables.columns import Columns
from deconfuse.tables.reading import Table
from deconfuse.tables.reading.table import taken

T = TypeVar("T")

# Rows are written in parts, so that their text is never all in memory beside the table.
WRITTEN_CELLS = 1_000_000

Describe = Callable[[Assignment, Model], Columns]


class Results(Protocol):
    """What was found for every row."""

    @property
    def notices(self) -> Sequence[Notice]: ...

    @property
    def totals(self) -> Sequence[Any]: ...

    def beside_rows(
        self, function: Callable[[Table, Columns, Ints], T], parts: int | None = None
    ) -> Iterator[T]:
        """Call `function` down the table, or its first `parts`, with rows, their answers and their places."""


class Fitting(NamedTuple):
    """A fit that is ready to run."""

    table: Table  # all rows, or the sample of a large table
    places: Ints | None  # of a sample's rows in the whole
    n_rows: int
    prepared: Prepared
    run: Callable[[Progress | None], tuple[Model, Assignment, Results]]  # the assignment is of `table`


class Data(Protocol):
    @property
    def table(self) -> Table:
        """All rows, or the first of them."""

    def answer(self, model: Model, reader: Reader, function: Callable[[Columns], Answer]) -> Results:
        """`function` gets the reader's columns for whole groups, and must pickle."""

    def fitting(self, plan: Afresh | FromModel, describe: Describe) -> Fitting:
        """`describe` gives the columns of the results."""


@dataclass(frozen=True)
class HeldResults:
    table: Table
    columns: Columns
    notices: Sequence[Notice]
    totals: Sequence[Any] = ()

    def beside_rows(
        self, function: Callable[[Table, Columns, Ints], T], parts: int | None = None
    ) -> Iterator[T]:
        places, step = np.arange(self.table.n_rows), WRITTEN_CELLS // len(self.table.columns)
        for rows in (slice(start, start + step) for start in range(0, len(places), step)[:parts]):
            yield function(self.table.rows(rows), taken(self.columns, rows), places[rows])


@dataclass(frozen=True)
class Held:
    table: Table

    def answer(self, model: Model, reader: Reader, function: Callable[[Columns], Answer]) -> Results:
        table = long_form(self.table, model.wide_choices)
        with renumbering(rows := _file_rows(table)):
            columns, notices = reader(table, piece=False)
        found = function(columns)  # whose messages may be about the rows of a context
        notices = [*(notice.renumbered(rows) for notice in notices), *found.notices]
        return HeldResults(table, found.columns, notices, [found.totals])

    def fitting(self, plan: Afresh | FromModel, describe: Describe) -> Fitting:
        plan, wide = plan.for_choices(self.table) if plan.ranks else (plan, None)
        rows = _file_rows(table := long_form(self.table, wide))
        with renumbering(rows):
            prepared = plan.prepare(table)

        def run(progress: Progress | None) -> tuple[Model, Assignment, Results]:
            with renumbering(rows):
                model, found = prepared.work(progress)
            columns = describe(found, model) | (choice_columns(model, prepared.columns) if plan.ranks else {})
            notices = [notice.renumbered(rows) for notice in found.notices]
            return replace(model, wide_choices=wide), found, HeldResults(table, columns, notices)

        return Fitting(table, None, table.n_rows, prepared, run)


def _file_rows(table: Table) -> Ints:
    return np.arange(table.n_rows) if table.origin is None else table.origin
