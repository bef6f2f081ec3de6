"""A ranker's arguments as a long table, and its answers back in the shape that the user gave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.model.arguments import one_column
from deconfuse.model.assignment import Assignment
from deconfuse.tables.columns import Columns, as_columns, free_name, n_rows
from deconfuse.tables.wide_choices import Long, WideChoices


@dataclass(frozen=True)
class LongForm:
    """X and y with a row for each option. A table that is long already passes through unchanged."""

    X: Any
    y: Any
    wide: WideChoices | None = None
    long: Long | None = None
    n_items: int = 0

    @classmethod
    def detect(cls, X: Any, y: Any, others: Sequence[Any]) -> "LongForm":
        """Work out the layout of a wide table. `others` are the columns with a role."""
        columns, target = as_columns(X), None
        if y is not None:
            # Not "y": a target that is named after an option, as in price_y, counts that option's wins.
            name = getattr(y, "name", None)
            target = name if isinstance(name, str) else free_name("target", columns)
            columns[target] = one_column("y", y, n_rows(columns))
        return cls._of(WideChoices.find(columns, target, others), columns)

    @classmethod
    def of(cls, wide: WideChoices | None, X: Any, y: Any) -> "LongForm":
        if wide is None or not wide.describes(columns := as_columns(X)):
            return cls(X, y)
        columns.pop(wide.target or "", None)
        if wide.target and y is not None:
            columns[wide.target] = one_column("y", y, n_rows(columns))
        return cls._of(wide, columns)

    @classmethod
    def _of(cls, wide: WideChoices, columns: Columns) -> "LongForm":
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
        return one_column("An argument", values, self.n_items)[self.long.row]

    def for_items(self, values: Any) -> Any:
        """One value for each item, from values that are the same for all of its options."""
        if self.long is None or values is None:
            return values
        return values[np.searchsorted(self.long.row, np.arange(self.n_items))]

    def by_option(self, values: np.ndarray, absent: float) -> np.ndarray:
        """(items, options, ...) from a value for each option, with `absent` where an item lacks one."""
        if self.long is None or self.wide is None:
            return values
        table = np.full((self.n_items, len(self.wide.options), *values.shape[1:]), float(absent))
        table[self.long.row, self.long.place] = values
        return table

    def assignment(self, found: Assignment) -> Assignment:
        """The assignment of each item, which is that of its chosen option."""
        if self.long is None:
            return found
        [chosen] = self.y.values()
        rows = self.for_items(np.arange(len(chosen)))
        rows[self.long.row[chosen == 1]] = np.flatnonzero(chosen == 1)
        own: dict[str, Any] = {n: v[rows] for n, v in vars(found).items() if isinstance(v, np.ndarray)}
        own["log_likelihood"] = np.bincount(self.long.row, found.log_likelihood)
        return replace(found, **own)
