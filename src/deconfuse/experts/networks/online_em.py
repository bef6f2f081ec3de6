"""EM during training: which domain each episode belongs to, first as told and then by Bayes' rule."""

import numpy as np
from torch import Tensor

from deconfuse.core.devices import send
from deconfuse.core.rows import Floats
from deconfuse.experts.membership import posterior_of
from deconfuse.experts.mixture import Mixture, constant_gate
from deconfuse.experts.networks.batches import Batch
from deconfuse.experts.networks.conclusion import IDLE_SHARE, has_converged
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.trainer import Trainer, without_negligible

# For this share of the steps the networks follow their guide, since they know less than it does.
GUIDED = 0.5
# The decay of the running totals, which averages over about a thousand rows.
MEMORY = 0.95
# Steps of EM on the shares, once the networks are trained.
ROUNDS = 5


class OnlineEM:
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

    def conclude(self, experts: NetworkExperts) -> tuple[Mixture[NetworkExperts], Floats, bool]:
        """The mixture, the rows of each domain, and whether the fit has converged."""
        episodes, shares = self.trainer.episodes, self.counts
        log_likelihood = experts.evaluate(episodes).log_likelihood
        for _ in range(ROUNDS):
            members = posterior_of(log_likelihood, shares, episodes)[0]
            shares = (members @ episodes.weight).clip(IDLE_SHARE)
        converged = has_converged(self.trainer, float(np.abs(members - self.last).sum(axis=0).mean() / 2))
        rows = episodes.to_rows(members) @ episodes.copies
        return Mixture(experts, constant_gate(shares / shares.sum())), rows, converged
