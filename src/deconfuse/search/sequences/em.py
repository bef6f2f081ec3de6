"""EM for linear and smooth experts under a chain: Baum and Welch's E-step, and the experts' own M-step."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import gammaln, xlogy

from deconfuse.core.chunks import Chunk, Source
from deconfuse.core.rows import Floats
from deconfuse.experts.chain import correlation
from deconfuse.experts.chain.correlation import Following
from deconfuse.experts.chain.markov import Gaps, by_length
from deconfuse.experts.irls import em
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import ROUGH, Fitter
from deconfuse.experts.irls.m_step import update
from deconfuse.experts.irls.statistics import Derivatives, Statistics, statistics
from deconfuse.experts.mixture import Expectation, Mixture
from deconfuse.experts.penalised.experts import Residuals, design
from deconfuse.experts.penalised.surface import gram, times
from deconfuse.search.sequences.plateaus import kept_level, plateaus

# Jeffreys's Dirichlet prior on each row of the transition matrix, which gives its part of the evidence.
JEFFREYS = 0.5
# EM has converged when its log-likelihood returns to that of one of this many earlier steps.
LONGEST_CYCLE = 4


@dataclass(frozen=True)
class Totals:
    """Sufficient statistics of one pass.

    Each chunk starts its sequences afresh, which loses one transition in thousands.
    """

    experts: Statistics
    moves: Floats
    lags: Floats

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.experts + other.experts, self.moves + other.moves, self.lags + other.lags)


def collect(mixture: Mixture, whiten: bool, chunk: Chunk) -> Totals:
    return _totals(mixture, whiten, chunk)[0]


def _totals(mixture: Mixture, whiten: bool, chunk: Chunk) -> tuple[Totals, Expectation]:
    found, lattice, fresh, after = mixture.expect_along(chunk)
    if after is None:
        return Totals(statistics(chunk, mixture, found), lattice.counts(), np.zeros(1)), found
    stayed = lattice.pairs.diagonal().T.astype(chunk.dtype)[None]
    entered = found._replace(residuals=fresh, proba=(found.proba - stayed).clip(0))
    alone = statistics(chunk, mixture, entered)
    linked = statistics(chunk, mixture, found._replace(proba=stayed), curved=False)
    if whiten:
        mean = _whitened(mixture, chunk, fresh, after, stayed)
    else:
        mean = statistics(chunk, mixture, entered._replace(proba=stayed)).mean
    linked = replace(linked, mean=mean, log_likelihood=np.zeros(1))
    lags = _lag_sums(mixture, chunk, entered, after, stayed, lattice.gaps)
    return Totals(alone + linked, lattice.counts(), lags), found


def _whitened(
    mixture: Mixture, chunk: Chunk, fresh: Residuals, after: Following, stayed: Floats
) -> Derivatives:
    """Generalised least squares: the means see their columns less what the row before carries over."""
    columns, side = design(mixture.experts.mean, chunk), mixture.experts.target(chunk).side
    weight, earlier = (chunk.counted(stayed)[:, :, None] * after.rows.weight)[0], np.roll(columns, 1, axis=0)
    # The expected residual of a censored row follows the mean only in part.
    carry = after.carry if side is None else after.carry * np.where(np.roll(side, 1, -1), after.trust, 1)
    carry = carry * np.sqrt(np.roll(fresh.precision, 1, -1) / fresh.precision)[0]
    shape, size = (1, *weight.shape[:2]), columns.shape[1]
    found = Derivatives(np.empty((*shape, size, size)), np.empty((*shape, size)))
    for own in np.ndindex(weight.shape[:2]):
        whitened = columns - carry[own][:, None] * earlier
        found.gram[0][own] = gram(whitened, weight[own])
        found.gradient[0][own] = (weight[own] * after.rows.residual[0][own]) @ whitened
    return found


def _lag_sums(
    mixture: Mixture, chunk: Chunk, entered: Expectation, after: Following, stayed: Floats, between: Gaps
) -> Floats:
    """For `correlation.refitted`, from the pairs of rows whose residuals are both known."""
    target, fresh = mixture.experts.target(chunk), entered.residuals
    exact = np.ones(1) if target.side is None else target.side == 0
    residual, lag = fresh.residual[0].astype(float), after.lag.astype(float)
    squares = residual * residual + target.rounding
    share = chunk.counted(stayed)[0, :, None] * after.trust * (exact * np.roll(exact, 1, -1))
    weight = share * after.rows.weight[0] * (1 - after.carry**2)
    products = [(share * after.rows.inlier).reshape(share.shape), weight * squares]
    sums = by_length(
        between.totals(np.stack([*products, weight * residual * lag, weight * lag * lag])), between
    )
    share = chunk.counted(entered.proba)[:, :, None] * exact + 0 * residual
    sums[:2, ..., -1] += [(share * own)[0].sum(axis=-1) for own in (fresh.inlier, fresh.weight * squares)]
    return sums


def step(data: Chunk | Source, mixture: Mixture, penalised: bool, whiten: bool) -> em.Pass:
    """Without `whiten`, the means are fitted as if the noise were not correlated."""
    mixture = kept_level(mixture, mixture) if penalised else mixture
    assert mixture.chain is not None
    if isinstance(data, Chunk):
        totals, found = _totals(mixture, whiten, data)
    else:
        totals, found = data.map_sum(partial(collect, mixture, whiten)), None
    new = update(mixture, totals.experts, True, penalised)
    rows, size = totals.experts.rows[0], mixture.n_domains
    chain, fitted = mixture.chain.refitted(totals.moves, rows / rows.sum()), new.mixture
    # The transitions take the place of the shares, in the cost and in the count.
    cost = new.cost - 0.5 * np.log1p(totals.experts.groups) * (1 - 1 / size) + moves_cost(totals.moves) / size
    count = new.n_parameters + (size - 1) ** 2
    if chain.correlation is not None:
        correlations, shift = correlation.refitted(chain.correlation, totals.lags)
        if (spread := fitted.experts.log_variance).proportional or fitted.experts.one_noise:
            shift = np.average(shift, axis=0, weights=rows + 1e-9)
        usual = None if fitted.experts.usual is None else fitted.experts.usual + shift[..., None]
        fitted = fitted.with_experts(log_variance=spread.shifted(shift), usual=usual)
        chain = replace(chain, correlation=correlations)
        cost, count = cost + 0.5 * np.log1p(rows) * correlations.shape[1], count + correlations.size
    fitted = kept_level(fitted, mixture) if penalised else fitted
    new = new._replace(mixture=replace(fitted, chain=chain), cost=cost, n_parameters=count)
    return em.Pass(totals.experts, found, new)


def moves_cost(counts: Floats) -> float:
    """The Occam penalty of the transitions, less the log of the K! ways to number the domains."""
    moves, size = counts[..., 1:-1].sum(axis=-1), len(counts)
    visits = moves.sum(axis=1)
    best = xlogy(moves, moves).sum() - xlogy(visits, visits).sum()
    marginal = (gammaln(moves + JEFFREYS) - gammaln(JEFFREYS)).sum()
    marginal -= (gammaln(visits + size * JEFFREYS) - gammaln(size * JEFFREYS)).sum()
    return float(best - marginal - gammaln(size + 1))


def run(
    data: Chunk | Source,
    mixture: Mixture,
    steps: int,
    tol: float,
    penalised: bool = True,
    whiten: bool = True,
) -> Run:
    """Iterate until the log-likelihood moves by no more than `tol` per row."""
    history, converged = list[float](), False
    while len(history) < steps and not converged:
        last = step(data, mixture, penalised, whiten)
        mixture, least = last.update.mixture, tol * last.n_rows
        history.append(last.log_likelihood[0])
        # The variance and its penalties can cycle for ever, so a repeated value counts as converged.
        converged = any(abs(history[-1] - earlier) < least for earlier in history[-1 - LONGEST_CYCLE : -1])
    return last.ended(data, converged, len(history))


def off_centre(run: Run, line: Chunk) -> bool:
    """Whether the means miss their rows by more than correlated noise could, as in Hausman's test.

    Generalised least squares learns from the changes between neighbours. Where those are mostly the inputs'
    own errors, it flattens a curve.
    """
    mixture, chain = run.mixture, run.mixture.chain
    if chain is None or chain.correlation is None:
        return False
    found, _, fresh, _ = mixture.expect_along(line)
    plain = statistics(line, mixture, found._replace(residuals=fresh)).mean
    misses = np.vecdot(plain.gradient, times(np.linalg.pinv(plain.gram, 1e-8, True), plain.gradient))[0]
    memory = (1 + np.abs(chain.correlation)) / (1 - np.abs(chain.correlation))
    return bool((misses > 2 * mixture.experts.mean.basis.size * memory)[~plateaus(mixture)].any())


class ChainFitter(Fitter):
    """Runs Baum-Welch, one start at a time, so that the moves that choose terms and noise work along time."""

    def run(self, mixture: Mixture, steps: int, goal: float = -np.inf) -> Run:
        found = run(self.data, mixture, min(steps, self.settings.max_iter), ROUGH)
        self.record.cut_short |= found.n_iter < steps and not found.converged
        return found

    def restart(self, mixture: Mixture, proba: Floats, trust: Floats) -> Mixture:
        chain = mixture.chain
        return replace(super().restart(replace(mixture, chain=None), proba, trust), chain=chain)
