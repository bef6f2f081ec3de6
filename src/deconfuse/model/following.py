"""A stream whose rows have an order: the chain places each batch, and the experts learn from its places."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats, Ints
from deconfuse.core.sampling import drawn
from deconfuse.experts.chain.markov import FIRST_STAY, PRIOR_MOVES, Chain, Edge
from deconfuse.experts.mixture import Mixture, Solution, constant_gate
from deconfuse.model.assignment import assign
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit, conclude
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.observations import Observations, group_codes

# Rows this near in time to several that fit no domain are left to the stream, which may open one for them.
NEAR, MISFITS = 10, 3
# The column in which the stream is told the rows' domains.
PLACED = "\0placed"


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


def begin(model: Model, columns: Columns, plain: Callable[[Model, Columns], Any]) -> Followed:
    """`plain` begins a stream of rows without an order."""
    mixture, (x, seen) = _followable(model), model.read(columns)
    state = Followed(
        plain(*_unordered(model, columns, _placed(mixture, x, seen, model.options.random_state)))
    )
    if mixture.persistent and seen.group is not None:
        return state.left_at(Track(mixture, x, seen), columns[str(model.roles.group)])
    return state


def update(
    model: Model, state: Followed | None, columns: Columns, plain: Callable[..., tuple[Fit, Any]]
) -> tuple[Fit, Followed]:
    """`plain` updates such a stream. The batch is placed by the model as it was, unless it opens a domain."""
    require(columns, [str(model.roles.order)], "the data")
    state, ids = state or Followed(None), columns.get(model.roles.group or "")
    old, (x, seen) = _followable(model), model.read(columns)
    assert old.chain is not None
    edge = state.before(old.chain, ids)
    seen = replace(seen, borders=Borders(edge and edge.widened(old.n_domains), causal=True))
    unordered, rows = _unordered(model, columns, _placed(old, x, seen, model.options.random_state))
    (learned, _), stream = plain(unordered, state.stream, rows)
    learned, state = replace(learned, roles=model.roles), replace(state, stream=stream)
    new_x, new_seen = learned.read(columns)  # a classifier may have learned new labels and categories
    new, new_seen = replace(learned.mixture, chain=old.chain), replace(new_seen, borders=seen.borders)
    if not new_seen.used.any():
        return Fit(model, assign(old, x, seen)), state
    if old.persistent:
        new, track = _continued(old, new, new_x, new_seen)
        state, new_seen = state.left_at(track, ids), replace(new_seen, borders=track.borders)
    placing = replace(model, mixture=old)
    if (
        new.n_domains > old.n_domains
        or (seen.used != new_seen.used).any()
        or seen.n_classes != new_seen.n_classes
    ):
        placing, x, seen = replace(learned, mixture=new), new_x, new_seen
    parts = model.roles, model.options, placing.encoder, placing.classes
    after, found = conclude(*parts, Solution(placing.mixture, True, learned.diagnostics.n_iter), x, seen)
    before = model.diagnostics
    before = before if model.classes is None else replace(before, means=[None] * old.n_domains)
    totals = replace(
        before.followed_by(after.diagnostics), history={"dated": before.history.get("dated", False)}
    )
    return Fit(replace(learned, mixture=new, diagnostics=totals), found), state


def _followable(model: Model) -> Mixture:
    """One function has had no chance to show persistence. The domains that join it get that chance."""
    mixture, moves = model.mixture, np.full((1, 1), float(model.diagnostics.n_rows))
    if mixture.chain is None or mixture.persistent or mixture.n_domains > 1:
        return mixture
    return replace(mixture, chain=replace(mixture.chain, moves=moves, first=np.ones(1)))


def _unordered(model: Model, columns: Columns, known: Ints) -> tuple[Model, Columns]:
    roles = replace(model.roles, group=None, order=None, known=PLACED)
    return replace(model, roles=roles, mixture=replace(model.mixture, chain=None)), columns | {PLACED: known}


def _placed(mixture: Mixture, x: Floats, seen: Observations, seed: int) -> Ints:
    """(rows,) domains that are drawn from the chain's posterior, or -1."""
    known = np.full(len(x), -1) if seen.known is None else seen.known.copy()
    if not (mixture.persistent and seen.used.any()):
        return known
    track = Track(mixture, x, seen)
    lots = np.random.default_rng([seed, int(track.time[-1:].view(np.uint64)[0])]).random(len(track.line))
    misfits = np.convolve(track.posterior().fits_no_domain[track.order], np.ones(2 * NEAR + 1))[NEAR:-NEAR]
    rows = np.flatnonzero(seen.used)[track.order]
    free = (known[rows] < 0) & (misfits < min(MISFITS, len(rows)))
    known[rows[free]] = drawn(track.lattice.smoothed, lots)[free]
    return known


def _continued(old: Mixture, new: Mixture, x: Floats, seen: Observations) -> tuple[Mixture, Track]:
    """The stream's new mixture under the old chain, which has counted the batch's moves, and its track."""
    chain, size = old.chain, new.n_domains
    assert chain is not None
    assert chain.moves is not None
    added, shares = size - old.n_domains, new.gate_proba(x).mean(axis=0) + 1e-9
    moves = np.pad(chain.moves, (0, added), constant_values=1 - FIRST_STAY)
    moves[range(size - added, size), range(size - added, size)] = 1
    correlation = None if chain.correlation is None else np.pad(chain.correlation, ((0, added), (0, 0)))
    chain = replace(chain, moves=moves, first=shares if added else chain.first, correlation=correlation)
    new = replace(new, gate=constant_gate(shares), chain=chain)
    before = seen.borders.before
    track = Track(new, x, replace(seen, borders=Borders(before and before.widened(size), causal=True)))
    moves = moves + np.asarray(chain.refitted(track.lattice.counts(), shares).moves) - PRIOR_MOVES
    end = track.ends()[1] if seen.group is None else None
    return replace(new, chain=replace(chain, moves=moves, end=end)), track
