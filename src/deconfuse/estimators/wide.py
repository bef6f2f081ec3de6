"""A ranker's arguments as a long table, and its answers back in the shape that the user gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.model.assignment import Assignment
from deconfuse.tables.columns import Columns, as_columns, n_rows
from deconfuse.tables.wide_choices import Long, WideChoices


@dataclass(frozen=True)
class Spread:
    """For a table that is long already, nothing changes."""

    X: Any
    y: Any
    wide: WideChoices | None = None
    long: Long | None = None
    n_items: int = 0

    @classmethod
    def found(cls, X: Any, y: Any, others: Sequence[Any]) -> "Spread":
        """`others` are the columns with a role."""
        columns, target = as_columns(X), None
        if y is not None:
            target = name if isinstance(name := getattr(y, "name", None), str) else "y"
            columns[target] = _beside("y", y, n_rows(columns))
        return cls._of(WideChoices.find(columns, target, others), columns)

    @classmethod
    def of(cls, wide: WideChoices | None, X: Any, y: Any) -> "Spread":
        if wide is None or not wide.describes(columns := as_columns(X)):
            return cls(X, y)
        columns.pop(wide.target or "", None)
        return cls._of(
            wide,
            columns
            | ({wide.target: _beside("y", y, n_rows(columns))} if wide.target and y is not None else {}),
        )

    @classmethod
    def _of(cls, wide: WideChoices, columns: Columns) -> "Spread":
        long = wide.long(columns)
        hidden = {wide.chosen} if wide.named else {wide.chosen, wide.label}
        X = {name: values for name, values in long.columns.items() if name not in hidden}
        y = {wide.chosen: long.columns[wide.chosen]} if wide.chosen in long.columns else None
        return cls(X, y, wide, long, n_rows(columns))

    @property
    def notices(self) -> list[Notice]:
        return self.long.notices if self.long else []

    def repeated(self, values: Any) -> Any:
        """From a value for each item to one for each option."""
        if self.long is None or values is None:
            return values
        return _beside("An argument", values, self.n_items)[self.long.row]

    def for_items(self, values: Any) -> Any:
        """From values that an item's options share."""
        if self.long is None or values is None:
            return values
        return values[np.searchsorted(self.long.row, np.arange(self.n_items))]

    def by_option(self, values: np.ndarray, absent: float) -> np.ndarray:
        """(items, options, ...)"""
        if self.long is None or self.wide is None:
            return values
        table = np.full((self.n_items, len(self.wide.options), *values.shape[1:]), float(absent))
        table[self.long.row, self.long.place] = values
        return table

    def assignment(self, found: Assignment) -> Assignment:
        """Each item's, which is that of its chosen option."""
        if self.long is None:
            return found
        [chosen] = self.y.values()
        rows = self.for_items(np.arange(len(chosen)))
        rows[self.long.row[chosen == 1]] = np.flatnonzero(chosen == 1)
        own: dict[str, Any] = {n: v[rows] for n, v in vars(found).items() if isinstance(v, np.ndarray)}
        own["log_likelihood"] = np.bincount(self.long.row, found.log_likelihood)
        return replace(found, **own)


def _beside(argument: str, values: Any, n: int) -> np.ndarray:
    columns = as_columns(values)
    if len(columns) != 1 or n_rows(columns) != n:
        raise InputError(
            f"{argument} has {n_rows(columns):,} rows, but X has {n:,}. Give one value for each row."
        )
    return next(iter(columns.values()))
