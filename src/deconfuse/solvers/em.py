"""The EM loop."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from deconfuse.chunks import Chunk, Source
from deconfuse.mixture import Mixture
from deconfuse.rows import Floats
from deconfuse.solvers.statistics import Statistics, collect, statistics
from deconfuse.solvers.update import update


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
        """The log evidence, by Laplace's approximation."""
        return np.nan_to_num(self.log_likelihood - self.cost.sum(axis=1), nan=-np.inf, neginf=-np.inf)

    @property
    def score(self) -> float:
        return float(self.evidence.max())


def run(
    data: Chunk | Source,
    mixture: Mixture,
    steps: int,
    tol: float,
    penalised: bool = True,
    frozen: tuple[str, ...] = (),
    quorum: int | None = None,
) -> Run:
    """Iterate until no start's log-likelihood moves by more than `tol` per row.

    `frozen` names the parts of the mixture, "experts" or "gate", that stay as they are. With `quorum`, it
    is enough that so many of the best starts have settled level with each other.
    """
    before, n_iter, converged, changes = np.inf, 0, False, []
    while n_iter < steps and not converged:
        if isinstance(data, Chunk):
            found = mixture.expect(data)
            totals = statistics(data, mixture, found)
        else:
            totals = data.map_sum(partial(collect, mixture))
        updated, *sizes = update(mixture, totals, tune=True, penalised=penalised)
        mixture = replace(updated, **{part: getattr(mixture, part) for part in frozen})
        log_likelihood, rows = totals["log_likelihood"], totals["rows"]
        changes.append(np.abs(log_likelihood - before).max())
        converged = bool((changes[-1] if penalised else _ahead(changes)) < tol * rows[0].sum())
        if quorum is not None:
            best, limit = np.argsort(-log_likelihood)[:quorum], tol * rows[0].sum()
            converged |= bool(
                max(np.abs(log_likelihood - before)[best].max(), np.ptp(log_likelihood[best]) / 3) < limit
            )
        before, n_iter = log_likelihood, n_iter + 1
    proba = inlier = np.empty((*rows.shape, 0))
    if isinstance(data, Chunk):
        proba = found.proba
        inlier = (data.to_rows(proba)[:, :, None] * found.residuals.inlier).sum(axis=1)
    cost, freedom, n_parameters = sizes
    return Run(
        mixture, cost, freedom, n_parameters, log_likelihood, rows, proba, inlier, converged, n_iter, totals
    )


def _ahead(changes: list[float]) -> float:
    """The last change or, where the changes shrink fast and steadily, ten times what they have yet to add."""
    if len(changes) < 4 or min(changes[-3:]) == 0:
        return changes[-1]
    rate = max(changes[-1] / changes[-2], changes[-2] / changes[-3])
    return changes[-1] * min(1, 10 * rate**2 / max(1 - rate, 1e-9))


def restart(chunk: Chunk, mixture: Mixture, proba: Floats, trust: Floats) -> Mixture:
    """Refit to an assignment (starts, domains, groups), counting each row by its `trust`."""
    found = mixture.expect(chunk, trust.astype(chunk.dtype))
    if chunk.known is not None:
        proba = np.where(chunk.known >= 0, found.proba, proba)
    found = found._replace(proba=proba.astype(chunk.dtype))
    refitted = update(mixture, statistics(chunk, mixture, found), tune=False, penalised=True).mixture
    # The groups' effects were taken around the old means, so they would undo the new assignment.
    return refitted.with_experts(between=mixture.experts.between)
