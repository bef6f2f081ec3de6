"""Rows that networks do not learn from, and what is decided on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.folds import random_folds
from deconfuse.core.rows import Ints, Rows
from deconfuse.tables.observations import from_zero
from deconfuse.training import Recipe

T = TypeVar("T")

# More held-out rows than this would only slow the comparisons down.
ENOUGH_ROWS = 6_000
# Networks go on to learn the noise of small data, so these shares of the full training are tried in turn.
LENGTHS = (1 / 16, 1 / 4, 1)


def deal(rows: Rows, recipe: Recipe) -> Ints:
    """(rows,) each row's fold, or -1 once enough are held out. Episodes stay whole where they are many."""
    fold, longest = np.empty(len(rows.x), np.intp), recipe.training.episode_rows
    fold[rows.order_by_group()] = random_folds(Chunk.grouped(rows), longest, recipe.seed, ENOUGH_ROWS)
    return fold


def part(rows: Rows, kept: np.ndarray) -> Rows:
    """The rows that a mask keeps."""
    some = rows.take(kept)
    return some if some.group is None else replace(some, group=from_zero(some.group))


def long_enough(train: Callable[[float], T], score: Callable[[T], float]) -> tuple[T, float]:
    """Train for longer and longer while the held-out score rises. Returns the best, and its length."""
    best = train(LENGTHS[0]), LENGTHS[0]
    for length in LENGTHS[1:]:
        if score(longer := train(length)) < score(best[0]):
            break
        best = longer, length
    return best
