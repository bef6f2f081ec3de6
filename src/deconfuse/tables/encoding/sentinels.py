"""Sentinels: values such as -9999, which stand for "no reading" in a column of numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from deconfuse.core.notices import Notice
from deconfuse.core.rows import Floats

# A column has at most this many sentinels. More distinct values far out are a cluster or a domain.
MOST = 8
# Any value may be one beyond an empty gap of this many times the range of the others, as 99 is beside a scale
# from 1 to 5. For repeated nines, a gap as wide as that range will do.
FAR = 20
# Fewer distinct values show neither a range nor a tail: they may be doses or prices.
ENOUGH = 10
# A tail is measured on this many values. It leaves a gap of this many times its index once in e^9 columns.
TAIL_VALUES, TAIL_GAP = 20, 9
# A far constant in more of the rows than this is a domain. Rows with a sentinel in an input are too many to
# leave out beyond this share, and enough to fit a mark for the gap.
RARE = 0.05
# So many evenly spaced rows show that a column has no wide gap, and spare sorting it.
GLANCE = 1_000
# A stream remembers this many for a column, so that its typing errors do not pile up.
REMEMBERED = 32

_NINES = re.compile(r"9+[789]")


@dataclass(frozen=True)
class Screen:
    """What is usual in each column of numbers or dates, and what is not."""

    ends: dict[str, list[float]] = field(default_factory=dict)  # the least and the greatest usual value
    strays: dict[str, list[float]] = field(default_factory=dict)  # the sentinels whose rows fit no domain

    def after(self, columns: dict[str, Floats], found: dict[str, list[float]]) -> "Screen":
        """With these values seen too, and the sentinels that were found among them."""
        ends, strays = dict(self.ends), dict(self.strays)
        for name, values in columns.items():
            if name in found:
                values = values[~np.isin(values, found[name])]
                strays[name] = (strays.get(name, []) + found[name])[-REMEMBERED:]
            if len(values) and not np.isnan(low := np.fmin.reduce(values)):
                both = [*ends.get(name, ()), float(low), float(np.fmax.reduce(values))]
                ends[name] = [min(both), max(both)]
        return Screen(ends, strays)


def sentinels(values: Floats, weight: Floats, target: bool, usual: Sequence[float] = ()) -> list[float]:
    """Those among values with NaN gaps. `usual` are values of earlier rows that were none."""
    if not _has_wide_gap(values, usual):
        return []
    distinct, counts = np.unique(np.concatenate([values[~np.isnan(values)], usual]), return_counts=True)
    distance = np.abs(distinct - distinct[(len(distinct) - 1) // 2])
    order = np.argsort(distance, kind="stable")
    for count in range(min(MOST, len(distinct) - 2), 0, -1):
        inner, outer = order[:-count], order[-count:]
        low, high, enough = distinct[inner.min()], distinct[inner.max()], len(inner) >= ENOUGH
        gap = np.maximum(low - distinct[outer], distinct[outer] - high)
        if gap.min() <= high - low:
            continue
        mass = np.array([weight[values == value].sum() for value in distinct[outer]])
        repeated, far = (counts[outer] > 1) | (mass >= 2), gap / FAR > high - low
        coded = np.array([_is_nines(value) for value in distinct[outer]]) & (far | (repeated & enough))
        wild = far & enough & _beyond_tail(distance[inner], distance[outer])
        if not (coded | wild).all():
            continue
        if target:
            # The noise model takes a lone wild target. Zeros, and values that lie together, are a domain.
            apart = (np.abs(distinct[outer, None] - distinct[outer]) <= high - low).sum(axis=1) == 1
            wild &= repeated & apart & (distinct[outer] != 0) & (mass <= RARE * weight.sum())
        return sorted({*distinct[outer[coded | wild]].tolist()} - {*usual})
    return []


def told(name: str, values: Sequence[float], stray: bool) -> Notice:
    kind = "Column {!r} has {}, far from all its other values. "
    kind += "Such rows are left out of the fit, and fit no domain." if stray else "It is read as a gap."
    return Notice(kind, (name, listed(values)))


def listed(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.15g}" if value % 1 == 0 else f"{value:.7g}" for value in values)


def _has_wide_gap(values: Floats, usual: Sequence[float]) -> bool:
    if not len(values):
        return False
    ends = [np.fmin.reduce(values), np.fmax.reduce(values), *usual]
    some = np.sort(np.concatenate([values[:: len(values) // GLANCE + 1], ends])) / 2
    some = some[~np.isnan(some)]
    return len(some) > 1 and bool(np.diff(some).max() > (some[-1] - some[0]) / 4)


def _is_nines(value: float) -> bool:
    """As 99, -999.9 or 9998."""
    return abs(value) > 90 and bool(_NINES.fullmatch(listed([abs(value)]).replace(".", "")))


def _beyond_tail(inner: Floats, outer: Floats) -> np.ndarray:
    """From distances to the median, rising. The index of the tail is Hill's."""
    tail = np.log(inner[1:][-min(TAIL_VALUES, len(inner) // 4) - 1 :])
    index = (tail[1:] - tail[0]).sum() / max(len(tail) - 1, 1)
    return np.log(outer) - tail[-1] > TAIL_GAP * index
