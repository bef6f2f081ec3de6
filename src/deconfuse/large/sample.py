"""One pass that counts the rows and draws a sample, which is the same however the table is cut or ordered.

Every group and row draws a lot by its content, and the lowest lots win. To these fair rows come witnesses: a
row for each label and each kind of gap that they happen to lack.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.core.rows import Ints, first_rows
from deconfuse.core.sampling import LEAST_GROUPS
from deconfuse.large.keys import FIRST_VALUE, NONE, Keys, cell_keys, group_keys, mixed
from deconfuse.large.shards import Pieces, Readable
from deconfuse.large.workers import Workers
from deconfuse.tables.columns import Columns, as_numpy
from deconfuse.tables.encoding.coders import MAX_LEVELS
from deconfuse.tables.encoding.kinds import kind_of
from deconfuse.tables.encoding.numbers import has_fractions
from deconfuse.tables.reading.table import stacked, taken

# Witnesses kept of a column of labels, with room for other spellings, and of any other: its gaps and a few.
MANY, FEW = 2 * MAX_LEVELS, 30
GLANCE = 100  # rows for each witness, among which the first are sought

# Columns that go with the drawn rows.
_PIECE, _ROW, _GROUP_LOT, _LOT, _COPIES = (f"\0{name}" for name in ("piece", "row", "group", "lot", "copies"))
_LAST = np.uint64(2**63)  # added to the lots of rows without a target
_NO_BOUND = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Plan:
    size: int  # rows
    target: tuple[str, ...]
    group: str | None
    others: tuple[str, ...]  # the columns that may get another role
    labels: tuple[str, ...] = ()  # the columns whose every value counts, even if they hold numbers
    codes: tuple[str, ...] = ()  # those whose labels look like numbers, but differ by spelling

    def keys(self, columns: Columns, name: str) -> Keys:
        return cell_keys(columns[name], name in self.codes)

    def gaps(self, name: str, keys: Keys) -> np.ndarray:
        return (keys < FIRST_VALUE) & ((keys != NONE) | (name not in self.labels))


@dataclass(frozen=True)
class Sample:
    columns: Columns
    rows: Ints  # their places in the whole table, rising


def survey(workers: Workers, pieces: Sequence[Any], plan: Plan) -> tuple[Pieces, Sample]:
    """A table of no more than `plan.size` rows is its own sample."""
    varied = set().union(*workers.gather(partial(_varied, plan), pieces[:2]))  # the first may be short
    most = {name: FEW if name in varied else MANY for name in (*plan.target, *plan.others)}
    counts: list[int] = []
    notices: list[Notice] = []
    fair: list[Columns] = []
    witnesses: list[Columns] = []
    bound = _NO_BOUND
    # In waves that double, so that later pieces know which lots have lost, and send next to nothing.
    while (start := len(counts)) < len(pieces):
        wave = pieces[start : 2 * start + 2]
        draw = partial(_draw_from, plan, most, bound)
        for count, told, drawn, shown in workers.map(draw, wave, range(start, start + len(wave))):
            counts.append(count)
            notices += told
            if count:
                fair, witnesses = [*fair, drawn], [*witnesses, shown]
            if count and (sum(len(part[_ROW]) for part in fair) > 2 * plan.size or len(witnesses) > FEW):
                fair, witnesses = (
                    [_lowest(stacked(fair), plan.size)],
                    [_showing(plan, stacked(witnesses), most)],
                )
        if fair:
            fair = [_lowest(stacked(fair), plan.size)]
            bound = _bound(fair[0], plan.size)
    whole = Pieces.of(workers, pieces, counts, notices)
    if whole.n_rows <= plan.size:
        return whole, Sample(stacked(workers.gather(_columns, whole.pieces)), np.arange(whole.n_rows))
    drawn = _repeated(taken(fair[0], fair[0][_GROUP_LOT] < bound), plan.size)
    drawn = stacked([drawn, _lacking(drawn, stacked(witnesses), plan, most)])
    rows = (np.cumsum(counts) - counts)[drawn[_PIECE]] + drawn[_ROW]
    order = np.argsort(rows, kind="stable")
    columns = {name: values for name, values in drawn.items() if not name.startswith("\0")}
    return whole, Sample(taken(columns, order), rows[order])


def _columns(piece: Readable) -> Columns:
    return {name: as_numpy(values) for name, values in piece.read().columns.items()}


def _varied(plan: Plan, piece: Readable) -> set[str]:
    """The columns that cannot be labels."""
    if not (table := piece.read()).n_rows:
        return set()
    columns = table.columns
    return {
        name
        for name in (*plan.target, *plan.others)
        if (name not in plan.labels and has_fractions(columns[name]))
        or len(_distinct(plan.keys(columns, name))) > MANY
    }


def _draw_from(
    plan: Plan, most: dict[str, int], bound: np.uint64, piece: Readable, number: int
) -> tuple[int, list[Notice], Columns, Columns]:
    table = piece.read()
    if not (n := table.n_rows):
        return 0, table.notices, {}, {}
    keys = {name: plan.keys(table.columns, name) for name in most}
    # A sum, so that the order of the columns plays no part.
    lot = np.zeros(n, np.uint64)
    for own, factor in zip(
        keys.values(), cell_keys(np.array(list(keys), object), codes=True) | 1, strict=True
    ):
        lot += own * factor
    lot = mixed(lot)
    group_lot = lot if plan.group is None else group_keys(table.columns[plan.group], lot)
    last = _LAST * np.any([plan.gaps(name, keys[name]) for name in plan.target], axis=0)
    marks = {_PIECE: np.full(n, number), _ROW: np.arange(n), _COPIES: np.ones(n, int)}
    columns = table.columns | marks | {_LOT: (lot >> 1) + last, _GROUP_LOT: (group_lot >> 1) + last}
    parts = _lowest(columns, plan.size, bound), _showing(plan, columns, most, keys)
    drawn, shown = ({name: as_numpy(values) for name, values in part.items()} for part in parts)
    return n, table.notices, drawn, shown


def _lowest(columns: Columns, size: int, bound: np.uint64 = _NO_BOUND) -> Columns:
    """The distinct rows of the groups with the lowest lots. Huge groups are thinned to leave room."""
    if not len(order := np.flatnonzero(columns[_GROUP_LOT] <= bound)):
        return taken(columns, order)
    order = order[np.lexsort((columns[_LOT][order], columns[_GROUP_LOT][order]))]
    new_group = _changes(columns[_GROUP_LOT][order])
    distinct = np.flatnonzero(new_group | _changes(columns[_LOT][order]))
    copies = np.add.reduceat(columns[_COPIES][order], distinct)
    starts = np.flatnonzero(new_group[distinct])
    place = np.arange(len(distinct)) - np.repeat(starts, np.diff(starts, append=len(distinct)))
    kept = np.flatnonzero(place < size // min(len(starts), LEAST_GROUPS))[:size]
    return taken(columns, order[distinct[kept]]) | {_COPIES: copies[kept]}


def _changes(keys: Keys) -> np.ndarray:
    return np.append(True, keys[1:] != keys[:-1])[: len(keys)]


def _distinct(keys: Keys) -> Keys:
    """As `np.unique`, whose hash table takes many times as long as a sort of such keys."""
    return (keys := np.sort(keys))[_changes(keys)]


def _bound(fair: Columns, size: int) -> np.uint64:
    """The lot of the group at which a full sample breaks off."""
    lots = fair[_GROUP_LOT]
    return lots[-1] if len(lots) == size and _changes(lots).sum() >= LEAST_GROUPS else _NO_BOUND


def _repeated(fair: Columns, size: int) -> Columns:
    """Equal rows were drawn as one, and get back their share."""
    copies = (fair[_COPIES] * min(1, size / fair[_COPIES].sum())).round().clip(1).astype(int)
    return taken(fair, np.repeat(np.arange(len(copies)), copies))


def _showing(
    plan: Plan, columns: Columns, most: dict[str, int], keys: dict[str, Keys] | None = None
) -> Columns:
    keys = keys or {name: plan.keys(columns, name) for name in most}
    rows = [_firsts(keys[name], columns[_LOT], most[name]) for name in most]
    return taken(columns, np.unique(np.concatenate(rows)))


def _firsts(keys: Keys, lots: Keys, most: int) -> Ints:
    """For each of the lowest keys, the row with the lowest lot that has it."""
    # Some of the keys bound the lowest, and spare sorting all.
    some = _distinct(keys[:: len(keys) // (GLANCE * most) + 1])
    rows = np.flatnonzero(keys <= (some[most - 1] if len(some) >= most else _NO_BOUND))
    keys, lots = keys[rows], lots[rows]
    distinct = _distinct(keys)
    places, least = distinct.searchsorted(keys), np.full(len(distinct), _NO_BOUND)
    np.minimum.at(least, places, lots)
    won = np.flatnonzero(lots == least[places])
    return rows[won[first_rows(places[won])[:most]]]


def _lacking(fair: Columns, witnesses: Columns, plan: Plan, most: dict[str, int]) -> Columns:
    wanted = []
    for name in most:
        keys, present = plan.keys(witnesses, name), _distinct(plan.keys(fair, name))
        n_values = (present >= FIRST_VALUE).sum()
        labelled = name in plan.labels or (n_values <= MAX_LEVELS and kind_of(fair[name]) == "category")
        shown = witnesses[name][keys >= FIRST_VALUE]
        labelled |= not n_values and kind_of(shown) == "category"
        rows = _firsts(keys, witnesses[_LOT], MANY if labelled else FEW)
        # A number that the sample lacks is no news, unless the column would look constant without it.
        news = (keys[rows] < FIRST_VALUE) | labelled | (n_values <= 1)
        wanted.append(rows[news & ~np.isin(keys[rows], present, assume_unique=True)])
    return taken(witnesses, np.unique(np.concatenate(wanted)))
