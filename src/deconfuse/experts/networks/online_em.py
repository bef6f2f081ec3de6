"""EM during a course: which domain each episode belongs to, first as told and then by Bayes' rule."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import send
from deconfuse.core.numbering import pairs_in
from deconfuse.core.rows import Floats
from deconfuse.experts.mixture import Mixture, Solution, constant_gate, posterior_of
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.conclusion import IDLE_SHARE, numbering, solution
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.trainer import Trainer, without_negligible

# For this share of the steps the networks follow their guide, since they know less than it does.
GUIDED = 0.5
# Running totals forget at this pace, which averages over about a thousand rows.
MEMORY = 0.95
# Steps of EM on the shares, once the networks are at rest.
ROUNDS = 5


class Membership:
    def __init__(self, trainer: Trainer, n_domains: int, guide: Floats | None) -> None:
        """`guide` is (rows, domains) probabilities."""
        self.trainer, self.guided = trainer, guide is not None
        last = np.full((n_domains, len(trainer.episodes.weight)), 1 / n_domains)
        if guide is not None:
            last[:] = guide[trainer.order[trainer.episodes.starts]].T
        self._counts, self._last = send(np.ones(n_domains), trainer.device), send(last, trainer.device)

    @property
    def counts(self) -> Floats:
        """(domains,) of the latest episodes."""
        return self._counts.cpu().double().numpy()

    @property
    def last(self) -> Floats:
        """(domains, episodes) each episode's probabilities when it was last seen."""
        return self._last.cpu().double().numpy()

    def infer(self, step: Batch, log_likelihood: Tensor) -> Tensor:
        """(domains, episodes) probabilities, from log-likelihoods of that shape."""
        index, weight = step.send(step.index), step.send(step.episodes.weight.astype(float))
        if self.guided and self.trainer.done < GUIDED:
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
        episodes, shares = self.trainer.episodes, self.counts
        log_likelihood = experts.evaluate(episodes).log_likelihood
        for _ in range(ROUNDS):
            members = posterior(log_likelihood, shares, episodes)[0]
            shares = (members @ episodes.weight).clip(IDLE_SHARE)
        of_rows = episodes.to_rows(members) @ episodes.copies / episodes.copies.sum()
        order = numbering(of_rows, experts.predict(episodes)[0], episodes)
        experts = replace(experts, spread=np.maximum(experts.spread, least_spread))
        mixture = Mixture(experts, constant_gate(shares / shares.sum())).domains(order)
        ended = solution(self.trainer, mixture, float(np.abs(members - self.last).sum(axis=0).mean() / 2))
        duplicates = pairs_in(np.array(order), found.duplicates)
        return replace(
            ended, selection=found.selection, duplicates=duplicates, notices=found.notices + ended.notices
        )


def posterior(log_likelihood: Floats, counts: Floats, groups: Chunk) -> tuple[Floats, Floats]:
    """p(domain | y) (domains, groups), and the log-likelihood of each group."""
    return posterior_of(log_likelihood, counts / counts.sum(), groups)
