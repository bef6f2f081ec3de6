"""A column of images, read one at a time, with a record of those that cannot be."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from deconfuse.core.errors import InputError
from deconfuse.core.notices import Notice
from deconfuse.tables.columns import hint
from deconfuse.tables.encoding import images
from deconfuse.tables.encoding.cells import MAX_NAMED_CELLS
from deconfuse.tables.encoding.media import filled

T = TypeVar("T")

SIZED_IMAGES = 64  # enough to tell the typical size


class Album:
    def __init__(self, name: str, values: np.ndarray) -> None:
        self.name, self.values = name, values
        self.rows = filled(values)
        self.faults: dict[int, str] = {}

    def read(self, use: Callable[[images.Source], T], rows: Iterable[int]) -> Iterator[tuple[int, T]]:
        """Each readable row, and what `use` makes of its image."""
        for row in rows:
            cell = self.values[row]
            try:
                yield row, use(images.fetch(cell, hint(self.values, "folder")))
            except OSError as error:
                self.faults[row] = f"{error.strerror or error}{f': {cell}' if images.is_path(cell) else ''}"

    def typical_size(self) -> list[int]:
        """[width, height] in pixels."""
        shuffled = np.random.default_rng(0).permutation(self.rows)
        shapes = [image.shape for _, image in islice(self.read(images.decode, shuffled), SIZED_IMAGES)]
        if not shapes:
            raise self._unreadable()
        return np.median(shapes, axis=0)[1::-1].astype(int).tolist()

    def notices(self) -> list[Notice]:
        """Name the images that could not be read. If those are most of them, that is an error."""
        if 2 * len(self.faults) > len(self.rows):
            raise self._unreadable()
        return [self._named_faults("They are read as missing.")] if self.faults else []

    def _named_faults(self, sequel: str) -> Notice:
        first = sorted(self.faults)[:MAX_NAMED_CELLS]
        named = tuple(Notice("row {row} ({})", (self.faults[i],), row=i) for i in first)
        kind = "Column {!r}: {count} image{s} cannot be read, in {examples}{more}. {}"
        return Notice(kind, (self.name, sequel), len(self.faults), examples=named)

    def _unreadable(self) -> InputError:
        way_out = "Check the files: a relative path starts at the table's folder, or else at the working one."
        return InputError(self._named_faults(way_out))
