"""A Markov chain over the domains: from each row's scores to its responsibilities, and back to the chain."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.timelines import gaps
from deconfuse.experts.chain import scan
from deconfuse.experts.membership import barred

# Gaps are rounded to these numbers of steps: short ones exactly, and long ones to within a tenth.
LENGTHS = np.unique(np.r_[0:9, (2 ** np.arange(3, 32, 0.25)).round()].astype(np.int64))
# No move is less likely than this against the likeliest, so that a product of two cannot underflow.
LEAST_LOG_MOVE = -230.0
# The pseudo-count of each transition, so that one which was never seen stays possible.
PRIOR_MOVES = 0.02
# The pseudo-count of first domains, which is spread over them by their shares.
PRIOR_STARTS = 2.0
# A chain starts by keeping its domain with this probability.
FIRST_STAY = 0.9


class Edge(NamedTuple):
    """The state of some sequences at one of their ends."""

    time: Floats  # (sequences,) NaN for one that has no rows yet
    proba: Floats  # (domains, sequences) given the rows up to then
    residual: Floats | None = None  # (domains, 2 x outputs, sequences) the last row's, then its trust

    def take(self, which: Ints) -> "Edge":
        """-1 stands for a sequence that has no rows yet."""
        time = np.where(which < 0, np.nan, self.time[which])
        return Edge(time, self.proba[:, which], None if self.residual is None else self.residual[..., which])

    def widened(self, size: int) -> "Edge":
        """With this many domains, the new ones last."""
        added = [(0, size - len(self.proba)), (0, 0), (0, 0)]
        residual = None if self.residual is None else np.pad(self.residual, added)
        return Edge(self.time, np.pad(self.proba, added[:2]), residual)


@dataclass(frozen=True, eq=False)
class Gaps:
    """The length, in steps, of the gap before each row."""

    lengths: Ints  # (kinds,) those that occur
    kind: Ints  # (rows,) among `lengths`; one beyond them where nothing leads to the row

    @classmethod
    def of(cls, waits: Floats, step: float) -> Self:
        steps = np.where(waits > 0, np.maximum(waits / step, 1), waits)
        kind = np.searchsorted((LENGTHS[1:] + LENGTHS[:-1]) / 2, steps)
        kind[~(waits >= 0)] = len(LENGTHS)
        occurs = np.bincount(kind, minlength=len(LENGTHS) + 1) > 0
        return cls(LENGTHS[occurs[:-1]], (np.cumsum(occurs) - 1)[kind])

    @cached_property
    def opening(self) -> Ints:
        return np.flatnonzero(self.kind == len(self.lengths))

    def totals(self, values: Floats) -> Floats:
        """(..., kinds + 1) from (..., rows)."""
        flat = values.reshape(-1, len(self.kind))
        sums = [np.bincount(self.kind, row, len(self.lengths) + 1) for row in flat]
        return np.reshape(sums, (*values.shape[:-1], -1))


@dataclass(frozen=True, eq=False)
class Chain:
    """A Markov chain over the domains. Without `moves`, rows are independent."""

    step: float = 1.0  # in the units of the order
    moves: Floats | None = None  # (from, to) the expected numbers of moves in one step, with their prior
    first: Floats | None = None  # (domains,) the probabilities of the domain in which a sequence starts
    correlation: Floats | None = None  # (domains, outputs) of the noise of rows that are one step apart
    end: Edge | None = None  # where the rows of the fit ended, if they were one sequence
    unit: float = 1.0  # the weight that counts as one row

    @classmethod
    def staying(cls, step: float, shares: Floats, stay: float) -> Self:
        """A chain that keeps its domain with this probability, and otherwise draws it afresh."""
        return cls(step, stay * np.eye(len(shares)) + (1 - stay) * shares, shares)

    @cached_property
    def transitions(self) -> Floats:
        assert self.moves is not None
        return self.moves / self.moves.sum(axis=1, keepdims=True)

    @cached_property
    def persistence(self) -> float:
        """The share of its memory that the chain keeps in one step: its second eigenvalue."""
        return float(np.sort(np.r_[0, np.abs(np.linalg.eigvals(self.transitions))])[-2])

    def domains(self, which: Ints) -> "Chain":
        if self.moves is None or self.first is None:
            return self
        correlation = None if self.correlation is None else self.correlation[which]
        moves, first = self.moves[which][:, which], scan.scaled(self.first[which])
        return replace(self, moves=moves, first=first, correlation=correlation, end=None)

    def gaps(self, chunk: Chunk, before: Edge | None = None) -> Gaps:
        """`before` has an entry for each of the chunk's sequences, in their order."""
        if before is None:
            return chunk.remember((self.step, "gaps"), lambda: Gaps.of(gaps(chunk), self.step))
        assert chunk.clock is not None
        waits = gaps(chunk)
        starts = np.isnan(waits)
        waits[starts] = chunk.clock[1, starts] - before.time
        return Gaps.of(waits, self.step)

    def across(self, between: Gaps) -> Floats:
        """(from, to, kinds + 1) the probabilities of the moves across each kind of gap."""
        opening = np.tile(np.asarray(self.first), (1, len(self.transitions), 1))
        return np.concatenate([powers(self.transitions, between.lengths), opening]).transpose(1, 2, 0)

    def carried(self, proba: Floats, waits: Floats, back: bool = False) -> Floats:
        """(domains, rows) probabilities after these times, or with `back`, likelihoods before them."""
        between = Gaps.of(waits, self.step)
        moves = self.across(between).take(between.kind, axis=-1)
        return np.einsum("ijn,jn->in" if back else "jin,jn->in", moves, proba)

    def refitted(self, counts: Floats, shares: Floats) -> "Chain":
        """EM's step from the expected moves (from, to, len(LENGTHS) + 1) across each kind of gap."""
        size, seen = len(shares), counts[..., :-1].transpose(2, 0, 1)
        # Across a gap that outlasts the chain's memory, the expected moves are the chain's own guess. They
        # would only slow EM down, so they fade with the memory.
        fading = self.persistence ** (LENGTHS - 1.0).clip(0) * (LENGTHS > 0)
        used = np.flatnonzero((fading > 1e-4) & seen.any(axis=(1, 2)))
        ratio = fading[used, None, None] * seen[used] / powers(self.transitions, LENGTHS[used])
        # The corner of this block matrix's power sums over the steps at which a move can have been made.
        blocks = np.zeros((len(used), 2 * size, 2 * size))
        blocks[:, :size, :size] = blocks[:, size:, size:] = self.transitions.T
        blocks[:, :size, size:] = ratio
        moves = self.transitions * powers(blocks, LENGTHS[used])[:, :size, size:].sum(axis=0)
        first = scan.scaled(counts[..., -1].sum(axis=0) + PRIOR_STARTS * shares + 1e-9)
        return replace(self, moves=moves + PRIOR_MOVES, first=first)

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "end": self.end and list(self.end)
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return replace(cls(**state), end=Edge(*state["end"]) if state["end"] else None)


def powers(matrices: Floats, exponents: Ints) -> Floats:
    """(exponents, size, size), by repeated squaring."""
    result = np.tile(np.eye(matrices.shape[-1]), (len(exponents), 1, 1))
    for bit in range(int(exponents.max(initial=0)).bit_length()):
        result = np.where((exponents >> bit & 1)[:, None, None], result @ matrices, result)
        matrices = matrices @ matrices
    return result


class Lattice:
    """The trellis of the forward-backward algorithm over some rows."""

    def __init__(
        self, chain: Chain, chunk: Chunk, fresh: Floats, staying: Floats | None, before: Edge | None = None
    ) -> None:
        """Log-likelihoods (domains, rows): of a row alone, and after a row of the same domain."""
        self.gaps, size = chain.gaps(chunk, before), len(fresh)
        scores = np.stack([fresh] if staying is None else [fresh, staying], dtype=float) * chunk.weight
        scores[-1][:, self.gaps.opening] = scores[0][:, self.gaps.opening]
        if chunk.known is not None:
            scores[:, barred(chunk.known, size)] = -np.inf
        self.top = scores.max(axis=(0, 1))
        likelihoods = np.exp((scores - self.top).clip(LEAST_LOG_MOVE))
        moves, same = chain.across(self.gaps).take(self.gaps.kind, axis=-1), np.arange(size)
        matrices = moves * likelihoods[0]
        matrices[same, same] = moves[same, same] * likelihoods[-1]
        np.maximum(matrices, np.exp(LEAST_LOG_MOVE), out=matrices)
        if before is not None:
            starts = np.flatnonzero(np.isnan(gaps(chunk)))
            matrices[..., starts] = np.einsum("in,ijn->jn", before.proba, matrices[..., starts])
        self.levels, self.uniform = scan.tree(matrices), np.full(size, 1 / size)
        self.last: Floats = self.uniform  # the likelihood of the rows after these, given the last domain

    @cached_property
    def _previous(self) -> Floats:
        return scan.forward(self.levels, self.uniform)

    @cached_property
    def _joint(self) -> Floats:
        return np.einsum("in,ijn->jn", self._previous, self.levels[0])

    @cached_property
    def _later(self) -> Floats:
        later = scan.backward(self.levels, self.last)
        return later / (self._joint * later).sum(axis=0)

    @property
    def log_likelihood(self) -> Floats:
        """(rows,) of each, given the earlier ones."""
        return np.log(self._joint.sum(axis=0)) + self.top

    @cached_property
    def filtered(self) -> Floats:
        """(domains, rows) given the rows up to each."""
        return scan.scaled(self._joint)

    @cached_property
    def smoothed(self) -> Floats:
        """(domains, rows) given all rows."""
        return self._joint * self._later

    @cached_property
    def pairs(self) -> Floats:
        """(from, to, rows) the probabilities of the move that leads to each row."""
        return self._previous[:, None] * self.levels[0] * self._later

    def counts(self) -> Floats:
        """(from, to, len(LENGTHS) + 1) the expected moves across each kind of gap, and the starts."""
        return by_length(self.gaps.totals(self.pairs), self.gaps)


def by_length(totals: Floats, between: Gaps) -> Floats:
    """Totals for the kinds of gap that occur, as totals for all kinds, which add up over chunks."""
    result = np.zeros((*totals.shape[:-1], len(LENGTHS) + 1))
    result[..., np.r_[LENGTHS.searchsorted(between.lengths), -1]] = totals
    return result
