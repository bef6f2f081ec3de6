"""A file's table, and what a user can say about how to read it."""

from collections.abc import Iterable
from dataclasses import dataclass

from deconfuse.columns import Columns, require
from deconfuse.encoding.cells import tidy


@dataclass(frozen=True)
class ReadOptions:
    """Each settles one thing that a file may leave in doubt. None leaves it to the file."""

    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None  # from 1; 0 means that there is none
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None


@dataclass(frozen=True)
class Table:
    """Text stays as typed, so that outputs can give it back. `encoding` parses it."""

    source: str  # the file, as messages call it
    columns: Columns
    notices: list[str]

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.columns.values())))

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


def distinct_names(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """Name the columns that have no name or a repeated one, with a notice for each repeat."""
    given = [tidy(name) for name in names]
    taken, result, notices = set(given), dict[str, None](), []
    for index, name in enumerate(given):
        new = name or f"x{index}"
        while new in result or (new != name and new in taken):
            new += "_2"
        if name and new != name:
            notices.append(f"More than one column is called {name!r}: column {index + 1} is read as {new!r}.")
        result[new] = None
    return list(result), notices
