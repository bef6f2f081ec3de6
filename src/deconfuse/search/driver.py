"""The one search for every kind of expert: grow, merge, choose, finish and number."""

from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from deconfuse.core.numbering import numbering
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS, Progress
from deconfuse.experts.mixture import INTERRUPTED, Solution
from deconfuse.search import verdict
from deconfuse.search.criteria import criteria
from deconfuse.search.learner import Candidate, Final, Learner

T = TypeVar("T")

# An information criterion chooses among up to this many domains more than conflict.
BEYOND = 3


def search(learner: Learner[T], progress: Progress | None = None) -> Solution:
    """After Ctrl-C, the best fit so far, if the learner has one."""
    state = Search(learner)
    try:
        return state.run(progress or (lambda stage, done: None))
    except KeyboardInterrupt:
        if (final := learner.so_far(state.choice() if state.candidates else None)) is None:
            raise
        found = Solution(final.mixture, False, final.n_iter, notices=(INTERRUPTED, *final.notices))
        return found.numbered(_order(final, learner.rows))


class Search(Generic[T]):
    """The candidates so far, and the moves that every learner gets."""

    def __init__(self, learner: Learner[T]) -> None:
        self.learner, self.allowed = learner, learner.allowed
        self.candidates: list[Candidate[T]] = []

    def run(self, report: Progress) -> Solution:
        learner, settings, share = self.learner, self.learner.settings, self.learner.search_share
        report("Searching for the domains", 0.1 * share)
        learner.explore(self)
        report("Choosing their number", 0.75 * share)
        chosen = self._decide()
        table = self._table(chosen)
        report("Fitting all rows", share)
        compared = learner.tabulates and (settings.n_domains is not None or settings.criterion != "conflict")
        finals = {
            k: learner.finish(candidate, lambda stage, done: report(stage, share + (1 - share) * done))
            for k, candidate in table.items()
            if compared or candidate is chosen
        }
        anchors = {k: k if k in finals else chosen.n_domains for k in table}
        selection = [criteria(learner.data, table[k], table[a], finals[a]) for k, a in anchors.items()]
        if settings.criterion != "conflict":
            chosen = table[min(selection, key=lambda row: getattr(row, settings.criterion)).n_domains]
        final = finals[chosen.n_domains]
        details = [vars(row) for row in selection], chosen.agreeing, final.notices, final.starts
        return Solution(final.mixture, final.converged, final.n_iter, *details).numbered(
            _order(final, learner.rows)
        )

    def offer(self, candidate: Candidate[T]) -> Candidate[T]:
        self.candidates.append(candidate)
        return candidate

    def choice(self) -> Candidate[T]:
        return verdict.choose(self.candidates, self.learner)

    def descend(self, candidate: Candidate[T]) -> Candidate[T]:
        """Offer it, and merge its domains until all conflict and their number is allowed."""
        self.offer(candidate)
        while candidate.n_domains > min(self.allowed) and (
            candidate.agreeing or candidate.n_domains not in self.allowed
        ):
            merged = self.learner.merge(candidate)
            # With too few experts for the functions, they may overlap, but they are no duplicates.
            candidate = self.offer(merged if candidate.agreeing else replace(merged, agreeing=[]))
        return candidate

    def grow(self, candidate: Candidate[T], most: int) -> None:
        """Split while that finds new functions, or until the number of domains is one that is allowed."""
        failed = False
        while candidate.n_domains < min(most, max(self.learner.most, min(self.allowed))):
            fewer, candidate = candidate, self._split(candidate)
            if not candidate.agreeing and self.learner.improves(candidate, fewer):
                failed = False
            elif candidate.n_domains in self.allowed:
                if failed or not self.learner.patient(candidate, fewer):
                    break
                failed = True

    def _split(self, candidate: Candidate[T]) -> Candidate[T]:
        found = sorted(map(self.offer, self.learner.splits(candidate)), key=verdict.rank)
        return next((c for c in found if not c.agreeing and self.learner.improves(c, candidate)), found[0])

    def _decide(self) -> Candidate[T]:
        """Refine and grow the leading candidate, until the lead stays with one that has had both."""
        while (chosen := self.choice()).n_domains < min(self.allowed):
            self._split(chosen)
        refined: list[Candidate[T]] = []
        grown: list[Candidate[T]] = []
        while (chosen := self.choice()) not in grown:
            if chosen in refined:
                grown.append(chosen)
                self.grow(chosen, max(self.allowed))
            elif any(other.n_domains == chosen.n_domains for other in refined):
                refined.append(chosen)
            else:
                better = self.learner.refine(chosen)
                self.candidates = [c for c in self.candidates if c.n_domains != chosen.n_domains]
                refined.append(self.offer(better))
        return chosen

    def _table(self, chosen: Candidate[T]) -> dict[int, Candidate[T]]:
        """The best candidate for each number of domains that is reported, rising."""
        learner, settings = self.learner, self.learner.settings
        table = {c.n_domains: c for c in [*sorted(self.candidates, key=verdict.rank)[::-1], chosen]}
        if not learner.tabulates:
            return dict(sorted(table.items()))
        most = min(chosen.n_domains + (1 if settings.criterion == "conflict" else BEYOND), MAX_DOMAINS)
        wanted = settings.n_domains or range(min(self.allowed), most + 1)
        for k in range(chosen.n_domains - 1, min(wanted) - 1, -1):
            table[k] = learner.merge(table[k + 1])
        for k in range(chosen.n_domains + 1, max(wanted) + 1):
            if k > chosen.n_domains + 1 or k not in table:
                table[k] = self._split(table[k - 1])
        return {k: table[k] for k in wanted}


def _order(final: Final, rows: Rows) -> Ints:
    """Domains of equal share go by their mean answer, or their mean label."""
    ties = np.zeros(len(final.rows))
    if (np.diff(np.sort(final.rows)) < 1e-6 * final.rows.sum()).any():
        means = final.mixture.predict_all(rows.x).mean(axis=0)
        ties = means @ np.arange(1, means.shape[1] + 1)
    return numbering(final.rows, ties, rows.known)
