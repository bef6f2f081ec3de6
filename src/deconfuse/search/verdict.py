"""The verdict: how many domains the candidates show."""

from collections.abc import Sequence
from typing import TypeVar

from deconfuse.search.learner import Candidate, Learner

T = TypeVar("T")


def rank(candidate: Candidate[T]) -> tuple[int, bool, float]:
    """Fewer domains first, and among as many the best."""
    return candidate.n_domains, not candidate.vouched, -candidate.evidence


def choose(candidates: Sequence[Candidate[T]], learner: Learner[T]) -> Candidate[T]:
    """The most domains that all conflict and improve on fewer, of the numbers that are allowed."""
    ranked = sorted(candidates, key=rank)
    most = [candidate for candidate in ranked if candidate.n_domains == ranked[-1].n_domains]
    chosen, *others = [c for c in ranked if c.n_domains in learner.allowed] or most
    for more in others:
        if more.n_domains > chosen.n_domains and (
            more.vouched or (not more.agreeing and learner.improves(more, chosen))
        ):
            chosen = more
    return chosen
