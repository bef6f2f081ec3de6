"""EM during a course: which domain each episode belongs to, first as told and then by Bayes' rule."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from deconfuse.chunks import Chunk
from deconfuse.mixture import Mixture, Solution, constant_gate, posterior_of
from deconfuse.networks.devices import send
from deconfuse.networks.experts import NetworkExperts
from deconfuse.rows import Floats
from deconfuse.solvers.conclusion import IDLE_SHARE, numbering, solution
from deconfuse.solvers.course import Course, without_negligible
from deconfuse.solvers.order import pairs_in
from deconfuse.solvers.steps import Step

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
        last = np.full((n_domains, len(course.episodes.weight)), 1 / n_domains)
        if guide is not None:
            last[:] = guide[course.order[course.episodes.starts]].T
        self._counts, self._last = send(np.ones(n_domains), course.device), send(last, course.device)

    @property
    def counts(self) -> Floats:
        """(domains,) of the latest episodes."""
        return self._counts.cpu().double().numpy()

    @property
    def last(self) -> Floats:
        """(domains, episodes) each episode's probabilities when it was last seen."""
        return self._last.cpu().double().numpy()

    def infer(self, step: Step, log_likelihood: Tensor) -> Tensor:
        """(domains, episodes) probabilities, from log-likelihoods of that shape."""
        index, weight = step.send(step.index), step.send(step.episodes.weight.astype(float))
        if self.guided and self.course.done < GUIDED:
            members = self._last[:, index]
        else:
            members = step.pinned(log_likelihood + self._counts.log()[:, None]).softmax(dim=0)
            self._last.index_copy_(1, index, members)
        self._counts = self._counts.addmv(members, weight, beta=MEMORY).add_(IDLE_SHARE)
        return without_negligible(members)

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
        ended = solution(self.course, mixture, float(np.abs(members - self.last).sum(axis=0).mean() / 2))
        duplicates = pairs_in(np.array(order), found.duplicates)
        return replace(
            ended, selection=found.selection, duplicates=duplicates, notices=found.notices + ended.notices
        )


def posterior(log_likelihood: Floats, counts: Floats, groups: Chunk) -> tuple[Floats, Floats]:
    """p(domain | y) (domains, groups), and the log-likelihood of each group."""
    return posterior_of(log_likelihood, counts / counts.sum(), groups)
