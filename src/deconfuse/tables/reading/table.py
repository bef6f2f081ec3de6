"""A file's table, and what a user can say about how to read it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints
from deconfuse.tables.arrow import as_arrow
from deconfuse.tables.columns import Columns, as_columns, hinted, listing, n_rows, require
from deconfuse.tables.encoding.cells import tidy


@dataclass(frozen=True)
class ReadOptions:
    """Each settles one thing that a file may leave in doubt. None leaves it to the file."""

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None  # from 1; 0 means that there is none
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    typed: bool = True  # false for a model that knows the cells of Parquet and xlsx by their text


@dataclass(frozen=True)
class Table:
    """Text stays as typed, so that outputs can give it back. `encoding` parses it.

    A piece of a large file may leave in Arrow the columns that are not wanted.
    """

    source: str  # the file, as messages call it
    columns: Columns
    notices: list[Notice]
    # What a typed file holds, for outputs to give back: Parquet's Arrow columns, or a workbook's cells.
    stored: dict[str, Any] = field(default_factory=dict)
    origin: Ints | None = None  # where a wide table was made long, the file's row that each row is from

    @property
    def n_rows(self) -> int:
        return n_rows(self.columns)

    def rows(self, rows: np.ndarray | slice) -> "Table":
        return Table(self.source, taken(self.columns, rows), [], taken(self.stored, rows))

    def lengthened(self, columns: Columns, rows: Ints, new: Collection[str]) -> "Table":
        """With a long table's columns. All but the `new` repeat its own, at these rows."""
        kept = {name: values for name, values in self.stored.items() if name in columns and name not in new}
        return Table(self.source, columns, [], taken(kept, rows), rows)

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs from it just in case or spacing."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if tidy(column).casefold() == tidy(name).casefold()]
        return matches[0] if len(matches) == 1 else None

    def resolve(self, names: Iterable[str]) -> tuple[str, ...]:
        """As `find`, for columns that must be there."""
        found = tuple(self.find(name) or name for name in names)
        require(self.columns, found, self.source)
        return found

    def like(self, names: Sequence[str]) -> "Table":
        """With the columns in the order of the first file of a folder, which has these."""
        if odd := sorted(set(names) ^ set(self.columns)):
            raise InputError(
                f"{self.source} and the rows before it differ in the columns {listing(odd)}. "
                "Give every file the same columns, or move this one out of the folder."
            )
        return replace(self, columns={name: self.columns[name] for name in names})


def taken(columns: Columns, rows: np.ndarray | slice) -> Columns:
    return {name: _taken(values, rows) for name, values in columns.items()}


def _taken(values: Any, rows: np.ndarray | slice) -> Any:
    if isinstance(values, np.ndarray) or isinstance(rows, slice):
        return values[rows]
    import pyarrow as pa

    try:
        return values.take(as_arrow(places := np.arange(len(values))[rows]))
    except pa.ArrowNotImplementedError:  # for views of text
        return pa.chunked_array([[values[place].as_py() for place in places.tolist()]], values.type)


def stacked(parts: Sequence[Columns]) -> Columns:
    """The rows of tables with the same columns, one table after another."""
    return {name: _stacked([part[name] for part in parts]) for name in parts[0]}


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    arrays = [array for array in arrays if len(array)] or arrays
    if not isinstance(arrays[0], np.ndarray):  # Arrow columns of one type
        import pyarrow as pa

        return pa.chunked_array([chunk for array in arrays for chunk in array.chunks], arrays[0].type)
    kinds = {array.dtype.kind for array in arrays}
    if len(kinds) > 1:  # as objects, NumPy would give nanoseconds as integers
        arrays = [array.astype("datetime64[us]") if array.dtype.kind == "M" else array for array in arrays]
    # Gaps turn whole numbers into floats in some parts only, and floats would round the long ids of others.
    cells = np.concatenate(arrays, dtype=object if len(kinds) > 1 else None)
    if len(kinds) > 1:
        cells = as_columns({"": np.array(cells.tolist(), object)})[""]
    hints = {key: value for array in arrays[::-1] for key, value in (array.dtype.metadata or {}).items()}
    return hinted(cells, **hints) if hints else cells


def distinct_names(names: Iterable[str]) -> tuple[list[str], list[Notice]]:
    """Name the columns that have no name or a repeated one, with a notice for each repeat."""
    given = [tidy(name) for name in names]
    taken, result, notices = set(given), dict[str, None](), []
    for index, name in enumerate(given):
        new = name or f"x{index}"
        while new in result or (new != name and new in taken):
            new += "_2"
        if name and new != name:
            kind = "More than one column is called {!r}: column {} is read as {!r}."
            notices.append(Notice(kind, (name, index + 1, new)))
        result[new] = None
    return list(result), notices
