"""Groups as the episodes on which networks learn."""

from dataclasses import replace

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.experts.mixture import barred


def cut_episodes(rows: Rows, most: int, rng: np.random.Generator) -> tuple[Chunk, Ints]:
    """The groups, with each that has more than `most` rows dealt at random into episodes of even length.

    Also returns each of their rows' place among those given.
    """
    if rows.group is None:
        return Chunk.of(rows, slice(None)), np.arange(len(rows.x))
    pieces = -(-np.bincount(rows.group) // most)
    turn = np.argsort(np.lexsort((rng.random(len(rows.group)), rows.group)))
    episode = (np.cumsum(pieces) - pieces)[rows.group] + turn % pieces[rows.group]
    order = np.argsort(episode, kind="stable")
    return Chunk.of(replace(rows, group=episode), order), order


def pinned(scores: Floats, episodes: Chunk) -> Floats:
    """Scores (..., domains, episodes) that leave an episode of a known domain no other choice."""
    known = episodes.known
    return scores if known is None else np.where(barred(known, scores.shape[-2]), -np.inf, scores)
