"""The one search for every kind of expert: grow, merge, choose, finish and number."""

from collections.abc import Callable
from functools import cache
from typing import Any, Generic, TypeVar

import numpy as np
from scipy.special import logit

from deconfuse.core.numbering import numbering
from deconfuse.core.rows import Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS, Progress
from deconfuse.experts.mixture import INTERRUPTED, RunnerUp, Solution
from deconfuse.search import verdict
from deconfuse.search.criteria import criteria
from deconfuse.search.learner import Candidate, Final, Learner
from deconfuse.search.verdict import Finding

T = TypeVar("T")

# An information criterion chooses among up to this many domains more than conflict.
BEYOND = 3
# A number of domains with this probability is reported, and is the runner-up if no other has more.
PLAUSIBLE = 0.1


def search(
    learner: Learner[T],
    progress: Progress | None = None,
    onward: Callable[["Search[T]"], "Search[Any]"] | None = None,
) -> Solution:
    """After Ctrl-C, the best fit so far, if the learner has one.

    `onward` takes the place of exploring: it is given the search, and returns the one to be concluded.
    """
    state, report = Search(learner), progress or (lambda stage, done: None)
    try:
        report("Searching for the domains", 0.1 * learner.search_share)
        return (onward or Search.explored)(state).conclude(report)
    except KeyboardInterrupt:
        if (final := learner.so_far(state.choice() if state.candidates else None)) is None:
            raise
        order = _order(final, learner.rows)
        # Where more domains are asked for than were reached, the smallest is there several times.
        order = np.pad(order, (0, max(min(learner.allowed) - len(order), 0)), mode="edge")
        return Solution(
            final.mixture.domains(order), False, final.n_iter, notices=(INTERRUPTED, *final.notices)
        )


class Search(Generic[T]):
    """The candidates so far, and the moves that every learner gets."""

    def __init__(self, learner: Learner[T]) -> None:
        self.learner, self.allowed = learner, learner.allowed
        self.candidates: list[Candidate[T]] = []
        self._judge, self._split = cache(self._judged), cache(learner.split)

    def explored(self) -> "Search[T]":
        self.learner.explore(self)
        return self

    def conclude(self, report: Progress) -> Solution:
        learner, settings, share = self.learner, self.learner.settings, self.learner.search_share
        report("Choosing their number", 0.75 * share)
        table = self.table()
        count = self.choice().n_domains
        chances = (
            verdict.probabilities(self.findings(), learner.surest) if len(self.allowed) > 1 else {count: 1.0}
        )
        report("Fitting all rows", share)
        finals = {
            k: learner.finish(found.candidate, lambda stage, done: report(stage, share + (1 - share) * done))
            for k, found in table.items()
            if k == count or (learner.tabulates and learner.compares)
        }
        anchors = {k: k if k in finals else count for k in table}
        rows = [
            criteria(learner.data, table[k], chances[k], table[a].candidate, finals[a], learner.rows)
            for k, a in anchors.items()
        ]
        if settings.criterion != "conflict":
            count = min(rows, key=lambda row: getattr(row, settings.criterion)).n_domains
        final = finals[count]
        # With too few experts for the functions, they may overlap, but they are no duplicates.
        doubted = table[count].log_odds < logit(PLAUSIBLE) and self.lead()[0].n_domains <= count
        duplicates = table[count].agreeing if doubted else []
        details = [vars(row) for row in rows], duplicates, final.notices, final.starts
        second = max(table.keys() - {count}, key=chances.__getitem__, default=count)
        plausible = second != count and chances[second] >= PLAUSIBLE and settings.criterion == "conflict"
        runner_up = self._runner_up(table[second].candidate) if plausible else None
        solution = Solution(final.mixture, final.converged, final.n_iter, *details, runner_up)
        return solution.numbered(_order(final, learner.rows))

    def offer(self, candidate: Candidate[T]) -> Candidate[T]:
        self.candidates.append(candidate)
        return candidate

    def findings(self) -> dict[int, Finding[T]]:
        return verdict.findings(self.candidates, self._judge, self.learner.data.copies.sum())

    def lead(self, allowed: tuple[int, ...] | None = None) -> tuple[Candidate[T], float]:
        """The likeliest candidate, of any number of domains or of some, and its probability."""
        found = self.findings()
        chances = verdict.among(verdict.probabilities(found), allowed or found)
        count = max(chances, key=chances.__getitem__)
        return found[count].candidate, chances[count]

    def choice(self) -> Candidate[T]:
        return self.lead(self.allowed)[0]

    def descend(self, candidate: Candidate[T]) -> Candidate[T]:
        """Offer it, and merge its domains until they are distinct and their number is allowed."""
        found = self._finding(self.offer(candidate))
        while (count := found.candidate.n_domains) > min(self.allowed) and not (
            found.distinct and count in self.allowed
        ):
            found = self._merge(found)
        return found.candidate

    def grow(self, candidate: Candidate[T], most: int) -> None:
        """Split while that finds new functions, or until the number of domains is one that is allowed."""
        failed = False
        while candidate.n_domains < min(most, max(self.learner.most, min(self.allowed))):
            fewer, candidate = candidate, self.offer(self._split(candidate))
            if self._finding(candidate).distinct:
                failed = False
            elif candidate.n_domains in self.allowed:
                if failed or not self.learner.patient(candidate, fewer):
                    break
                failed = True

    def table(self) -> dict[int, Finding[T]]:
        """The findings to report, once the choice has had its neighbours for rivals."""
        learner, settings, done = self.learner, self.learner.settings, set[int]()
        while (chosen := self.choice()).n_domains not in done:
            count, found = chosen.n_domains, self.findings()
            done.add(count)
            more = found.get(count + 1)  # one that is compared gets a new try below
            fair = more and (learner.compares or more.candidate.log_likelihood > chosen.log_likelihood)
            if not (learner.tabulates and fair):
                self.grow(chosen, max(self.allowed))
            if learner.tabulates:
                self._fill(found[count])
        found = self.findings()
        chances = verdict.among(verdict.probabilities(found), self.allowed)
        most = chosen.n_domains + (1 if settings.criterion == "conflict" else BEYOND)
        short = learner.tabulates and settings.n_domains is None
        return {k: found[k] for k in chances if not short or k <= most or chances[k] >= PLAUSIBLE}

    def _runner_up(self, candidate: Candidate[T]) -> RunnerUp:
        data = self.learner.data
        rows = data.to_rows(candidate.responsibilities) @ data.copies
        order, rough = np.argsort(-rows), self.learner.tabulates and self.learner.so_far(candidate)
        return RunnerUp((rows[order] / rows.sum()).tolist(), rough.mixture.domains(order) if rough else None)

    def _fill(self, chosen: Finding[T]) -> None:
        """A candidate for each number of domains to be reported. Those to be compared get a new try."""
        settings, count = self.learner.settings, chosen.candidate.n_domains
        compared = self.learner.compares
        for k in range(count - 1, min(self.allowed) - 1, -1):
            if compared or k not in self.findings():
                self._merge(self.findings()[k + 1])
        for k in range(count, max(settings.n_domains or [min(count + BEYOND * compared, MAX_DOMAINS)])):
            self.offer(self.learner.split(self.findings()[k].candidate))

    def _merge(self, found: Finding[T]) -> Finding[T]:
        return self._finding(self.offer(self.learner.merge(found.candidate, found.agreeing)))

    def _finding(self, candidate: Candidate[T]) -> Finding[T]:
        return self._judge(candidate, verdict.rival(self.findings(), candidate.n_domains))

    def _judged(self, candidate: Candidate[T], fewer: Candidate[T] | None) -> Finding[T]:
        entropy = candidate.entropy(self.learner.data)
        if candidate.log_odds is not None:
            return Finding(candidate, entropy, candidate.log_odds, "small gain")
        if fewer and (own := self.learner.judge(candidate, fewer)):
            return Finding(candidate, entropy, *own)
        gain = self.learner.gain(candidate, fewer) if fewer else verdict.AMPLE
        return Finding(candidate, entropy, *verdict.weakest(candidate.pairs, gain))


def _order(final: Final, rows: Rows) -> Ints:
    """Domains of equal share go by their mean answer, or their mean label."""
    ties = np.zeros(len(final.rows))
    if (np.diff(np.sort(final.rows)) < 1e-6 * final.rows.sum()).any():
        means = final.mixture.predict_all(rows.x).mean(axis=0)
        ties = means @ np.arange(1, means.shape[1] + 1)
    return numbering(final.rows, ties, rows.known)
