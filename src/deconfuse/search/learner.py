"""What a kind of expert gives the search."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from scipy.special import entr

from deconfuse.core.chunks import Chunk
from deconfuse.core.rows import Floats, Rows
from deconfuse.core.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.experts.mixture import Mixture

T = TypeVar("T")

# No verdict is surer than this: the search may have missed a domain, or the model may not suit the data.
SUREST = 0.99
# What the verdict weighs, by name.
Statistics = Mapping[str, float]


@dataclass(frozen=True, order=True)
class Pair:
    """Two domains of a candidate."""

    distance: float  # by which the nearest are merged first
    a: int
    b: int
    statistics: Statistics = field(compare=False)


@dataclass(frozen=True, eq=False)
class Candidate(Generic[T]):
    """Some domains, fitted to a learner's `data`."""

    fit: T  # the learner's own
    responsibilities: Floats  # (domains, groups)
    log_likelihood: float  # on held-out rows, where the experts have no evidence of their own
    evidence: float  # less the cost of what was fitted to the rows that it is taken on
    n_parameters: float  # of that
    pairs: list[Pair]  # but for those of two known domains
    log_odds: float | None = None  # that its domains are distinct, where other evidence has settled that

    @property
    def n_domains(self) -> int:
        return len(self.responsibilities)

    def entropy(self, data: Chunk) -> float:
        """The doubt about the domains of all groups together."""
        return float(entr(self.responsibilities.astype(float)).sum(axis=0) @ data.weight)


@dataclass(frozen=True, eq=False)
class Final:
    """A candidate's domains, fitted to all rows."""

    mixture: Mixture[Any]
    rows: Floats  # (domains,) how many each has
    converged: bool = False
    n_iter: int = 0
    notices: tuple[str, ...] = ()
    totals: tuple[float, float] | None = None  # the log-likelihood of all rows, and the number of parameters
    starts: tuple[int, int] = (0, 0)  # how many starts reached this fit, and how many were made


class Moves(Protocol[T]):
    """What the driver offers to a learner that explores by moves of its own."""

    candidates: list[Candidate[T]]

    def offer(self, candidate: Candidate[T]) -> Candidate[T]: ...

    def descend(self, candidate: Candidate[T]) -> Candidate[T]: ...

    def grow(self, candidate: Candidate[T], most: int) -> None: ...

    def lead(self, allowed: tuple[int, ...] | None = None) -> tuple[Candidate[T], float]: ...


class Learner(ABC, Generic[T]):
    data: Chunk  # the groups on which candidates are compared: all, a sample, or those held out
    most = MAX_DOMAINS  # splits can show no more domains than this
    tabulates = False  # whether fits cost so little that every number of domains gets one
    surest = SUREST
    search_share = 0.8  # of the time, for progress

    def __init__(self, rows: Rows, settings: Settings) -> None:
        self.rows, self.settings = rows, settings
        self.n_known = 0 if rows.known is None else int(rows.known.max()) + 1
        self.allowed = settings.allowed(self.n_known)
        self.compares = settings.n_domains is not None or settings.criterion != "conflict"  # finished fits

    @abstractmethod
    def fit(self, responsibilities: Floats) -> Candidate[T]:
        """Fit domains that start from these probabilities (domains, groups)."""

    @abstractmethod
    def split(self, candidate: Candidate[T]) -> Candidate[T]:
        """The best that is found with one more domain."""

    @abstractmethod
    def finish(self, candidate: Candidate[T], report: Progress) -> Final: ...

    @abstractmethod
    def so_far(self, candidate: Candidate[T] | None) -> Final | None:
        """What there is to return at once after an interruption."""

    def explore(self, search: Moves[T]) -> None:
        """Offer the first candidates. The driver grows the best of them."""
        known, count = self.data.known, max(self.n_known, 1)
        start = np.ones((count, len(self.data.weight)))
        start = start if known is None else np.where(known < 0, start, known == np.arange(count)[:, None])
        search.offer(self.fit(start / start.sum(axis=0)))

    def merge(self, candidate: Candidate[T], agreeing: list[tuple[int, int]]) -> Candidate[T]:
        """One domain fewer: the first pair that agrees as one, or else the nearest."""
        a, b = (agreeing or [(pair.a, pair.b) for pair in sorted(candidate.pairs)])[0]
        joined = candidate.responsibilities.copy()
        joined[a] += joined[b]
        return self.fit(np.delete(joined, b, axis=0))

    def gain(self, more: Candidate[T], fewer: Candidate[T]) -> Statistics:
        return gain_of(more.evidence - fewer.evidence, self.data)

    def judge(self, more: Candidate[T], fewer: Candidate[T]) -> tuple[float, str] | None:
        """The log odds that its domains are distinct and the doubt, if the usual verdict does not apply."""
        return None

    def patient(self, more: Candidate[T], fewer: Candidate[T]) -> bool:
        """Whether to split once more after a split that found no new function."""
        return False


def gain_of(evidence: float, data: Chunk) -> Statistics:
    """The statistics of a rise in log evidence. The arcsinh is a log that also takes a fall."""
    return {"gain": np.arcsinh(evidence / 3), "gain_per_row": np.arcsinh(5 * evidence / data.copies.sum())}
