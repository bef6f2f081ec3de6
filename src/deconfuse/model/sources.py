"""Changes to the chunks of a large table, made where they lie."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from deconfuse.core.chunks import Chunk, Source, T


@dataclass(frozen=True)
class Mapped:
    source: Source
    change: Callable[[Chunk], Chunk]

    def map_sum(self, function: Callable[[Chunk], T]) -> T:
        change = self.change  # the source itself must not travel to the workers
        return self.source.map_sum(lambda chunk: function(change(chunk)))


def with_mean_weight_one(source: Source) -> tuple[Source, float]:
    """Divide the groups' weights by their mean, of which a sample gives only an estimate. Also returns it."""
    total, count = np.sum(source.map_sum(lambda chunk: [(chunk.weight.sum(), len(chunk.weight))]), axis=0)
    mean = float(total / count)
    return Mapped(source, lambda chunk: replace(chunk, weight=chunk.weight / mean)), mean
