"""Choosing the number of domains: merge experts until all that are left conflict."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from deconfuse.experts.penalised import noise, terms
from deconfuse.experts.penalised.em import Run
from deconfuse.experts.penalised.fitter import Fitter
from deconfuse.search import conflict
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.random_starts import best_start


@dataclass(frozen=True)
class Rung:
    """The best fit that was found with one number of domains."""

    run: Run
    agreeing: list[conflict.Pair]  # the pairs of domains that do not conflict, the nearest first

    @classmethod
    def of(cls, fitter: Fitter, run: Run) -> "Rung":
        pairs = conflict.pairs(fitter.data, run)
        return cls(run, [pair for pair in pairs if not pair.conflict and pair.b >= fitter.n_known])

    @property
    def count(self) -> int:
        return self.run.mixture.n_domains


def descend(fitter: Fitter, rung: Rung, allowed: Collection[int]) -> Rung:
    """The first rung from here down whose domains all conflict, or the nearest below it that is allowed."""
    while rung.count > min(allowed) and rung.agreeing:
        rung = below(fitter, rung)
    while rung.count > min(allowed) and rung.count not in allowed:
        # With too few experts for the functions, they may overlap, but they are no duplicates.
        rung = replace(below(fitter, rung), agreeing=[])
    return rung


def below(fitter: Fitter, rung: Rung) -> Rung:
    if rung.agreeing:
        run = moves.merge(fitter, rung.run, rung.agreeing[0].a, rung.agreeing[0].b)
    else:
        run = fitter.settle(moves.drop(fitter, rung.run).mixture, rounds=2)
    return Rung.of(fitter, fitter.note(run, "merge"))


def above(fitter: Fitter, rung: Rung) -> Rung:
    """One more domain, whether or not the data ask for it."""
    run = moves.split(fitter, rung.run, rung.count + 1, force=True)
    if fitter.settings.expert == "linear" and fitter.sampled and not fitter.brief:
        # The highest maximum of a sample is often a sliver of rows that lie close by chance.
        run = max(run, best_start(fitter, rung.run, rung.count + 1), key=lambda run: run.log_likelihood[0])
    elif fitter.settings.expert == "linear":
        # Lines end at a maximum of the likelihood, which a further domain must never lower.
        lower, run = (fitter.maximise(start.mixture) for start in (rung.run, run))
        if fitter.settings.family != "auto" and not fitter.brief:
            rival = fitter.maximise(moves.likeliest(fitter, rung.run, rung.count + 1))
            run = max(run, rival, key=lambda run: run.log_likelihood[0])
        if run.log_likelihood[0] < lower.log_likelihood[0]:
            largest = int(lower.rows[0].argmax())
            twins = lower.mixture.domains([*range(rung.count), largest])
            halved = np.isin(np.arange(rung.count + 1), [largest, rung.count]) * np.log(0.5)
            run = fitter.maximise(replace(twins, gate=twins.gate.shifted(halved)))
    return Rung.of(fitter, fitter.note(run, "force"))


def polish(fitter: Fitter, run: Run) -> Run:
    """Decide again on each part of the noise model, now that no spare expert stands in for it."""
    if "mean" in fitter.revised:
        run = fitter.run(run.mixture, 4)
        thin = fitter.run(run.mixture.with_experts(mean=terms.thinned(run.mixture.experts.mean)), 3)
        # Terms that stand in for each other all look dispensable, and are not.
        dropped = len(run.mixture.experts.mean.basis.terms) - len(thin.mixture.experts.mean.basis.terms)
        run = thin if thin.score > run.score - fitter.margin - terms.KEEP * dropped else run
    if fitter.revised:
        run = fitter.settle(run.mixture)
    run = noise.choose_tails(fitter, noise.choose_scale(fitter, run))
    return fitter.note(noise.choose_slopes(fitter, noise.choose_intercepts(fitter, run)), "polish")
