"""Rows that networks do not learn from, and what is decided on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from deconfuse.core.rows import Ints, Rows
from deconfuse.experts.networks.episodes import cut_episodes
from deconfuse.tables.observations import from_zero
from deconfuse.training import Recipe

T = TypeVar("T")

FOLDS = 4
# More held-out rows than this would only slow the comparisons down.
ENOUGH_ROWS = 6_000
# So many episodes of known domains are held out before any other, since they may be rare.
KNOWN_EPISODES = 200
# Networks go on to learn the noise of small data, so these shares of the full training are tried in turn.
LENGTHS = (1 / 16, 1 / 4, 1)


def deal(rows: Rows, recipe: Recipe) -> Ints:
    """(rows,) each row's fold, or -1 once enough are held out. Episodes stay whole where they are many."""
    rng = np.random.default_rng(recipe.seed)
    episodes, order = cut_episodes(rows, recipe.training.episode_rows, rng)
    if len(episodes.weight) < FOLDS**2:
        episodes, order = cut_episodes(rows, 1, rng)
    turn = rng.permutation(len(episodes.weight))
    wanted = min(len(turn), len(turn) * ENOUGH_ROWS // len(order))
    if episodes.known is not None and wanted < len(turn):
        known = turn[episodes.known[turn] >= 0]
        rarest = np.argsort(np.bincount(episodes.known[known])[episodes.known[known]], kind="stable")
        turn = turn[np.argsort(~np.isin(turn, known[rarest[:KNOWN_EPISODES]]), kind="stable")]
    place, fold = np.argsort(turn), np.empty(len(order), np.intp)
    fold[order] = episodes.to_rows(np.where(place < wanted, place * FOLDS // len(turn), -1))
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
