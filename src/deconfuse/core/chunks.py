"""Rows in chunks of whole groups, and sums over them."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import Any, Protocol, TypeVar

import numpy as np

from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.threads import one_blas_thread

T = TypeVar("T")

# A pass over this many rows stays in the processor's cache and still outweighs Python's overhead.
CHUNK_ROWS = 16_384
# A chunk remembers this many results: the designs and targets of the fits that are being compared.
REMEMBERED = 16


@dataclass(frozen=True, eq=False)
class Chunk:
    """Whole groups, one after another. Without groups, each row is a group of its own."""

    x: Floats  # (rows, inputs)
    y: Floats  # (outputs, rows)
    sizes: Ints | None  # (groups,) rows in each; None where rows stand alone
    row_weight: Floats | None  # (rows,) copies of a row within its group
    weight: Floats  # (groups,) copies of a whole group
    known: Ints | None  # (groups,)
    dtype: type[np.floating] = np.float64  # of the arithmetic; the search works in single precision
    item: Ints | None = None  # (rows,)
    clock: Floats | None = None  # (2, rows) the sequence and the time, where single rows are in that order
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, rows: Rows, order: Ints | slice) -> "Chunk":
        """`order` must bring the rows of each group together."""
        weight = None if rows.weight is None else rows.weight[order]
        known = None if rows.known is None else rows.known[order]
        x, y = _rows_of(rows.x, order), rows.y[order].T
        item = None if rows.item is None else rows.item[order]
        copies = np.ones(len(x)) if rows.group_weight is None else rows.group_weight[order]
        if rows.group is None:
            return cls(x, y, None, None, copies if weight is None else copies * weight, known, item=item)
        starts = np.flatnonzero(np.diff(rows.group[order], prepend=-1))
        known = None if known is None else np.maximum.reduceat(known, starts)
        return cls(x, y, np.diff(starts, append=len(x)), weight, copies[starts], known, item=item)

    @classmethod
    def grouped(cls, rows: Rows) -> "Chunk":
        return cls.of(rows, rows.order_by_group())

    def __len__(self) -> int:
        return len(self.x)

    @property
    def n_known(self) -> int:
        """Domains below this number are the user's."""
        return 0 if self.known is None else int(self.known.max()) + 1

    def n_items(self, rows: Ints | slice = slice(None)) -> int:
        """Among these rows. Without items, each row is one."""
        return len(self.y[0, rows] if self.item is None else np.unique(self.item[rows]))

    @cached_property
    def starts(self) -> Ints:
        return np.arange(len(self)) if self.sizes is None else np.cumsum(self.sizes) - self.sizes

    @cached_property
    def mass(self) -> Floats:
        """(groups,) the rows in one copy of each group."""
        return self.total(np.ones(len(self), self.dtype))

    @cached_property
    def copies(self) -> Floats:
        """(rows,) how many rows each stands for."""
        return self.weighted(self.to_rows(self.weight.astype(self.dtype)))

    @cached_property
    def group_x(self) -> Floats:
        return self.x if self.sizes is None else (self.total(self.x.T) / self.total(np.ones(len(self)))).T

    @cached_property
    def _once(self) -> bool:
        return bool((self.weight == 1).all())

    def weighted(self, values: Floats) -> Floats:
        return values if self.row_weight is None else values * self.row_weight.astype(values.dtype)

    def counted(self, values: Floats) -> Floats:
        """(..., groups) times the copies of each group."""
        return values if self._once else values * self.weight.astype(values.dtype)

    def products(self, values: Floats, columns: Floats) -> Floats:
        """(..., groups, size): each group's sum of values (..., rows) times columns (rows, size)."""
        if self.sizes is None:
            return (values[..., None, :] * np.ascontiguousarray(columns.T)).mT
        from scipy.sparse import csr_array  # here, so that predicting does not load SciPy

        flat = self.weighted(values).reshape(-1, len(self))
        ends = np.append((self.starts + len(self) * np.arange(len(flat))[:, None]).ravel(), flat.size)
        adder = csr_array((flat.ravel(), np.tile(np.arange(len(self)), len(flat)), ends), copy=True)
        adder.eliminate_zeros()
        return (adder @ columns).reshape(*values.shape[:-1], len(self.weight), -1)

    def total(self, values: Floats) -> Floats:
        """Sum (..., rows) within each group."""
        return values if self.sizes is None else np.add.reduceat(self.weighted(values), self.starts, axis=-1)

    def to_rows(self, values: np.ndarray) -> np.ndarray:
        """Give each row the value (..., groups) of its group."""
        return values if self.sizes is None else np.repeat(values, self.sizes, axis=-1)

    def take(self, groups: Ints | slice) -> "Chunk":
        rows, sizes = groups, None
        if self.sizes is not None:
            sizes = self.sizes[groups]
            starts = self.starts[groups]
            if isinstance(groups, slice) and groups.step is None and len(sizes):
                rows = slice(starts[0], starts[-1] + sizes[-1])
            else:
                rows = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        row_weight = None if self.row_weight is None else self.row_weight[rows]
        known = None if self.known is None else self.known[groups]
        item = None if self.item is None else self.item[rows]
        own = self.x[rows], self.y[:, rows], sizes, row_weight, self.weight[groups], known
        return Chunk(*own, self.dtype, item, None if self.clock is None else self.clock[:, rows])

    def split(self, rows: int = CHUNK_ROWS) -> list["Chunk"]:
        if len(self) <= rows:
            return [self]
        pieces = -(-len(self) // rows)
        cuts = np.unique(np.searchsorted(self.starts, np.linspace(0, len(self), pieces + 1)))
        return [self.take(slice(a, b)) for a, b in pairwise(cuts)]

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        value = self._memory.pop(key) if key in self._memory else compute()
        self._memory[key] = value
        if len(self._memory) > REMEMBERED:
            del self._memory[next(iter(self._memory))]
        return value


def _rows_of(x: Floats, rows: Ints | slice) -> Floats:
    """Indexing a matrix that is stored column by column takes several times as long."""
    return x.T.take(rows, axis=1).T if x.flags.f_contiguous and not isinstance(rows, slice) else x[rows]


def map_chunks(function: Callable[[Chunk], T], chunks: Sequence[Chunk], remember: bool = True) -> list[T]:
    """Without `remember`, what is computed from a chunk is freed as soon as the chunk is done."""
    if len(chunks) == 1:
        return [function(chunks[0])]
    with one_blas_thread(), ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(lambda chunk: function(chunk if remember else replace(chunk)), chunks))


class Source(Protocol):
    """All the rows of a fit, wherever they are."""

    def map_sum(self, function: Callable[[Chunk], T]) -> T:
        """Add up the statistics of all chunks, in a fixed order."""


@dataclass(frozen=True)
class InMemory:
    chunks: Sequence[Chunk]
    remember: bool

    def map_sum(self, function: Callable[[Chunk], T]) -> T:
        return add_up(map_chunks(function, self.chunks, self.remember))


def add_up(parts: Iterable[T]) -> T:
    return reduce(add, parts)
