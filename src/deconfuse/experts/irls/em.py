"""The EM loop."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from deconfuse.core.chunks import Chunk, Source
from deconfuse.core.rows import Floats
from deconfuse.experts.irls.m_step import Update, update
from deconfuse.experts.irls.statistics import Statistics, collect, statistics
from deconfuse.experts.mixture import Expectation, Mixture


@dataclass(frozen=True)
class Run:
    """Where EM stopped. Arrays have the starts as their first axis."""

    mixture: Mixture
    cost: Floats  # these three are as in `Update`
    freedom: Floats
    n_parameters: Floats
    log_likelihood: Floats  # in the units of y
    rows: Floats  # (starts, domains)
    proba: Floats  # (starts, domains, groups); no groups where the data are not one chunk
    inlier: Floats  # (starts, outputs, rows), likewise
    converged: bool
    n_iter: int
    totals: Statistics  # of the last pass, for all starts

    def starts(self, which: Any) -> "Run":
        arrays = {name: value[which] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, mixture=self.mixture.starts(which), **arrays)

    def best(self, count: int = 1) -> "Run":
        return self.starts(np.argsort(-self.evidence, kind="stable")[:count])

    @property
    def evidence(self) -> Floats:
        """The log evidence, by Laplace's approximation; minus infinity for a start that broke down."""
        return np.fmax(self.log_likelihood - self.cost.sum(axis=1), -np.inf)

    @property
    def score(self) -> float:
        return float(self.evidence.max())


class Pass(NamedTuple):
    """One pass over the rows, and the parameters that follow from it."""

    totals: Statistics
    found: Expectation | None  # None where the data are not one chunk
    update: Update

    @property
    def log_likelihood(self) -> Floats:
        """(starts,) before the update."""
        return self.totals.log_likelihood

    @property
    def n_rows(self) -> float:
        return float(self.totals.rows[0].sum())

    def ended(self, data: Chunk | Source, converged: bool, n_iter: int) -> Run:
        rows = self.totals.rows
        proba: Floats
        proba = inlier = np.empty((*rows.shape, 0))
        if isinstance(data, Chunk) and self.found is not None:
            proba = self.found.proba
            inlier = (data.to_rows(proba)[:, :, None] * self.found.residuals.inlier).sum(axis=1)
        return Run(*self.update, self.log_likelihood, rows, proba, inlier, converged, n_iter, self.totals)


def step(
    data: Chunk | Source,
    mixture: Mixture,
    penalised: bool = True,
    frozen: tuple[str, ...] = (),
    gram: Floats | None = None,
) -> Pass:
    """`frozen` names the parts of the mixture, "experts" or "gate", that stay as they are.

    On a `Source`, an earlier `gram` of the means stands in for a new one, scaled to the new weights.
    """
    found = None
    if isinstance(data, Chunk):
        found = mixture.expect(data)
        totals = statistics(data, mixture, found)
    else:
        totals = data.map_sum(partial(collect, mixture, curved=gram is None))
        if gram is not None:
            scaled = gram / gram[..., :1, :1] * totals.mean.gram
            totals = replace(totals, mean=replace(totals.mean, gram=scaled))
    new = update(mixture, totals, tune=True, penalised=penalised)
    if frozen:
        new = new._replace(mixture=replace(new.mixture, **{part: getattr(mixture, part) for part in frozen}))
    return Pass(totals, found, new)


def run(
    data: Chunk | Source,
    mixture: Mixture,
    steps: int,
    tol: float,
    penalised: bool = True,
    frozen: tuple[str, ...] = (),
    goal: float = -np.inf,
) -> Run:
    """Iterate until no start's log-likelihood moves by more than `tol` per row.

    A run that is out of reach of the log evidence `goal` counts as converged too.
    """
    before: Floats | float = np.inf
    n_iter, converged, evidence = 0, False, np.inf
    while n_iter < steps and not converged:
        last = step(data, mixture, penalised, frozen)
        converged = bool(np.abs(last.log_likelihood - before).max() < tol * last.n_rows)
        if goal > -np.inf:
            earlier, evidence = evidence, float((last.log_likelihood - last.update.cost.sum(axis=1)).max())
            # Gains that fall with the square of the step leave at most this much to come.
            converged |= n_iter > 0 and evidence + n_iter * abs(evidence - earlier) < goal
        mixture, before, n_iter = last.update.mixture, last.log_likelihood, n_iter + 1
    return last.ended(data, converged, n_iter)


def restart(chunk: Chunk, mixture: Mixture, proba: Floats, trust: Floats) -> Mixture:
    """Refit to an assignment (starts, domains, groups), counting each row by its `trust`."""
    found = mixture.expect(chunk, trust.astype(chunk.dtype))
    if chunk.known is not None:
        proba = np.where(chunk.known >= 0, found.proba, proba)
    found = found._replace(proba=proba.astype(chunk.dtype))
    refitted = update(mixture, statistics(chunk, mixture, found), tune=False, penalised=True).mixture
    # The groups' effects were taken around the old means, so they would undo the new assignment.
    return refitted.with_experts(between=mixture.experts.between)
