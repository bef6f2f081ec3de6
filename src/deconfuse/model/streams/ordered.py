"""Streams whose rows have an order.

The chain assigns each batch to domains. A stream without an order then learns the experts from these
assignments, as known domains.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from deconfuse.core.rows import Floats, Ints, first_rows
from deconfuse.core.sampling import drawn
from deconfuse.experts.chain.markov import FIRST_STAY, PRIOR_MOVES, Chain, Edge
from deconfuse.experts.mixture import Mixture, Solution, constant_gate
from deconfuse.model.assignment import assign
from deconfuse.model.fitted import Model
from deconfuse.model.fitting import Fit, conclude
from deconfuse.model.sequences import Borders, Track
from deconfuse.tables.columns import Columns, require
from deconfuse.tables.observations import Observations, group_codes

# A row stays unassigned if MISFITS rows within NEAR rows of it fit no domain, so that the stream may open a
# new domain for them.
NEAR, MISFITS = 10, 3
# The column that passes the drawn domains on as known ones.
DRAWN = "\0drawn"


@dataclass(frozen=True)
class OrderedStream:
    """The stream without an order, and the state at the end of each sequence so far."""

    stream: Any
    ids: np.ndarray | None = None  # of the groups so far
    ends: Edge | None = None  # of those groups

    def before(self, chain: Chain, ids: np.ndarray | None) -> Edge | None:
        """The state from which each group of a batch goes on, by its code."""
        if ids is None or self.ids is None or self.ends is None:
            return chain.end if ids is None else None
        known, asked = _joint_codes(self.ids, ids[first_rows(group_codes(ids))])
        place = np.full(len(known) + len(asked), -1)
        place[known] = np.arange(len(known))
        return self.ends.take(place[asked])

    def after(self, track: Track, ids: np.ndarray | None) -> "OrderedStream":
        if ids is None:
            return self
        sequences, ends = track.ends()
        ids = ids[first_rows(group_codes(ids))][sequences].astype(object)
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


def begin(model: Model, columns: Columns, begin_unordered: Callable[[Model, Columns], Any]) -> OrderedStream:
    """The state after the rows that the model was fitted on."""
    mixture, (x, seen) = _with_moves(model), model.read(columns)
    known = _drawn_domains(mixture, x, seen, model.options.random_state)
    state = OrderedStream(begin_unordered(*_unordered(model, columns, known)))
    if mixture.persistent and seen.group is not None:
        return state.after(Track(mixture, x, seen), columns[str(model.roles.group)])
    return state


def update(
    model: Model,
    state: OrderedStream | None,
    columns: Columns,
    update_unordered: Callable[..., tuple[Fit, Any]],
) -> tuple[Fit, OrderedStream]:
    """One more batch. The model from before it assigns its rows, unless the batch adds a domain or label."""
    require(columns, [str(model.roles.order)], "the data")
    state, ids = state or OrderedStream(None), columns.get(model.roles.group or "")
    old, (x, seen) = _with_moves(model), model.read(columns)
    assert old.chain is not None
    edge = state.before(old.chain, ids)
    seen = replace(seen, borders=Borders(edge and edge.widened(old.n_domains), causal=True))
    unordered, rows = _unordered(model, columns, _drawn_domains(old, x, seen, model.options.random_state))
    (learned, _), stream = update_unordered(unordered, state.stream, rows)
    learned, state = replace(learned, roles=model.roles), replace(state, stream=stream)
    new_x, new_seen = learned.read(columns)  # a classifier may have learned new labels and categories
    new, new_seen = replace(learned.mixture, chain=old.chain), replace(new_seen, borders=seen.borders)
    if not new_seen.used.any():
        return Fit(model, assign(old, x, seen)), state
    if old.persistent:
        new, track = _continued(old, new, new_x, new_seen)
        state, new_seen = state.after(track, ids), replace(new_seen, borders=track.borders)
    assigning = replace(model, mixture=old)
    if (
        new.n_domains > old.n_domains
        or (seen.used != new_seen.used).any()
        or seen.n_classes != new_seen.n_classes
    ):
        assigning, x, seen = replace(learned, mixture=new), new_x, new_seen
    parts = model.roles, model.options, assigning.encoder, assigning.classes
    after, found = conclude(*parts, Solution(assigning.mixture, True, learned.diagnostics.n_iter), x, seen)
    before = model.diagnostics
    before = before if model.classes is None else replace(before, means=[None] * old.n_domains)
    totals = replace(
        before.followed_by(after.diagnostics), history={"dated": before.history.get("dated", False)}
    )
    return Fit(replace(learned, mixture=new, diagnostics=totals), found), state


def _with_moves(model: Model) -> Mixture:
    """Give a fit of one domain a chain, so that the domains which are added later can persist."""
    mixture, moves = model.mixture, np.full((1, 1), float(model.diagnostics.n_rows))
    if mixture.chain is None or mixture.persistent or mixture.n_domains > 1:
        return mixture
    return replace(mixture, chain=replace(mixture.chain, moves=moves, first=np.ones(1)))


def _unordered(model: Model, columns: Columns, known: Ints) -> tuple[Model, Columns]:
    roles = replace(model.roles, group=None, order=None, known=DRAWN)
    return replace(model, roles=roles, mixture=replace(model.mixture, chain=None)), columns | {DRAWN: known}


def _drawn_domains(mixture: Mixture, x: Floats, seen: Observations, seed: int) -> Ints:
    """(rows,) domains that are drawn from the chain's posterior, or -1."""
    known = np.full(len(x), -1) if seen.known is None else seen.known.copy()
    if not (mixture.persistent and seen.used.any()):
        return known
    track = Track(mixture, x, seen)
    uniforms = np.random.default_rng([seed, int(track.time[-1:].view(np.uint64)[0])]).random(len(track.line))
    misfits = np.convolve(track.posterior().fits_no_domain[track.order], np.ones(2 * NEAR + 1))[NEAR:-NEAR]
    rows = np.flatnonzero(seen.used)[track.order]
    free = (known[rows] < 0) & (misfits < min(MISFITS, len(rows)))
    known[rows[free]] = drawn(track.lattice.smoothed, uniforms)[free]
    return known


def _continued(old: Mixture, new: Mixture, x: Floats, seen: Observations) -> tuple[Mixture, Track]:
    """The new mixture under the old chain, updated with the moves in this batch, and the track through it."""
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
