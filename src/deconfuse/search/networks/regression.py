"""The learner of networks for numbers.

Smooth experts make the first proposal. Annealed networks challenge it on held-out groups, with as many
domains, fewer and more. The winner's domains are then learned from all rows.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from deconfuse.core.chunks import Chunk
from deconfuse.core.devices import seeded
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.experts.irls.fitter import CLEAR
from deconfuse.experts.irls.noise import possible_scales
from deconfuse.experts.membership import posterior_of
from deconfuse.experts.mixture import Mixture, Solution, constant_gate
from deconfuse.experts.networks.conclusion import IDLE_SHARE
from deconfuse.experts.networks.experts import NetworkExperts
from deconfuse.experts.networks.holdout import deal, long_enough, part
from deconfuse.experts.networks.online_em import ROUNDS
from deconfuse.experts.networks.regression import spread_on, train
from deconfuse.search import separation
from deconfuse.search.driver import search
from deconfuse.search.learner import Candidate, Final, Learner, Moves, Statistics, gain_of
from deconfuse.search.penalised import learner as penalised
from deconfuse.search.stacking import Stack
from deconfuse.training import Recipe


class Trained(NamedTuple):
    mixture: Mixture[NetworkExperts]  # with the shares and the noise of the held-out groups
    scores: Floats  # (held-out groups,) log-likelihoods, times their weights
    length: float  # the share of a full training
    guide: Floats | None  # (rows, domains) that the networks started from


def fit(rows: Rows, sources: Ints, settings: Settings, progress: Progress | None, recipe: Recipe) -> Solution:
    guide = None if recipe.image_shape else penalised.fit(rows, sources, settings).uninterrupted()
    with seeded(recipe.seed, recipe.device):
        return search(RegressorLearner(rows, settings, recipe, guide), progress)


class RegressorLearner(Learner[Trained]):
    def __init__(self, rows: Rows, settings: Settings, recipe: Recipe, smooth: Solution | None) -> None:
        self.recipe, self.smooth, self.guide = recipe, smooth, None
        if smooth is not None:
            seen = smooth.mixture.posterior(rows)
            tame = _tame(rows.y, seen.fits_no_domain)
            rows, self.guide = part(rows, tame), seen.proba[tame]
        super().__init__(rows, settings)
        self.held = deal(rows, recipe) == 0
        self.data = Chunk.grouped(part(rows, self.held))

    def explore(self, search: Moves[Trained]) -> None:
        count = min(self.allowed) if self.guide is None else self.guide.shape[1]
        first, _ = long_enough(
            lambda length: self._trained(count, length, self.guide), lambda t: t.scores.sum()
        )
        if self.smooth is None or count == 1:
            search.offer(self._candidate(first))
            return
        # The smooth experts' verdict rests on all rows, so it stands unless fewer networks do clearly better.
        chance = sum(row["probability"] for row in self.smooth.selection if row["n_domains"] >= count)
        log_odds = -np.inf if self.smooth.duplicates else float(logit(min(chance, 1)))
        best = search.offer(replace(self._candidate(first), log_odds=log_odds))
        for fewer in reversed([k for k in self.allowed if k <= count]):
            rival = self._candidate(self._trained(fewer))
            if self._evidence(rival, best) > CLEAR:
                search.candidates[:] = [
                    replace(c, log_odds=None) for c in search.candidates if c.n_domains > fewer
                ]
                best = search.offer(replace(rival, log_odds=log_odds))
            elif fewer < count:
                search.offer(rival)
                break

    def fit(self, responsibilities: Floats) -> Candidate[Trained]:
        """From nothing: these are of the held-out groups, which the networks must not learn from."""
        return self._candidate(self._trained(len(responsibilities)))

    def split(self, candidate: Candidate[Trained]) -> Candidate[Trained]:
        return self._candidate(self._trained(candidate.n_domains + 1))

    def gain(self, more: Candidate[Trained], fewer: Candidate[Trained]) -> Statistics:
        return gain_of(self._evidence(more, fewer), self.data)

    def patient(self, more: Candidate[Trained], fewer: Candidate[Trained]) -> bool:
        """Two networks may gain nothing on three functions."""
        return True

    def finish(self, candidate: Candidate[Trained], report: Progress) -> Final:
        held, _, length, guide = candidate.fit
        guide = held.posterior(self.rows).proba if guide is None else guide
        em, experts = train(self.rows, self.recipe, candidate.n_domains, length, guide)
        # A network's own rows understate its noise.
        experts = replace(experts, spread=np.maximum(experts.spread, held.experts.spread))
        return Final(*em.conclude(experts), em.trainer.epochs_done)

    def so_far(self, candidate: Candidate[Trained] | None) -> Final | None:
        if candidate is None:
            return None
        return Final(candidate.fit.mixture, candidate.fit.mixture.posterior(self.rows).proba.sum(axis=0))

    def _trained(self, count: int, length: float = 1, guide: Floats | None = None) -> Trained:
        data, start = self.data, None if guide is None else guide[~self.held]
        em, experts = train(part(self.rows, ~self.held), self.recipe, count, length, start)
        for _ in range(ROUNDS):
            members, scores = posterior_of(experts.evaluate(data).log_likelihood, em.counts, data)
            # A spread never falls below that on the training rows, or it could close in on one held-out row.
            experts = replace(experts, spread=np.maximum(experts.spread, spread_on(experts, data, members)))
        gate = constant_gate(em.counts.clip(IDLE_SHARE) / em.counts.sum())
        return Trained(Mixture(experts, gate), scores * data.weight, length, guide)

    def _evidence(self, more: Candidate[Trained], fewer: Candidate[Trained]) -> float:
        """The held-out gain, or its likelihood ratio against none where luck in training could give it."""
        gains = more.fit.scores - fewer.fit.scores
        return float(min(gains.sum(), gains.sum() ** 2 / (2 * len(gains) * gains.var() + 1e-12)))

    def _candidate(self, found: Trained) -> Candidate[Trained]:
        proba, score = found.mixture.responsibilities(self.data), float(found.scores.sum())
        answers = found.mixture.experts.predict(self.data)[0]
        data = replace(self.data, x=answers.reshape(-1, len(self.data)).T)
        stack = Stack(data, np.arange(data.x.shape[1]), self.settings, possible_scales(data.y, "auto"))
        fitter, run = stack.weigh(answers, proba)
        pairs = separation.pairs(fitter, stack.enriched(fitter, run))
        return Candidate(found, proba, score, score, found.mixture.experts.spread.size, pairs)


def _tame(y: Floats, stray: np.ndarray) -> np.ndarray:
    """All rows but the strays that lie far outside the range of the rest, whose squares would drown them."""
    if stray.all():
        return stray
    low, high = y[~stray].min(axis=0), y[~stray].max(axis=0)
    return ((2 * low - high <= y) & (y <= 2 * high - low) | (low == high)).all(axis=1)
