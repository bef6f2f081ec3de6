"""Items: the things that several rows label. Held-out rows must not share one with the training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from deconfuse.core.hashing import mixed, xorshift
from deconfuse.core.rows import Ints, Rows, first_rows

# Equal rows are equal by chance, and are not one item, if no input has more than FEW_VALUES values and at
# least one in SPARSE of their possible combinations occurs.
FEW_VALUES, SPARSE = 32, 10
# Items matter to the folds where at least this share of the rows repeat one.
REPEATS = 0.02


def expert_sources(sources: Ints, gate_only: Sequence[int]) -> Ints:
    """The input of each column, or -1 where only the gate sees it."""
    return np.where(np.isin(np.arange(len(sources)), gate_only), -1, sources)


def items_of(x: np.ndarray, sources: Ints) -> Ints | None:
    """Codes from 0 that are equal where the inputs are, or None if the inputs take only a few values.

    `sources` is the input that each column belongs to, or -1 for a column that is not the item's.
    """
    columns = np.flatnonzero(sources >= 0)
    _, codes = np.unique(_keys(x, columns), return_inverse=True)
    count, combinations = int(codes.max(initial=0)) + 1, 1.0
    if count <= FEW_VALUES and len(columns) <= FEW_VALUES:
        return None
    some = x[first_rows(codes)[: SPARSE * FEW_VALUES**2]]
    for source in np.unique(sources[columns]):
        values = len(np.unique(_keys(some, np.flatnonzero(sources == source))))
        combinations *= values
        if values > FEW_VALUES or combinations > SPARSE * count:
            return codes
    return codes if count <= FEW_VALUES else None


def with_items(rows: Rows, sources: Ints) -> Rows:
    """Set `item` if enough rows repeat one.

    Items are numbered by their content, so that neither their ids nor the order of the rows changes a fit.
    """
    item = items_of(rows.x, sources) if rows.item is None else np.unique(rows.item, return_inverse=True)[1]
    if item is None or item.max() + 1 > (1 - REPEATS) * len(item):
        return replace(rows, item=None)
    if rows.item is not None:
        content = np.zeros(item.max() + 1, np.uint64)
        np.add.at(content, item, _keys(rows.x, np.flatnonzero(sources >= 0)) + _keys(rows.y, np.arange(1)))
        item = content.argsort(kind="stable").argsort()[item]
    return replace(rows, item=item)


def _keys(x: np.ndarray, columns: Ints) -> np.ndarray:
    """A hash of each row's values in these columns, whatever the columns' order."""
    key = np.zeros(len(x), np.uint64)
    # A few hundred columns are enough to tell the rows of an embedding or an image apart.
    for column in columns[:: len(columns) // 256 + 1]:
        cell = xorshift(np.add(x[:, column], 0.0, dtype=float).view(np.uint64))
        cell += cell.sum()  # so that two columns cannot trade their values
        key += mixed(mixed(cell))
    return key
