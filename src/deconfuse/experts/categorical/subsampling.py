"""Weighted samples of groups, which stand in for a long table."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk, map_chunks
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.sampling import cut, sample
from deconfuse.experts.categorical.heads import labels_of
from deconfuse.experts.categorical.validation import SETTLED
from deconfuse.experts.membership import posterior_of
from deconfuse.experts.mixture import Mixture

# The search sees this many rows, or this many for each label or column where that is more.
SEARCH_ROWS, ROWS_FOR_LABEL, ROWS_FOR_COLUMN = 12_000, 250, 30
# From single rows, the label graph needs this many for each of its entries, up to this many in all.
ROWS_FOR_ENTRY, MOST_SURVEYED = 100, 200_000
# A table is sampled if it is this many times as long. Otherwise the passes over all rows cost what is saved.
LONG = 2
# Longer groups are cut into pieces, so that a sample holds a few hundred. These still show their domain.
PIECE_ROWS = 50
# Groups are drawn from a part of this many rows, where one domain in a thousand still has a few pieces.
POOL_ROWS = 100_000
# The worst-fitting groups, up to this share of all, are the likeliest to be drawn. A rare domain is there.
WORST = 0.01


def search_rows(table: Chunk, n_classes: int) -> int:
    """How many rows the search sees."""
    size = max(SEARCH_ROWS, ROWS_FOR_LABEL * n_classes, ROWS_FOR_COLUMN * table.x.shape[1])
    return size if len(table) > LONG * size else len(table)


def survey_rows(table: Chunk, n_classes: int) -> int:
    """How many rows the first classifier sees."""
    for_graph = min(ROWS_FOR_ENTRY * n_classes**2, MOST_SURVEYED) if table.sizes is None else 0
    return max(search_rows(table, n_classes), for_graph)


def pool(table: Chunk, rng: np.random.Generator) -> Chunk:
    """The groups among which domains are sought: all of them, unless a part has enough of every label."""
    if table.sizes is None or len(table) < LONG * POOL_ROWS:
        return table
    some, counts = replace(sample(table, POOL_ROWS, rng), dtype=table.dtype), np.bincount(labels_of(table))
    enough = np.bincount(labels_of(some), minlength=len(counts)) >= np.minimum(counts, ROWS_FOR_LABEL)
    return some if enough.all() else table


def fair(table: Chunk, size: int, rng: np.random.Generator) -> Chunk:
    """A stratified sample of about `size` rows: each label and known domain has a good part, however rare."""
    if size >= len(table):
        return table
    return _drawn(cut(table, PIECE_ROWS, rng)[0], np.ones(len(table)), size, rng)[0]


def telling(table: Chunk, mixture: Mixture[Any], size: int, rng: np.random.Generator) -> tuple[Chunk, Floats]:
    """The same with more of the groups that fit badly, and their members (domains, groups) in the mixture."""
    data = cut(table, PIECE_ROWS, rng)[0]
    members, total = inferred(data, mixture)
    place = (total / data.mass).argsort(kind="stable").argsort() / len(total)
    drawn, kept = _drawn(data, data.to_rows(1 / (place + WORST)), size, rng)
    return drawn, members[:, kept]


def inferred(table: Chunk, mixture: Mixture[Any]) -> tuple[Floats, Floats]:
    """The members (domains, groups), and the log-likelihood of each group."""
    parts = map_chunks(
        lambda part: mixture.experts.evaluate(part).log_likelihood, table.split(), remember=False
    )
    return posterior_of(np.hstack(parts), mixture.gate_proba(table.x[:1])[0], table)


def weighted(table: Chunk, members: Floats, importance: Floats, size: int, rng: np.random.Generator) -> Chunk:
    """An importance sample of about `size` rows. A group of a settled domain need not be drawn whole."""
    if table.sizes is None:
        return _drawn(table, importance, size, rng)[0]
    settled = members.max(axis=0) > SETTLED
    data, group, order = cut(table, np.where(settled, 1, PIECE_ROWS), rng)
    # A row of such a group counts in full for its expert, and as a part of the group for the shares.
    parts = np.where(settled, table.sizes, 1.0)[group]
    known = np.where(settled, members.argmax(axis=0), -1)[group]
    row_weight = data.weighted(data.to_rows(parts))
    data = replace(data, row_weight=row_weight, weight=data.weight / parts, known=known)
    return _drawn(data, importance[order], size, rng)[0]


def _drawn(data: Chunk, importance: Floats, size: int, rng: np.random.Generator) -> tuple[Chunk, Ints]:
    """Groups drawn by the importance of their rows and weighted to make up for that, and which they are."""
    kinds = [labels_of(data)] + ([] if data.known is None else [data.to_rows(data.known) + 1])
    rarity = 1 / data.copies.sum()
    for kind in kinds:
        counts = np.bincount(kind, data.copies)
        rarity += 1 / (counts[kind] * np.count_nonzero(counts))
    rows = np.diff(data.starts, append=len(data))
    chance = np.add.reduceat(importance * rarity * data.copies, data.starts) / rows
    while (total := chance.clip(max=1) @ rows) < size - 1:  # what sure groups cannot take goes to the others
        chance *= 1.01 * size / total
    chance, group = chance.clip(max=1), data.to_rows(np.arange(len(rows)))
    for kind in kinds:
        chance[group[np.unique(kind, return_index=True)[1]]] = 1
    kept = np.flatnonzero(rng.random(len(chance)) < chance)
    drawn = data.take(kept)
    # On this scale a penalty means about what it would on so many rows of their own.
    return replace(drawn, weight=drawn.weight * chance[kept].mean() / chance[kept]), kept
