"""EM during a course: which domain each episode belongs to, first as told and then by Bayes' rule."""

from dataclasses import replace

import numpy as np

from deconfuse.chunks import Chunk
from deconfuse.mixture import Mixture, Solution, bayes, constant_gate
from deconfuse.networks.experts import NetworkExperts
from deconfuse.rows import Floats
from deconfuse.solvers.conclusion import IDLE_SHARE, numbering, solution
from deconfuse.solvers.course import NEGLIGIBLE, Course, Step

# For this share of the steps the networks follow their guide, since they know less than it does.
GUIDED = 0.5
# Running totals forget at this pace, which averages over about a thousand rows.
MEMORY = 0.95
# Steps of EM on the shares, once the networks are at rest.
ROUNDS = 5


class Membership:
    def __init__(self, course: Course, n_domains: int, guide: Floats | None) -> None:
        """`guide` is (rows, domains) probabilities."""
        self.course, self.guided = course, guide is not None
        self.counts = np.ones(n_domains)
        self.last = np.full((n_domains, len(course.episodes.weight)), 1 / n_domains)
        if guide is not None:
            self.last = np.array(guide[course.order[course.episodes.starts]].T, float)

    def infer(self, step: Step, log_likelihood: Floats) -> Floats:
        """(domains, episodes) probabilities, from log-likelihoods of that shape."""
        if not self.guided or self.course.done >= GUIDED:
            self.last[:, step.index] = posterior(log_likelihood, self.counts, step.episodes)[0]
        members = self.last[:, step.index]
        self.counts = MEMORY * self.counts + members @ step.episodes.weight + IDLE_SHARE
        return members * (members > NEGLIGIBLE)

    def conclude(
        self, experts: NetworkExperts, found: Solution, least_spread: Floats | float = 0
    ) -> Solution:
        """The mixture with its domains numbered. `found` says how they were chosen."""
        episodes, shares = self.course.episodes, self.counts
        log_likelihood = experts.judge(episodes).log_likelihood
        for _ in range(ROUNDS):
            members = posterior(log_likelihood, shares, episodes)[0]
            shares = (members @ episodes.weight).clip(IDLE_SHARE)
        of_rows = episodes.to_rows(members) @ episodes.copies / episodes.copies.sum()
        order = numbering(of_rows, experts.predict(episodes)[0], episodes)
        experts = replace(experts, spread=np.maximum(experts.spread, least_spread))
        mixture = Mixture(experts, constant_gate(shares / shares.sum())).domains(order)
        pairs = (sorted(order.index(k) for k in pair) for pair in found.duplicates)
        return replace(
            solution(self.course, mixture, float(np.abs(members - self.last).sum(axis=0).mean() / 2)),
            selection=found.selection,
            duplicates=sorted((a, b) for a, b in pairs),
            notices=found.notices,
        )


def posterior(log_likelihood: Floats, counts: Floats, groups: Chunk) -> tuple[Floats, Floats]:
    """p(domain | y) (domains, groups), and the log-likelihood of each group."""
    members, total = bayes((log_likelihood + np.log(counts / counts.sum())[:, None])[None], groups)
    return members[0], total[0]
