"""The rows that a stream still holds: the latest, and a reservoir sample of each domain's earlier ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints, Rows

# All of the latest rows stay, since choosing them by their fit would fake a gap between functions. Among this
# many, a function with a share of 5% has enough rows to be found.
RECENT_ROWS = 1200
# Each domain keeps this many earlier rows, which give its noise to a few percent.
KEPT_ROWS = 400
# The verdict needs many groups. So that long ones do not fill the pool, a group keeps at most LONGEST rows,
# and counts as at most LONG against the limits above.
LONGEST, LONG = 48, 12


@dataclass(frozen=True, eq=False)
class Pool:
    """Each array has one entry for each row. Groups lie together, in the order of their arrival."""

    x: Floats
    y: Floats
    stamp: Ints  # how many rows had come before the row's group
    weight: Floats
    known: Ints
    uniforms: Floats  # (rows, 2) those of a group's first row draw its domain and its place in the sample
    group_weight: Floats

    @classmethod
    def of(cls, rows: Rows, seen: int, unit: float, rng: np.random.Generator) -> "Pool":
        """Rows that come after `seen` others. A weight of `unit` counts as one row."""
        n = len(rows.x)
        group = np.arange(n) if rows.group is None else rows.group
        _, first, code = np.unique(group, return_index=True, return_inverse=True)
        order = np.lexsort((rng.random(n), first[code]))
        stamp = seen + np.searchsorted(first[code][order], first[code][order])
        weight = np.ones(n) if rows.weight is None else rows.weight / unit
        known = np.full(n, -1) if rows.known is None else rows.known
        of_group = np.ones(n) if rows.group_weight is None else rows.group_weight[order]
        return cls(
            rows.x[order], rows.y[order], stamp, weight[order], known[order], rng.random((n, 2)), of_group
        )

    def __len__(self) -> int:
        return len(self.x)

    def __add__(self, later: "Pool") -> "Pool":
        return Pool(*map(np.concatenate, zip(self._arrays(), later._arrays(), strict=True)))

    def __getitem__(self, which: np.ndarray | slice) -> "Pool":
        return Pool(*(values[which] for values in self._arrays()))

    @cached_property
    def rows(self) -> Rows:
        group = np.unique(self.stamp, return_inverse=True)[1]
        return Rows(
            self.x,
            self.y,
            group if group[-1] + 1 < len(self) else None,
            self.weight if (self.weight != 1).any() else None,
            self.known if self.known.max() >= 0 else None,
            group_weight=self.group_weight if (self.group_weight != 1).any() else None,
        )

    def chunk(self) -> Chunk:
        return Chunk.of(self.rows, slice(None))

    def recent(self, data: Chunk) -> np.ndarray:
        """(groups,) whether each is among the latest."""
        return np.cumsum(_sizes(data)[::-1])[::-1] <= RECENT_ROWS

    def staying(self, data: Chunk, domain: Ints) -> np.ndarray:
        """(rows,) whether each stays, given the domains of the groups."""
        stays = self.recent(data)
        earlier = np.flatnonzero(~stays)
        earlier = earlier[np.argsort(self.uniforms[data.starts[earlier], 1])]
        for k in np.unique(domain):
            own = earlier[domain[earlier] == k]
            stays[own[np.cumsum(_sizes(data)[own]) <= KEPT_ROWS]] = True
        return data.to_rows(stays) & (np.arange(len(self)) - data.to_rows(data.starts) < LONGEST)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.x, self.y, self.stamp, self.weight, self.known, self.uniforms, self.group_weight


def _sizes(data: Chunk) -> Ints:
    return np.diff(data.starts, append=len(data)).clip(max=LONG)
