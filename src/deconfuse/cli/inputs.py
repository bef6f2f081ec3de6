"""A file's columns as a model takes them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from deconfuse.cli.terminal import tell
from deconfuse.core.notices import Notice
from deconfuse.large.keys import group_numbers
from deconfuse.tables.columns import Columns, hinted
from deconfuse.tables.encoding.coders import DateCoder, NumberCoder
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.labels import coded_labels
from deconfuse.tables.encoding.numbers import has_fractions, plain_numbers, whole_if_exact
from deconfuse.tables.encoding.parsing import Parser, parse
from deconfuse.tables.reading import ReadOptions, Table, read_table
from deconfuse.tables.roles import Roles

MODEL_FILE = "model.safetensors"


def model_file(path: Path) -> Path:
    return path / MODEL_FILE if path.is_dir() else path


def open_table(path: Path, options: ReadOptions) -> Table:
    table = read_table(path, options)
    tell(table.notices)
    return table


def typed_labels(values: np.ndarray) -> np.ndarray:
    """Labels that are all whole numbers become numbers, as Python would have been given them."""
    if kind_of(values) != "number" or not (plain := plain_numbers(values)):
        return values
    numbers, words = plain
    return values if len(words) or has_fractions(numbers) else numbers


def model_columns(table: Table, roles: Roles, quiet: bool = False) -> Columns:
    """The columns that have a role, under the model's names for them. The features must be there."""
    table.resolve(roles.features)
    columns = {name: table.columns[own] for name, _ in roles.listed() if (own := table.find(name))}
    for name in (name for name in (roles.group, roles.item) if name and name in columns):
        columns[name], notices = _ids(name, columns[name])
        tell([] if quiet else notices)
    return columns


def _ids(name: str, values: np.ndarray) -> tuple[np.ndarray, list[Notice]]:
    if (values := whole_if_exact(values)).dtype.kind != "O":
        return values, []
    labels, codes, notices = coded_labels(name, values)
    # In one case, so that a context file's ids meet the data's.
    return np.array([*map(str.casefold, labels), None], object)[codes], notices


@dataclass(frozen=True)
class Reader:
    """`model_columns`, with numbers and dates parsed once and for all, and the notices of that."""

    roles: Roles
    parsers: Sequence[Parser]

    @classmethod
    def of(cls, roles: Roles, coders: Iterable[object], numeric_targets: bool) -> Self:
        inputs = [c for c in coders if isinstance(c, NumberCoder | DateCoder) and c.name in roles.features]
        numbers = roles.target if numeric_targets and not roles.levels else ()
        return cls(roles, [*inputs, *(NumberCoder(name, None) for name in numbers)])

    def __call__(self, table: Table, piece: bool = True) -> tuple[Columns, list[Notice]]:
        """A `piece` of a table is not refused for cells that are only a few in the whole."""
        if piece and (group := self._numbered(table)):
            table = replace(table, columns=table.columns | {group: group_numbers(table.columns[group])})
        columns, notices = model_columns(table, self.roles, quiet=piece), list[Notice]()
        for parser in self.parsers:
            if parser.name in columns:
                columns[parser.name], more = parse(parser, hinted(columns[parser.name], piece=piece))
                notices += more
        return columns, notices

    def wanted(self, table: Table) -> set[str]:
        """The columns that it takes from NumPy. The others may stay in Arrow."""
        return {table.find(name) or name for name, _ in self.roles.listed()} - {self._numbered(table)}

    def _numbered(self, table: Table) -> str | None:
        """The column of groups, unless spells, the errors on known domains or another role need its ids."""
        roles = self.roles
        if roles.order or roles.known or [name for name, _ in roles.listed()].count(roles.group or "") != 1:
            return None
        return table.find(str(roles.group))
