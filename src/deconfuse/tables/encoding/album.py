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

SAMPLE_IMAGES = 64  # enough to tell the typical size and depth
# Images that use less of their type's range would keep under 64 shades, as 12 bits in 16-bit files would.
LEAST_RANGE = 0.25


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
        shapes = self._sample(lambda source: images.decode(source).shape)
        if not shapes:
            raise self._unreadable()
        return np.median(shapes, axis=0)[1::-1].astype(int).tolist()

    def levels(self) -> images.Levels:
        """What is black and what is white, in all its images of more than 8 bits."""
        if not any(self._sample(images.extremes)):
            return "type"
        found = np.array([ends for _, ends in self.read(images.extremes, self.rows) if ends])
        low, high, white = found[:, 0].min(), found[:, 1].max(), found[:, 2].min()
        fills_type = low >= 0 and high <= white and high - low >= LEAST_RANGE * white
        return "type" if fills_type or low == high else [float(low), float(high)]

    def notices(self) -> list[Notice]:
        """Name the images that could not be read. If those are most of them, that is an error."""
        if 2 * len(self.faults) > len(self.rows):
            raise self._unreadable()
        return [self._named_faults("They are read as missing.")] if self.faults else []

    def _sample(self, use: Callable[[images.Source], T]) -> list[T]:
        shuffled = np.random.default_rng(0).permutation(self.rows)
        return [result for _, result in islice(self.read(use, shuffled), SAMPLE_IMAGES)]

    def _named_faults(self, sequel: str) -> Notice:
        first = sorted(self.faults)[:MAX_NAMED_CELLS]
        named = tuple(Notice("row {row} ({})", (self.faults[i],), row=i) for i in first)
        kind = "Column {!r}: {count} image{s} cannot be read, in {examples}{more}. {}"
        return Notice(kind, (self.name, sequel), len(self.faults), examples=named)

    def _unreadable(self) -> InputError:
        way_out = "Check the files: a relative path starts at the table's folder, or else at the working one."
        return InputError(self._named_faults(way_out))
