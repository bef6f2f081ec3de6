"""One softmax for each domain, and the likelihood of their mixture."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Ints
from deconfuse.experts.categorical.experts import with_strays
from deconfuse.experts.membership import posterior_of

LEAST_STRAY = 1e-4  # one wrong label must not overrule a whole group
MOST_STRAY = 0.7  # beyond this the labels are no task with errors, but noise
LOWEST_LOGIT = -40.0  # below the top one. Lower ones would make subnormal numbers, which are very slow


@dataclass(frozen=True, eq=False)
class Heads:
    uses: np.ndarray  # (domains, classes)
    penalty: Floats  # (domains,) the prior precision of each slope
    coef: Floats  # (domains, classes, columns)
    shares: Floats  # (domains,)
    stray: float  # the share of labels that are drawn evenly from all classes
    wrong: Floats  # (domains,) the share of the others that are drawn evenly from the domain's own
    n_iter: int = 0
    converged: bool = False

    @classmethod
    def blank(cls, uses: np.ndarray, penalty: Floats, columns: int, stray: float = LEAST_STRAY) -> Self:
        coef = np.zeros((*uses.shape, columns), np.float32)
        return cls(uses, penalty, coef, np.full(len(uses), 1 / len(uses)), stray, np.zeros(len(uses)))

    @property
    def foreign(self) -> float:
        """The probability that a domain gives to each label that is not its own."""
        return self.stray / self.uses.shape[1]

    def proba(self, x: Floats) -> Floats:
        """(domains, classes, rows)"""
        proba = np.full((*self.uses.shape, len(x)), self.foreign, np.float32)
        for k, own in enumerate(self.uses):
            proba[k, own] = self.tempered(k, self.softmax(k, x))
        return proba

    def softmax(self, domain: int, x: Floats) -> Floats:
        """(the domain's labels, rows)"""
        # Against the last label. With two, that leaves a product with a vector, which takes a third as long.
        coef = self.coef[domain, self.uses[domain]]
        logits = np.zeros((len(coef), len(x)), np.result_type(coef, x))
        np.matmul(coef[:-1] - coef[-1], x.T, out=logits[:-1])
        logits -= logits.max(axis=0)
        odds = np.exp(np.maximum(logits, LOWEST_LOGIT, out=logits), out=logits)
        odds /= odds.sum(axis=0)
        return odds

    def tempered(self, domain: int, softmax: Floats) -> Floats:
        own = with_strays(softmax, float(self.wrong[domain]), int(self.uses[domain].sum()))
        return with_strays(own, self.stray, self.uses.shape[1])


def labels_of(data: Chunk) -> Ints:
    return data.y[0].astype(np.intp)


def infer(data: Chunk, log_proba: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """p(domain | labels) (domains, groups), and the log-likelihood of each group."""
    return posterior_of(data.total(log_proba), shares, data)


def stray_share(data: Chunk, uses: np.ndarray, members: Floats) -> float:
    """The share of strays that explains how many rows have a label foreign to their group's domain."""
    weights = data.to_rows(members) * data.copies
    room = weights.sum(axis=1) @ (~uses).mean(axis=1)
    return float(np.clip(weights[~uses[:, labels_of(data)]].sum() / (room + 1), LEAST_STRAY, MOST_STRAY))


class _Own(NamedTuple):
    """The kept rows that can be a domain's and have one of its labels: only these bear on its softmax."""

    rows: Ints
    x: Floats
    labels: Ints  # counted among the domain's own


class Likelihood:
    """Of the rows marked `kept`. With `members` (domains, groups), domains are given and not inferred."""

    def __init__(
        self, uses: np.ndarray, data: Chunk, kept: np.ndarray, members: Floats | None = None
    ) -> None:
        self.data, self.kept, self.members = data, kept, members
        self.copies = data.copies * kept
        self.n_rows = self.copies.sum()
        self.groups = data.weight * (data.total(kept.astype(float)) > 0)
        labels, self.own = labels_of(data), []
        known = np.full(len(data), -1) if data.known is None else data.to_rows(data.known)
        for k, used in enumerate(uses):
            rows = np.flatnonzero(used[labels] & kept & ((known < 0) | (known == k)))
            x = data.x if len(rows) == len(data) else data.x[rows]
            self.own.append(_Own(rows, x, (np.cumsum(used) - 1)[labels[rows]]))

    def __call__(self, heads: Heads) -> tuple[float, Floats, Floats]:
        """Sums over the rows: the loss, its gradient in `coef[uses]`, and the groups of each domain."""
        data = self.data
        log_proba = np.tile(np.log(heads.foreign) * self.kept, (len(self.own), 1))
        errors = []
        for k, own in enumerate(self.own):
            answer, at = heads.softmax(k, own.x), (own.labels, np.arange(len(own.rows)))
            given = answer[at].astype(float)
            proba = heads.tempered(k, given)
            log_proba[k, own.rows] = np.log(proba)
            answer[at] -= 1
            errors.append((answer, (1 - heads.stray) * (1 - heads.wrong[k]) * given / proba))
        if (members := self.members) is None:
            members, total = infer(data, log_proba, heads.shares)
        else:
            total = (members * (data.total(log_proba) + np.log(heads.shares)[:, None])).sum(axis=0)

        slopes, weights = [], data.to_rows(members) * self.copies
        for own, (error, not_stray), weight in zip(self.own, errors, weights, strict=True):
            pull = weight[own.rows] * not_stray
            error *= np.where(pull > np.exp(LOWEST_LOGIT / 2), pull, 0).astype(np.float32)
            others = error[:-1] @ own.x
            slopes += [others, -others.sum(axis=0, keepdims=True)]  # a row's errors sum to 0
        return float(-total @ self.groups), np.concatenate(slopes), members @ self.groups
