"""The user's columns as one finite matrix, in the same way in training and ever after."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np

from deconfuse.columns import Columns, counted, require
from deconfuse.encoding.coders import CODERS, Coder
from deconfuse.encoding.kinds import kind_of
from deconfuse.errors import InputError

MAX_INPUTS = 5_000  # encoded columns; the experts solve dense systems of at least this size


@dataclass(frozen=True)
class Input:
    """How one of the user's columns is encoded."""

    kind: str
    coder: Coder
    fill: list[float]  # the training mean of each encoded column
    marked: bool  # whether training had gaps, and so a column marks them

    @classmethod
    def fit(cls, name: str, values: np.ndarray, weight: np.ndarray) -> Self:
        used = weight > 0
        kind = kind_of(values[used], weight[used])
        coder = CODERS[kind].fit(name, values, used)
        block = coder.encode(values)
        seen = used & ~block.gaps
        fill = (
            np.average(block.x[seen], 0, weight[seen]) if block.x[seen].size else np.zeros(block.x.shape[1])
        )
        return cls(kind, coder, fill.tolist(), bool(block.gaps[used].any()))

    def terms(self) -> list[list[str]]:
        return self.coder.terms() + [[f"{self.coder.name} is missing"]] * self.marked

    def encode(self, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
        block = self.coder.encode(values)
        x, notices = np.where(np.isnan(block.x), self.fill, block.x), block.notices
        if n_gaps := int(np.count_nonzero(block.gaps)):
            notices.append(
                f"Column {self.coder.name!r}: {counted(n_gaps, 'gap')} filled with the training average"
                f"{' and marked' if self.marked else ''}."
            )
        return (np.column_stack([x, block.gaps]) if self.marked else x), notices


@dataclass(frozen=True)
class Encoder:
    """Numbers keep their units, categories become dummies, dates become time and calendar columns."""

    inputs: tuple[Input, ...]

    @classmethod
    def fit(cls, columns: Columns, weight: np.ndarray | None = None) -> Self:
        """Learn each column's kind, levels and average. A row of weight 3 counts as three rows."""
        if not columns:
            raise InputError("There are no input columns. Give at least one.")
        _check_width(len(columns))
        if weight is None:
            weight = np.ones(len(next(iter(columns.values()))))
        encoder = cls(tuple(Input.fit(name, values, weight) for name, values in columns.items()))
        _check_width(len(encoder.names))
        return encoder

    def transform(self, columns: Columns) -> tuple[np.ndarray, list[str]]:
        """The finite (rows, d) matrix, and sentences on gaps, bad cells and unseen categories."""
        require(columns, self.columns, "the data")
        encoded = [item.encode(columns[item.coder.name]) for item in self.inputs]
        return np.hstack([x for x, _ in encoded]), [notice for _, notices in encoded for notice in notices]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The user's column names."""
        return tuple(item.coder.name for item in self.inputs)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A readable name for each encoded column."""
        return tuple(name for item in self.inputs for term in item.terms() for name in term)

    @cached_property
    def sources(self) -> np.ndarray:
        """(d,) for each encoded column, its index in `columns`. A category's dummies share one.

        Gap markers and calendar features have numbers of their own, from `len(columns)` up.
        """
        extra = count(len(self.inputs))
        sources: list[int] = []
        for index, item in enumerate(self.inputs):
            for place, term in enumerate(item.terms()):
                sources += [next(extra) if place else index] * len(term)
        return np.array(sources, np.intp)

    def state(self) -> dict[str, Any]:
        """All that `from_state` needs, as plain JSON values."""
        return {"inputs": [asdict(item) for item in self.inputs]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tuple(Input(**{**s, "coder": CODERS[s["kind"]](**s["coder"])}) for s in state["inputs"]))


def _check_width(width: int) -> None:
    if width > MAX_INPUTS:
        raise InputError(
            f"The inputs make {width:,} columns, counting one for each level of a category, "
            f"and the limit is {MAX_INPUTS:,}. Choose fewer."
        )
