"""Rows in an order of their own, so that a fit does not depend on how they were given."""

from dataclasses import replace
from functools import cache

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows

# Whether groups form classes is judged by counting them, so a sample keeps this many where it can.
LEAST_GROUPS = 200
# A sample keeps this many groups of each known domain, however rare they are.
KNOWN_GROUPS = 20
# Weights that are all above this are no counts of rows. So few counts may share a factor by chance.
MOST_COPIES, FEW_CELLS = 100, 8
GOLDEN = (5**0.5 - 1) / 2


def canonical(rows: Rows) -> Chunk:
    """Shuffle the groups by their content, and merge equal rows into weights."""
    rows = _informative(rows)
    weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight
    known, group = rows.known, rows.group
    key = (
        _fingerprint(rows.x, 0, rows.weight)
        + _fingerprint(rows.y, 1, rows.weight)
        + (0 if known is None else known)
    )
    if group is None:
        order = np.argsort(key)
    else:
        group_key = np.bincount(group, weight * np.sin(key))[group] / np.bincount(group, weight)[group]
        order = np.lexsort((key, group, group_key))
    first = np.diff(key[order], prepend=np.nan) != 0
    tied = np.flatnonzero(~first)
    for values in (rows.x, rows.y):
        first[tied] |= (values[order[tied]] != values[order[tied - 1]]).any(axis=1)
    if group is not None:
        first |= np.diff(group[order], prepend=-1) != 0
    merged = np.add.reduceat(weight[order], np.flatnonzero(first))
    weight, order = np.zeros_like(weight), order[first]
    weight[order] = merged = merged / weight_unit(merged, counted=rows.weight is None)
    rows = replace(rows, weight=None if np.allclose(merged, 1, 1e-12, 0) else weight)
    return Chunk.of(rows, order)


def _scaled(weight: Floats) -> Floats:
    return weight / weight_unit(weight)


def weight_unit(weight: Floats, counted: bool = False) -> float:
    """Weights that sum to 1, or are all in the thousands, say how rows compare and not how many there are.

    Other whole numbers count rows, less any factor by which the whole table was repeated.
    """
    if (weight % 1).any() or weight.max() > 1e15:
        return float(np.clip(1, weight.min(), weight.mean()))
    factor = float(np.gcd.reduce(weight.astype(np.int64)))
    if not counted and weight.min() >= MOST_COPIES * factor:
        return float(weight.min())
    return factor if len(weight) > FEW_CELLS or (factor >= MOST_COPIES and not counted) else 1.0


def _informative(rows: Rows) -> Rows:
    """Without groups where every row stands alone, and without known domains where none is known."""
    known = rows.known if rows.known is not None and rows.known.max() >= 0 else None
    group = rows.group if rows.group is not None and np.bincount(rows.group).max() > 1 else None
    if group is None and rows.group_weight is not None:
        weight = rows.group_weight * (1 if rows.weight is None else rows.weight)
        rows = replace(rows, weight=weight, group_weight=None)
    return replace(rows, group=group, known=known)


def whole(rows: Rows) -> Chunk:
    """All rows, group by group, in whatever order costs least."""
    rows = _informative(rows)
    return Chunk.grouped(replace(rows, weight=None if rows.weight is None else _scaled(rows.weight)))


def pooled_rows(rows: Rows, size: int) -> Rows:
    """About this many rows, drawn by their content so that their order plays no part."""
    count, rows = len(rows.x), _informative(rows)
    key = 1e3 * (_fingerprint(rows.x, 0) + _fingerprint(rows.y, 1))
    chance = np.full(count, size / count)
    if rows.known is not None:
        chance = np.maximum(chance, 10 * KNOWN_GROUPS / np.bincount(rows.known + 1)[rows.known + 1])
    lot = key - np.floor(key)
    if len(np.unique(drawn := lot[lot < chance])) < 0.99 * len(drawn) or len(drawn) < size / 2:
        # Equal rows draw the same lot, so each further copy moves on by the golden ratio.
        order = np.argsort(lot)
        lot[order] = (lot[order] + (np.arange(count) - lot[order].searchsorted(lot[order])) * GOLDEN) % 1
    keep = lot < chance
    if rows.group is not None:
        of_group = np.maximum(chance, LEAST_GROUPS / (rows.group.max() + 1)).clip(max=1)
        keep = (np.bincount(rows.group, lot)[rows.group] % 1 < of_group) & (lot < chance / of_group)
    # A rare category must not look like a constant column.
    for column in np.flatnonzero(np.ptp(rows.x.T.take(np.flatnonzero(keep), axis=1), axis=1) == 0):
        others = np.flatnonzero(rows.x[:, column] != rows.x[keep.argmax(), column])
        keep[others[np.argsort(lot[others])[:KNOWN_GROUPS]]] = True
    return rows.take(np.flatnonzero(keep))


def discounted(data: Chunk) -> Chunk:
    """Scale the weights to Kish's effective number of rows: three copies of a row are no third domain.

    Where both x and y take few values, rows repeat by chance, and each counts in full.
    """
    if data.row_weight is None and np.ptp(data.weight) == 0:
        return data
    if all(len(np.unique(_fingerprint(values, 0))) < len(data) / 2 for values in (data.x, data.y.T)):
        return data
    # Cut at a high quantile, so that one row with thousands of copies does not silence the rest.
    usual = data.copies.clip(max=np.quantile(data.copies, 0.99))
    factor = usual.sum() / (usual @ usual)
    if data.row_weight is None:
        return replace(data, weight=data.weight * factor)
    return replace(data, row_weight=data.row_weight * factor)


def _fingerprint(values: Floats, seed: int, weight: Floats | None = None) -> Floats:
    """A number for each row, equal for equal rows, that does not depend on the columns' units or order."""
    shifted, span, order = _plain(values, weight)
    mix = np.empty(len(span))
    mix[order] = _factors(seed, len(span))
    return np.einsum("ij,j->i", shifted, mix / span)


@cache
def _factors(seed: int, count: int) -> Floats:
    return np.random.default_rng(seed).uniform(1, 2, count)


def _plain(values: Floats, weight: Floats | None) -> tuple[Floats, Floats, Ints]:
    """The columns from 0 up, their spans, and an order of them that follows from their content alone."""
    shifted = np.array(values, dtype=float, order="F")
    if np.isnan(least := shifted.min(axis=0)).any():  # a row may lack some of several targets
        least = np.nan_to_num(np.fmin.reduce(shifted))
        shifted = np.fmax(shifted, least)
    shifted -= least
    span = shifted.max(axis=0)
    span[span == 0] = 1
    means = ((shifted.mean(axis=0) if weight is None else weight @ shifted / weight.sum()) / span).round(12)
    # The columns of a designed experiment tie in their means, though seldom in their numbers of values.
    tied = np.isclose(means, 0.5)
    counts = [len(np.unique(column)) if tie else 0 for column, tie in zip(shifted.T, tied, strict=True)]
    return shifted, span, np.lexsort((counts, means))


def ranked(data: Chunk, sources: Ints) -> Ints:
    """The inputs numbered by their content, so that the order of the columns plays no part."""
    first = np.unique(sources[_plain(data.x, data.copies)[2]], return_index=True)[1]
    return first[np.unique(sources, return_inverse=True)[1]]


def sample(data: Chunk, rows: int, rng: np.random.Generator) -> Chunk:
    """About this many rows, in single precision: whole groups, or parts of them where groups are huge."""
    groups = len(data.weight)
    if len(data) > rows:
        wanted = max(round(groups * rows / len(data)), min(groups, LEAST_GROUPS))
        chosen = np.zeros(groups, bool)
        chosen[rng.choice(groups, wanted, replace=False, shuffle=False)] = True
        if data.known is not None:
            for domain in np.unique(data.known[data.known >= 0]):
                chosen[rng.permutation(np.flatnonzero(data.known == domain))[:KNOWN_GROUPS]] = True
        data = data.take(np.flatnonzero(chosen))
    if data.sizes is not None and len(data) > 1.2 * rows:
        data = _thinned(data, rows, rng)
    return replace(data, dtype=np.float32)


def _thinned(data: Chunk, rows: int, rng: np.random.Generator) -> Chunk:
    group = data.to_rows(np.arange(len(data.weight)))
    shuffled = np.lexsort((rng.random(len(data)), group))
    place = np.arange(len(data)) - data.to_rows(data.starts)
    keep = np.sort(shuffled[place <= np.sort(place)[rows]])
    known = None if data.known is None else data.to_rows(data.known)
    thinned = Chunk.of(Rows(data.x, data.y.T, group, data.row_weight, known, data.item), keep)
    thinned = replace(thinned, weight=data.weight)
    thinned.__dict__["group_x"] = data.group_x  # the gate reads the whole group
    return thinned


def drawn(proba: Floats, lot: Floats) -> Ints:
    """(groups,) domains, from their probabilities (domains, groups) and lots between 0 and 1.

    Unlike the likeliest domain, a drawn one does not push overlapping experts apart.
    """
    return (proba.cumsum(axis=0)[:-1] < lot).sum(axis=0)


def cut(data: Chunk, longest: Ints | int, rng: np.random.Generator) -> tuple[Chunk, Ints, Ints]:
    """The groups, dealt at random into even pieces of at most `longest` rows.

    Also returns the group that each piece is from, and the place that each row had.
    """
    groups = np.arange(len(data.weight))
    if data.sizes is None:
        return data, groups, np.arange(len(data))
    counts, of_rows = -(-data.sizes // longest), data.to_rows(groups)
    turn = np.argsort(np.lexsort((rng.random(len(data)), of_rows)))
    piece = (np.cumsum(counts) - counts)[of_rows] + turn % counts[of_rows]
    order, group = np.argsort(piece, kind="stable"), np.repeat(groups, counts)
    row_weight = None if data.row_weight is None else data.row_weight[order]
    known = None if data.known is None else data.known[group]
    pieces = Chunk(data.x[order], data.y[:, order], np.bincount(piece), row_weight, data.weight[group], known)
    return replace(pieces, item=None if data.item is None else data.item[order]), group, order
