"""A stream whose rows have an order: the chain places each batch, and the experts learn from its places."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats, Rows
from deconfuse.core.sampling import drawn
from deconfuse.experts.chain.markov import FIRST_STAY, PRIOR_MOVES, Chain, Edge
from deconfuse.experts.mixture import Mixture, constant_gate
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.observations import Observations, group_codes

# Rows this near in time to several that fit no domain are left to the stream, which may open one for them.
NEAR, MISFITS = 10, 3


@dataclass(frozen=True)
class Followed:
    """The state of such a stream."""

    stream: Any
    ids: np.ndarray | None = None  # of the groups so far
    ends: Edge | None = None  # where each was left

    def before(self, chain: Chain, ids: np.ndarray | None) -> Edge | None:
        """For the groups of a batch, by their codes."""
        if ids is None or self.ids is None or self.ends is None:
            return chain.end if ids is None else None
        known, asked = _joint_codes(self.ids, ids[np.unique(group_codes(ids), return_index=True)[1]])
        place = np.full(len(known) + len(asked), -1)
        place[known] = np.arange(len(known))
        return self.ends.take(place[asked])

    def left_at(self, track: Track, ids: np.ndarray | None) -> "Followed":
        if ids is None:
            return self
        sequences, ends = track.ends()
        ids = ids[np.unique(group_codes(ids), return_index=True)[1]][sequences].astype(object)
        if self.ids is not None and self.ends is not None:
            others = np.flatnonzero(~np.isin(*_joint_codes(self.ids, ids)))
            pairs = zip(self.ends.widened(len(ends.proba)).take(others), ends, strict=True)
            parts: list[Any] = [
                None if b is None else np.concatenate([np.asarray(a), b], -1) for a, b in pairs
            ]
            ids, ends = np.concatenate([self.ids[others], ids]), Edge(*parts)
        return replace(self, ids=ids, ends=ends)


def _joint_codes(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes = group_codes(np.concatenate([old, new], dtype=object))
    return codes[: len(old)], codes[len(old) :]


def followable(mixture: Mixture, n_rows: int) -> Mixture:
    """One function has had no chance to show persistence. The domains that join it get that chance."""
    if mixture.chain is None or mixture.persistent or mixture.n_domains > 1:
        return mixture
    return replace(mixture, chain=Chain(mixture.chain.step, np.full((1, 1), float(n_rows)), np.ones(1)))


def placed_rows(mixture: Mixture, x: Floats, seen: Observations, seed: int) -> Rows:
    """The rows as a stream takes them: alone, and with domains that are drawn from the chain's posterior."""
    rows = replace(seen.rows(x), group=None, order=None)
    if not mixture.persistent:
        return rows
    track = Track(mixture, x, seen)
    lots = np.random.default_rng([seed, int(track.time[-1:].view(np.uint64)[0])]).random(len(rows.x))
    misfits = np.convolve(track.posterior().fits_no_domain[track.order], np.ones(2 * NEAR + 1))[NEAR:-NEAR]
    known = np.empty(len(rows.x), np.intp)
    known[track.order] = np.where(misfits < min(MISFITS, len(known)), drawn(track.lattice.smoothed, lots), -1)
    return replace(rows, known=known if rows.known is None else np.where(rows.known < 0, known, rows.known))


def continued(old: Mixture, new: Mixture, x: Floats, seen: Observations) -> tuple[Mixture, Track]:
    """The stream's new mixture under the old chain, which has counted the batch's moves, and its track."""
    chain, size = old.chain, new.n_domains
    assert chain is not None
    assert chain.moves is not None
    added, shares = size - old.n_domains, new.gate_proba(x).mean(axis=0) + 1e-9
    moves = np.pad(chain.moves, (0, added), constant_values=1 - FIRST_STAY)
    moves[range(size - added, size), range(size - added, size)] = 1
    correlation = None if chain.correlation is None else np.pad(chain.correlation, ((0, added), (0, 0)))
    chain = Chain(chain.step, moves, shares if added else chain.first, correlation)
    new = replace(new, gate=constant_gate(shares), chain=chain)
    before = seen.borders.before
    track = Track(new, x, replace(seen, borders=Borders(before and before.widened(size), causal=True)))
    moves = moves + np.asarray(chain.refitted(track.lattice.counts(), shares).moves) - PRIOR_MOVES
    end = track.ends()[1] if seen.group is None else None
    return replace(new, chain=replace(chain, moves=moves, end=end)), track
