"""Rows of text, of whatever lengths they have."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from deconfuse.core.rows import Ints

Row = list[str]


@dataclass(frozen=True)
class Grid:
    """In one array: a list for each row would keep the garbage collector busier than the parser."""

    cells: np.ndarray  # row after row, and then an empty one
    edges: Ints  # (rows + 1,) where each row starts in `cells`

    @classmethod
    def of(cls, rows: Iterable[Row]) -> Self:
        cells, edges = list[str](), [0]
        for row in rows:
            cells += row
            edges.append(len(cells))
        cells.append("")
        return cls(np.fromiter(cells, object, len(cells)), np.array(edges))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, row: int) -> Row:
        return self.cells[self.edges[row] : self.edges[row + 1]].tolist()

    @cached_property
    def widths(self) -> Ints:
        return np.diff(self.edges)

    @cached_property
    def filled(self) -> Ints:
        """The rows that hold more than spaces."""
        firsts = self.column(np.arange(len(self)), 0).tolist()
        return np.flatnonzero(
            [bool(cell.strip() or "".join(self[i]).strip()) for i, cell in enumerate(firsts)]
        )

    def block(self, rows: Ints, columns: Ints) -> np.ndarray:
        """(rows, columns), with empty cells past the end of a row."""
        places = self.edges[rows, None] + columns
        places[columns >= self.widths[rows, None]] = -1
        return self.cells[places]

    def column(self, rows: Ints, column: int) -> np.ndarray:
        return self.block(rows, np.array([column]))[:, 0]
