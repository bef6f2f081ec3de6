"""Noise that is correlated in time: an autoregression of order 1 within each spell of a domain.

The experts keep the noise's whole variance. A row that follows one of its own domain is expected to repeat a
part of that row's residual, and has less variance left. The first row of a spell draws its noise afresh.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import CHUNK_ROWS, Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.core.timelines import gaps
from deconfuse.experts.chain.markov import LENGTHS, Chain, Edge
from deconfuse.experts.penalised.experts import Experts, Residuals
from deconfuse.experts.penalised.surface import Surface

# The correlation that stands in for a random walk, whose own is 1 and whose variance is infinite.
HIGHEST = 0.9999
# A residual of more deviations than this is an error in one row, which the next does not repeat.
WILD = 6.0
# The changes to the arctanh of a correlation that are tried in one step: fine ones to end on, and bold ones.
TRIED = 0.002 * np.sinh(np.linspace(-8, 8, 81))


class Following(NamedTuple):
    """Rows that follow one of their own domain. Arrays are (domains, outputs, rows)."""

    rows: Residuals
    lag: Floats  # the residual of the row before, at this row's spread
    trust: Floats  # from 0 to 1: how well that is known
    carry: Floats  # the part of it that is expected again


@dataclass(frozen=True, eq=False)
class _Narrowed(Surface):
    """A log variance with a further term for each row."""

    by: Floats | float = 0.0

    @property
    def constant(self) -> bool:
        return False

    def at(self, design: Floats) -> Floats:
        return super().at(design) + self.by


def following(
    chain: Chain, experts: Experts, chunk: Chunk, fresh: Residuals, before: Edge | None = None
) -> Following:
    assert chain.correlation is not None
    between = chain.gaps(chunk, before)
    lag, trust = (np.roll(a[0], 1, axis=-1) for a in _lagged_residuals(experts, chunk, fresh))
    if before is not None:
        starts = np.isnan(gaps(chunk))
        last = (0, 0) if before.residual is None else np.split(before.residual, 2, axis=1)
        lag[..., starts], trust[..., starts] = last
    carry = (
        decayed(chain.correlation, between.lengths).astype(chunk.dtype).take(between.kind, axis=-1) * trust
    )
    spread, lag = experts.log_variance, lag / np.sqrt(fresh.precision[0])
    narrowed = _Narrowed(spread.basis, spread.coef, spread.precision, by=np.log1p(-carry * carry))
    rows = replace(experts, log_variance=narrowed).at(chunk, fresh.raw + carry * lag, None)
    return Following(rows._replace(log_likelihood=rows.log_likelihood.sum(axis=2)), lag, trust, carry)


def last_residuals(chain: Chain, experts: Experts, chunk: Chunk) -> Floats | None:
    """What an `Edge` keeps of these rows."""
    if chain.correlation is None:
        return None
    return np.concatenate(_lagged_residuals(experts, chunk, experts.residuals(chunk)), axis=2)[0]


def _lagged_residuals(experts: Experts, chunk: Chunk, rows: Residuals) -> tuple[Floats, Floats]:
    """Each row's standardised residual, as the next row sees it, and a weight from 0 to 1 for it.

    The weight is 0 for a wild or missing residual, and between 0 and 1 for a censored one.
    """
    target, residual = experts.target(chunk), rows.residual * np.sqrt(rows.precision)
    trust = (np.abs(residual) < WILD).astype(chunk.dtype)
    trust = trust if target.present is None else trust * target.present
    if (side := target.side) is None:
        return residual, trust
    known = np.sqrt((rows.weight / rows.precision).clip(0, 1))
    return np.where(side == 0, residual, residual * known), np.where(side == 0, trust, known)


def staying_gain(chain: Chain, experts: Experts, chunk: Chunk, before: Edge | None) -> Floats:
    """(domains, rows) what each row's log-likelihood gains by following one of its own domain."""
    starts, gains = np.isnan(gaps(chunk)), []
    sequence = np.cumsum(starts) - 1
    for start in range(0, len(chunk), CHUNK_ROWS):
        rows = slice(max(start - 1, 0), start + CHUNK_ROWS)  # with the row before, whose gain is dropped
        part, edge = chunk.take(rows), before and before.take(np.unique(sequence[rows]))
        fresh = experts.residuals(part)
        gain = following(chain, experts, part, fresh, edge).rows.log_likelihood - fresh.log_likelihood
        gains.append(gain[0, :, start > 0 :])
    return np.concatenate(gains, axis=1)


def decayed(correlation: Floats, lengths: Ints) -> Floats:
    """(..., lengths + 1) across each kind of gap, and at a start. Rows of one time count as a step apart."""
    across = correlation[..., None] ** lengths.clip(1)
    return np.concatenate([across, np.zeros_like(correlation)[..., None]], axis=-1)


def refitted(correlation: Floats, sums: Floats) -> tuple[Floats, Floats]:
    """The best correlations nearby, and the shift of the log variance that goes with them.

    `sums` is (4, domains, outputs, len(LENGTHS) + 1): the rows, and the sums of residual x residual,
    residual x lag and lag x lag in units of the whole variance.
    """
    used = np.flatnonzero(sums[0, ..., :-1].any(axis=(0, 1)))
    count, own, cross, lagged = sums[..., None, np.r_[used, -1]]
    tried = np.tanh(np.arctanh(correlation)[..., None] + TRIED).clip(-HIGHEST, HIGHEST)
    carry = decayed(tried, LENGTHS[used])
    left, rows = 1 - carry * carry, count.sum(axis=-1) + 1
    squares = ((own - 2 * carry * cross + carry * carry * lagged) / left).sum(axis=-1)
    # One row's worth of the present noise keeps an empty domain where it is.
    level = np.log((squares.clip(0) + 1) / rows)
    best = (rows * level + (count * np.log(left)).sum(axis=-1) + TRIED**2).argmin(axis=-1)[..., None]
    shift = np.take_along_axis(level, best, -1)[..., 0] - level[..., len(TRIED) // 2]
    return np.take_along_axis(tried, best, -1)[..., 0], shift
