"""Groups as the episodes of the published methods."""

from dataclasses import replace

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.rows import Floats, Rows


def cut_episodes(rows: Rows, most: int, rng: np.random.Generator) -> Chunk:
    """The groups, with each that has more than `most` rows dealt at random into episodes of even length."""
    if rows.group is None:
        return Chunk.of(rows, slice(None))
    pieces = -(-np.bincount(rows.group) // most)
    turn = np.argsort(np.lexsort((rng.random(len(rows.group)), rows.group)))
    episode = (np.cumsum(pieces) - pieces)[rows.group] + turn % pieces[rows.group]
    return Chunk.of(replace(rows, group=episode), np.argsort(episode, kind="stable"))


def pinned(scores: Floats, episodes: Chunk) -> Floats:
    """Scores (..., domains, episodes) that leave an episode of a known domain no other choice."""
    if episodes.known is None:
        return scores
    barred = (episodes.known >= 0) & (episodes.known != np.arange(scores.shape[-2])[:, None])
    return np.where(barred, -np.inf, scores)
