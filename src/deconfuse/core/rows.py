"""Encoded data, as solvers and mixtures take it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]


@dataclass(frozen=True)
class Rows:
    """Rows in any order, all finite. For linear and smooth experts, NaN is one of several targets missing."""

    x: Floats  # (rows, inputs)
    y: Floats  # (rows, outputs), in the user's units
    group: Ints | None = None  # (rows,) codes from 0; a row that stands alone has a code of its own
    weight: Floats | None = None  # (rows,) above 0; weight 3 means three copies
    known: Ints | None = None  # (rows,) the domain, or -1; the rows of a group never disagree
    item: Ints | None = None  # (rows,) codes of the thing that a row labels, or of its choice set
    order: Floats | None = None  # (rows,) time or position
    group_weight: Floats | None = None  # (rows,) the same throughout a group

    def order_by_group(self) -> Ints | slice:
        """An order that brings the rows of each group together, and otherwise keeps theirs."""
        return slice(None) if self.group is None else np.argsort(self.group, kind="stable")

    def take(self, which: np.ndarray) -> "Rows":
        """Groups keep their codes, which may then have gaps."""
        return replace(self, **{name: rows[which] for name, rows in vars(self).items() if rows is not None})


def first_rows(codes: np.ndarray) -> Ints:
    """The first row that has each distinct code, in the order of the codes."""
    return np.unique(codes, return_index=True)[1]
