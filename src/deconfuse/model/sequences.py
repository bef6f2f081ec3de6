"""Smoothing, filtering and forecasting of the domains along time, under a fitted chain."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.timelines import time_order, timeline
from deconfuse.experts.chain import scan
from deconfuse.experts.chain.correlation import last_residuals
from deconfuse.experts.chain.markov import Edge
from deconfuse.experts.mixture import Mixture, Posterior
from deconfuse.tables.observations import Observations


class Borders(NamedTuple):
    """What is known from before and after some rows, such as a shard or a batch.

    Each edge has an entry for each group, by its code.
    """

    before: Edge | None = None
    after: Edge | None = None  # the next row with a target, and its domain given all rows
    last: Floats | None = None  # (domains,) the likelihood of all later rows, given the last domain here
    causal: bool = False  # whether to filter, using no later row, instead of smoothing


class Track:
    """The rows of a table that have a target, in time order, and the chain's paths through them."""

    def __init__(self, mixture: Mixture, x: Floats, seen: Observations) -> None:
        assert mixture.chain is not None
        self.mixture, self.chain, self.borders = mixture, mixture.chain, seen.borders or Borders()
        self.rows = replace(seen.rows(x), group=None if seen.group is None else seen.group[seen.used])
        self.order = time_order(self.rows)
        self.line = timeline(self.rows, self.order, self.chain.unit)
        assert self.line.clock is not None
        self.sequence, self.time = self.line.clock[0].astype(np.intp), self.line.clock[1]
        if len(self.line):
            before = self.borders.before
            self.lattice = mixture.lattice(self.line, before and before.take(np.unique(self.sequence)))
            if self.borders.last is not None:
                self.lattice.last = self.borders.last

    def posterior(self) -> Posterior:
        proba = self.lattice.smoothed
        if self.borders.causal:
            proba = self.lattice.filtered[:, self._last_row_before(self.sequence, self.time, "right")]
        return self.mixture.placed(
            self.rows, self.order, proba, self.lattice.log_likelihood / self.line.weight
        )

    def ends(self) -> tuple[Ints, Edge]:
        """The sequences that have rows, and the filtered state at the last row of each."""
        last = np.flatnonzero(np.diff(self.sequence, append=-1))
        residual = last_residuals(self.chain, self.mixture.experts, self.line.take(last))
        return self.sequence[last], Edge(self.time[last], self.lattice.filtered[:, last], residual)

    def forecast(self, sequence: Ints, time: Floats, side: str = "left") -> Floats:
        """(domains, rows) for other rows, given the targets before them; with "right", at their time too."""
        shares = self.mixture.gate_proba(np.empty((1, 0))).T
        known = Edge(np.full(len(time), np.nan), shares.repeat(len(time), axis=1))
        if self.borders.before is not None:
            edge = self.borders.before.take(sequence)
            known = _where(edge.time < time if side == "left" else edge.time <= time, edge, known)
        if len(self.line):
            row = self._last_row_before(sequence, time, side)
            edge = Edge(self.time[row], self.lattice.filtered[:, row])
            known = _where((row >= 0) & (self.sequence[row] == sequence), edge, known)
        return self.chain.carried(known.proba, np.nan_to_num(time - known.time))

    def interpolate(self, sequence: Ints, time: Floats) -> Floats:
        """(domains, rows) for rows without a target, given the targets before and after them."""
        proba = self.forecast(sequence, time, "right")
        if self.borders.causal:
            return proba
        after = self.borders.after
        later = Edge(np.full(len(time), np.nan), proba) if after is None else after.take(sequence)
        if len(self.line):
            row = self._last_row_before(sequence, time, "right") + 1
            there, row = row < len(self.line), row.clip(max=len(self.line) - 1)
            edge = Edge(self.time[row], self.lattice.smoothed[:, row])
            later = _where(there & (self.sequence[row] == sequence), edge, later)
        waits = np.nan_to_num(later.time - time)
        ratio = later.proba / (self.chain.carried(proba, waits) + 1e-300)
        return scan.scaled(proba * self.chain.carried(ratio, waits, back=True))

    def _last_row_before(self, sequence: Ints, time: Floats, side: str) -> Ints:
        # Complex numbers sort by their real part, and then by the other.
        keys, asked = self.sequence + 1j * self.time, sequence + 1j * time
        return keys.searchsorted(asked, "left" if side == "left" else "right") - 1


def _where(chosen: np.ndarray, edge: Edge, other: Edge) -> Edge:
    return Edge(np.where(chosen, edge.time, other.time), np.where(chosen, edge.proba, other.proba))


def sequences_of(seen: Observations) -> Ints:
    return np.zeros(len(seen.y), np.intp) if seen.group is None else seen.group


def with_end(mixture: Mixture, end: Edge | None) -> Mixture:
    return replace(mixture, chain=mixture.chain and replace(mixture.chain, end=end))
