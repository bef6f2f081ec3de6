"""Rows in the order of their sequences and times: samples that keep runs of rows, and blocks of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.hashing import GOLDEN, mixed, xorshift
from deconfuse.core.rows import Floats, Ints, Rows

# The rows of one time are sorted by this many inputs, so that the table's order plays no part.
SORTING_INPUTS = 16
# A sample takes runs of this many rows: enough to show a spell, and few enough to reach all over the table.
RUN = 24
# The step of a timeline is this quantile of its gaps, so that nearly every gap is one step or several.
STEP_QUANTILE = 0.25
# The block bootstrap cuts time into this many blocks. Fewer give a rough standard error, and more are too
# short to keep the serial correlation.
BOOTSTRAP_BLOCKS = 20


def time_order(rows: Rows) -> Ints | slice:
    """The indices that sort the rows by sequence, and then by time."""
    assert rows.order is not None
    if rows.group is None and (np.diff(rows.order) > 0).all():
        return slice(None)
    keys = [rows.order] if rows.group is None else [rows.order, rows.group]
    order = np.lexsort(keys)
    if np.all([np.diff(key[order]) == 0 for key in keys], axis=0).any():
        # Ties are broken by a hash of the target. Sorting by the target itself would correlate the noise.
        order = np.lexsort([_uniform_hash(rows.y.T, 0), *rows.x.T[:SORTING_INPUTS][::-1], *keys])
    return order


def timeline(rows: Rows, order: Ints | slice | None = None, unit: float = 1.0) -> Chunk:
    """Single rows in time order. Their groups are the sequences, and a weight of `unit` is one row."""
    assert rows.order is not None
    order = time_order(rows) if order is None else order
    clock = np.stack([np.zeros(len(rows.x)) if rows.group is None else rows.group, rows.order], dtype=float)
    alone = replace(rows, group=None, weight=None if rows.weight is None else rows.weight / unit)
    return replace(Chunk.of(alone, order), clock=clock[:, order])


def unit_of(rows: Rows) -> float:
    """The weight that counts as one row: the weighted mean of the weights, as in Kish's effective size.

    Otherwise a row with a large weight would look like a long spell in one domain.
    """
    if rows.weight is None:
        return 1.0
    usual = rows.weight.clip(max=np.quantile(rows.weight, 0.99))
    return float(np.average(usual, weights=usual))


def with_time_blocks(rows: Rows) -> Rows:
    """For a block bootstrap: where there are few sequences, make blocks of time the groups."""
    if rows.order is None or (rows.group is not None and rows.group.max() >= BOOTSTRAP_BLOCKS):
        return rows
    waits, group = gaps(timeline(rows, order := time_order(rows))), np.empty(len(rows.x), np.intp)
    group[order] = block_numbers(waits, max(int((waits != 0).sum()) // BOOTSTRAP_BLOCKS, 1), np.inf)
    return replace(rows, group=group)


def gaps(chunk: Chunk) -> Floats:
    """(rows,) the time since the row before; NaN where a sequence starts."""
    assert chunk.clock is not None
    sequence, time = np.diff(chunk.clock, prepend=np.nan)
    return np.where((sequence == 0) & (time >= 0), time, np.nan)


def usual_step(chunk: Chunk) -> float:
    waits = gaps(chunk)
    waits = waits[waits > 0]
    return float(np.quantile(waits, STEP_QUANTILE, method="lower")) if len(waits) else 1.0


def runs(chunk: Chunk, share: float, seed: int) -> Chunk:
    """Sample about this share of the rows, in runs of `RUN` consecutive ones.

    A hash of each row decides whether a run starts there, so the sample hardly depends on how the table is
    cut into chunks.
    """
    assert chunk.clock is not None
    if share >= 1:
        return chunk
    starts = np.cumsum(_uniform_hash(np.vstack([chunk.clock[1], chunk.y]), seed) < -np.log1p(-share) / RUN)
    return chunk.take(np.flatnonzero(starts > np.pad(starts, (RUN, 0))[: len(starts)]))


def joined(chunks: list[Chunk]) -> Chunk:
    """Concatenate timelines."""
    axes = {"x": 0, "y": 1, "weight": 0, "known": 0, "clock": 1}
    parts = {name: [getattr(chunk, name) for chunk in chunks] for name in axes}
    whole: dict[str, Any] = {
        name: np.concatenate(own, axes[name]) for name, own in parts.items() if own[0] is not None
    }
    return replace(chunks[0], **whole)


def block_numbers(waits: Floats, length: int, longest: float) -> Ints:
    """(rows,) the number of each block of `length` consecutive times.

    A block ends early at a gap longer than `longest`, and where a new sequence starts.
    """
    step, breaks = np.cumsum(waits != 0), ~(waits <= longest)
    place = step - np.maximum.accumulate(step * breaks)
    return np.cumsum((place % length == 0) & (waits != 0)) - 1


def in_blocks(chunk: Chunk, block: Ints) -> Chunk:
    """The same rows, with the rising numbers `block` as their groups."""
    weight = None if np.ptp(chunk.weight) == 0 else chunk.weight
    rows = Rows(chunk.x, chunk.y.T, block if block[-1] + 1 < len(block) else None, weight, chunk.known)
    return replace(Chunk.of(rows, slice(None)), dtype=chunk.dtype)


def _uniform_hash(columns: Floats, seed: int) -> Floats:
    """(rows,) a hash of the values (columns, rows), uniform from 0 to 1."""
    key = np.full(columns.shape[1], seed % 2**32 + 1, np.uint64)
    for column in columns:
        key += (column.astype(float) + 0).view(np.uint64)
        key = mixed(xorshift(key)) * GOLDEN
    return key / 2.0**64
