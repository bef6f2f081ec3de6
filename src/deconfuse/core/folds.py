"""Folds for cross-validation, which keep items or groups together."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.hashing import mixed
from deconfuse.core.rows import Ints

# Each fit learns from three quarters of the rows. More folds cost more than they gain.
FOLDS = 4
# With fewer groups than this, a fold could take all of a domain's, so rows are held out one by one.
LEAST_GROUPS = FOLDS**2
# Where only some rows are held out, up to this many blocks with a known domain are among them, since such
# blocks may be rare.
KNOWN_BLOCKS = 200


def random_folds(data: Chunk, longest: int, seed: int, most: int | None = None) -> Ints:
    """(rows,) each row's fold. Items are held out whole, or else groups, in blocks of `longest` rows.

    With `most`, folds are filled in turn until they hold about so many rows, and the other rows get -1.
    """
    first = (np.arange(len(data)) - data.to_rows(data.starts)) % longest == 0
    first |= first.sum() < LEAST_GROUPS
    block = np.cumsum(first) - 1
    if data.item is not None and data.item.max() >= FOLDS:
        _, first, block = np.unique(data.item, return_index=True, return_inverse=True)
    count = int(block.max()) + 1
    place = np.random.default_rng(seed).permutation(count)
    if most is None or most >= len(data):
        return place[block] % FOLDS
    if data.known is not None:
        known = data.to_rows(data.known)[first]
        rarest = np.lexsort((place, np.bincount(known + 1)[known + 1], known < 0))[:KNOWN_BLOCKS]
        place[rarest[known[rarest] >= 0]] -= count
        place = place.argsort().argsort()
    return np.where(place < count * most // len(data), place * FOLDS // count, -1)[block]


def hashed_folds(chunk: Chunk, by_group: bool) -> Ints:
    """(rows,) folds from a hash of the content, so that a training row's fold can be found again later."""
    return (digest(chunk, by_group) % FOLDS).astype(np.intp)


def inputs_alone(chunk: Chunk) -> Chunk:
    return replace(chunk, y=chunk.y[:0])


def digest(chunk: Chunk, by_group: bool) -> np.ndarray:
    """(rows,) a hash of each row, or of its whole group, whatever the order of the rows."""
    # In single precision, so that a last digit lost on the way to a file changes nothing.
    with np.errstate(over="ignore"):
        cells = (np.hstack([chunk.x, chunk.y.T]).astype(np.float32) + 0).view(np.uint32)
    key = np.zeros(len(chunk), np.uint64)
    for column in cells.T:
        for _ in range(2):
            key = mixed(key + column + np.uint64(1))
    return chunk.to_rows(np.add.reduceat(key, chunk.starts)) if by_group else key
