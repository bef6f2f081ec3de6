"""Fitting heads by L-BFGS on their penalised likelihood, preconditioned to a curvature near 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats
from deconfuse.experts.categorical.heads import LOWEST_LOGIT, Heads, Likelihood, labels_of

INTERCEPT_PENALTY = 0.01  # wide, but it keeps the intercept of a label without rows finite
# The curvature of the log-likelihood for each row of a label, once most rows are well predicted.
CURVATURE = 0.1
REMEMBERED_STEPS = 6  # by L-BFGS, whose own work would otherwise rival that on the rows


def fit_heads(
    heads: Heads, data: Chunk, kept: np.ndarray, max_iter: int, tol: float, members: Floats | None = None
) -> Heads:
    """Fit to the rows marked `kept`, whose columns are uncorrelated."""
    likelihood, uses = Likelihood(heads.uses, data, kept, members), heads.uses
    counts = np.bincount(labels_of(data), likelihood.copies, uses.shape[1]) / uses.sum(axis=0).clip(1)
    variances = data.remember("variances", lambda: np.einsum("ij,ij->j", data.x, data.x) / len(data))
    curvature = CURVATURE * counts[np.nonzero(uses)[1], None] * variances + prior_of(heads)
    return Objective(heads, likelihood, curvature).minimise(max_iter, tol)


def prior_of(heads: Heads) -> Floats:
    """The prior precision of each of `coef[uses]`."""
    prior = np.repeat(heads.penalty[np.nonzero(heads.uses)[0], None], heads.coef.shape[2], axis=1)
    prior[:, 0] = INTERCEPT_PENALTY
    return prior.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Objective:
    """The loss for each row, and its gradient."""

    first: Heads
    likelihood: Likelihood
    curvature: Floats  # of the loss along each of `coef[uses]`, once they are rotated
    rotations: Sequence[Floats] | None = None  # for each domain, a rotation of its columns

    def minimise(self, max_iter: int, tol: float) -> Heads:
        """Iterate until a step gains less than `tol` for each row."""
        start = np.r_[self._rotated(self.first.coef[self.first.uses]).ravel(), np.log(self.first.shares)]
        start *= self._scale
        first = self._loss(start)
        # The first step of L-BFGS has length 1. Where the curvature is measured, make that Newton's step.
        unit = 1.0 if self.rotations is None else float(np.linalg.norm(first[1])) or 1.0

        def loss(step: Floats) -> tuple[float, Floats]:
            value, gradient = self._loss(start + unit * step) if step.any() else first
            return value, unit * gradient

        options = {"maxiter": max_iter, "ftol": tol, "gtol": 0, "maxcor": REMEMBERED_STEPS}
        found = minimize(loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options)
        return replace(self._heads(start + unit * found.x), n_iter=found.nit, converged=found.status != 1)

    @cached_property
    def _prior(self) -> Floats:
        return prior_of(self.first)

    @cached_property
    def _scale(self) -> Floats:
        of_shares = 1 + self.first.shares * self.likelihood.groups.sum()
        return np.sqrt(np.r_[self.curvature.ravel(), of_shares] / self.likelihood.n_rows)

    def _rotated(self, slopes: Floats, back: bool = False) -> Floats:
        if self.rotations is None:
            return slopes
        parts = np.split(slopes.astype(np.float32), np.cumsum(self.first.uses.sum(axis=1))[:-1])
        rotations = (rotation.T if back else rotation for rotation in self.rotations)
        return np.vstack([part @ rotation for part, rotation in zip(parts, rotations, strict=True)])

    def _heads(self, point: Floats) -> Heads:
        slopes, logits = np.split(point / self._scale, [self._prior.size])
        coef = np.zeros_like(self.first.coef)
        coef[self.first.uses] = self._rotated(slopes.reshape(self._prior.shape), back=True)
        shares = np.exp((logits - np.logaddexp.reduce(logits)).clip(LOWEST_LOGIT))
        return replace(self.first, coef=coef, shares=shares)

    def _loss(self, point: Floats) -> tuple[float, Floats]:
        heads, n_rows = self._heads(point), self.likelihood.n_rows
        (loss, slopes, groups), coef = self.likelihood(heads), heads.coef[heads.uses]
        shrink, counts = self._prior * coef, groups + 1  # one more group keeps a share above 0
        loss += float((shrink * coef).sum(dtype=float) / 2 - np.log(heads.shares).sum())
        gradient = [self._rotated(slopes + shrink).ravel(), heads.shares * counts.sum() - counts]
        return loss / n_rows, np.concatenate(gradient) / (self._scale * n_rows)
