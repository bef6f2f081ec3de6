"""One softmax for each domain, fitted together by climbing the penalised likelihood of the mixture."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from deconfuse.chunks import Chunk
from deconfuse.experts.categorical import with_strays
from deconfuse.mixture import bayes
from deconfuse.rows import Floats, Ints

INTERCEPT_PENALTY = 0.01  # wide, but it keeps the intercept of a label without rows finite
LEAST_STRAY = 1e-4  # one wrong label must not overrule a whole group
MOST_STRAY = 0.7  # beyond this the labels are no task with errors, but noise
# The curvature of the log-likelihood for each row of a label, once most rows are well predicted.
CURVATURE = 0.1
LOWEST_LOGIT = -40.0  # below the top one. Lower ones would make subnormal numbers, which are very slow


@dataclass(frozen=True, eq=False)
class Heads:
    uses: np.ndarray  # (domains, classes)
    penalty: Floats  # (domains,) the prior precision of each slope
    coef: Floats  # (domains, classes, columns)
    shares: Floats  # (domains,)
    stray: float  # the share of labels that are drawn evenly from all classes
    n_iter: int = 0
    converged: bool = False

    @classmethod
    def blank(cls, uses: np.ndarray, penalty: Floats, columns: int, stray: float = LEAST_STRAY) -> Self:
        coef = np.zeros((*uses.shape, columns), np.float32)
        return cls(uses, penalty, coef, np.full(len(uses), 1 / len(uses)), stray)

    @property
    def foreign(self) -> float:
        """The probability that a domain gives to each label that is not its own."""
        return self.stray / self.uses.shape[1]

    def proba(self, x: Floats) -> Floats:
        """(domains, classes, rows)"""
        proba = np.full((*self.uses.shape, len(x)), self.foreign, np.float32)
        for k, own in enumerate(self.uses):
            proba[k, own] = with_strays(_softmax(self.coef[k, own], x), self.stray, len(own))
        return proba


def labels_of(data: Chunk) -> Ints:
    return data.y[0].astype(np.intp)


def infer(data: Chunk, log_proba: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """p(domain | labels) (domains, groups), and the log-likelihood of each group."""
    proba, total = bayes((data.total(log_proba) + np.log(shares)[:, None])[None], data)
    return proba[0], total[0]


def stray_share(data: Chunk, uses: np.ndarray, members: Floats) -> float:
    """The share of strays that explains how many rows have a label foreign to their group's domain."""
    weights = data.to_rows(members) * data.copies
    room = weights.sum(axis=1) @ (~uses).mean(axis=1)
    return float(np.clip(weights[~uses[:, labels_of(data)]].sum() / (room + 1), LEAST_STRAY, MOST_STRAY))


def climb(
    heads: Heads, data: Chunk, kept: np.ndarray, max_iter: int, tol: float, members: Floats | None = None
) -> Heads:
    """Fit to the rows marked `kept`, until a step gains less than `tol` for each row.

    With `members` (domains, groups), groups are held in those domains and not inferred.
    """
    objective = _Objective(heads, data, kept, members)
    options = {"maxiter": max_iter, "ftol": tol, "gtol": 0, "maxcor": 6}
    found = minimize(objective, objective.start, jac=True, method="L-BFGS-B", options=options)
    return replace(objective.heads(found.x), n_iter=found.nit, converged=found.status != 1)


class _Own(NamedTuple):
    """The kept rows that have one of a domain's labels: only these bear on its softmax."""

    rows: Ints
    x: Floats
    labels: Ints  # counted among the domain's own


class _Objective:
    """The loss for each row and its gradient, in parameters scaled to a curvature near 1."""

    def __init__(self, heads: Heads, data: Chunk, kept: np.ndarray, members: Floats | None) -> None:
        self.first, self.data, self.kept, self.members = heads, data, kept, members
        labels, uses = labels_of(data), heads.uses
        self.copies = data.copies * kept
        self.mass = self.copies.sum()
        self.groups = data.weight * (data.total(kept.astype(float)) > 0)
        self.own = []
        for used in uses:
            rows = np.flatnonzero(used[labels] & kept)
            self.own.append(_Own(rows, data.x[rows], (np.cumsum(used) - 1)[labels[rows]]))

        domain, label = np.nonzero(uses)
        self.prior = np.repeat(heads.penalty[domain, None], data.x.shape[1], axis=1).astype(np.float32)
        self.prior[:, 0] = INTERCEPT_PENALTY
        counts = (np.bincount(labels, self.copies, uses.shape[1]) / uses.sum(axis=0).clip(1))[label]
        variances = data.remember("variances", lambda: np.einsum("ij,ij->j", data.x, data.x) / len(data))
        slopes = (CURVATURE * counts[:, None] * variances + self.prior).ravel()
        self.scale = np.sqrt(np.r_[slopes, 1 + heads.shares * self.groups.sum()] / self.mass)
        self.start = np.r_[heads.coef[uses].ravel(), np.log(heads.shares)] * self.scale

    def heads(self, point: Floats) -> Heads:
        slopes, shares = np.split(point / self.scale, [self.prior.size])
        coef = np.zeros_like(self.first.coef)
        coef[self.first.uses] = slopes.reshape(self.prior.shape)
        return replace(self.first, coef=coef, shares=np.exp(log_softmax(shares).clip(LOWEST_LOGIT)))

    def __call__(self, point: Floats) -> tuple[float, Floats]:
        heads, data = self.heads(point), self.data
        log_proba = np.tile(np.log(heads.foreign) * self.kept, (len(self.own), 1))
        errors = []
        for k, own in enumerate(self.own):
            answer = _softmax(heads.coef[k, heads.uses[k]], own.x)
            given = answer[own.labels, np.arange(len(own.rows))].astype(float)
            proba = with_strays(given, heads.stray, heads.uses.shape[1])
            log_proba[k, own.rows] = np.log(proba)
            answer[own.labels, np.arange(len(own.rows))] -= 1
            errors.append((answer, (1 - heads.stray) * given / proba))
        if (members := self.members) is None:
            members, total = infer(data, log_proba, heads.shares)
        else:
            total = (members * (data.total(log_proba) + np.log(heads.shares)[:, None])).sum(axis=0)

        slopes = []
        for own, (error, not_stray), weight in zip(
            self.own, errors, data.to_rows(members) * self.copies, strict=True
        ):
            pull = weight[own.rows] * not_stray
            error *= np.where(pull > np.exp(LOWEST_LOGIT / 2), pull, 0).astype(np.float32)
            slopes.append(error @ own.x)
        coef, counts = (
            heads.coef[heads.uses],
            members @ self.groups + 1,
        )  # one more group keeps a share above 0
        shrink = self.prior * coef
        loss = (shrink * coef).sum(dtype=float) / 2 - total @ self.groups - np.log(heads.shares).sum()
        gradient = [(np.concatenate(slopes) + shrink).ravel(), heads.shares * counts.sum() - counts]
        return loss / self.mass, np.concatenate(gradient) / (self.scale * self.mass)


def _softmax(coef: Floats, x: Floats) -> Floats:
    """(labels, rows)"""
    logits = coef @ x.T
    logits -= logits.max(axis=0)
    odds = np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits)
    odds /= odds.sum(axis=0)
    return odds
