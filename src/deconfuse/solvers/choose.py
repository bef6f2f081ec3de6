"""Choosing the number of domains: merge experts until all that are left conflict."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from deconfuse.solvers import conflict, moves, noise, terms
from deconfuse.solvers.em import Run
from deconfuse.solvers.scatter import scatter
from deconfuse.solvers.workbench import Workbench


@dataclass(frozen=True)
class Rung:
    """The best fit that was found with one number of domains."""

    run: Run
    agreeing: list[conflict.Pair]  # the pairs of domains that do not conflict, the nearest first

    @classmethod
    def of(cls, bench: Workbench, run: Run) -> "Rung":
        pairs = conflict.pairs(bench.data, run)
        return cls(run, [pair for pair in pairs if not pair.conflict and pair.b >= bench.n_known])

    @property
    def count(self) -> int:
        return self.run.mixture.n_domains


def descend(bench: Workbench, rung: Rung, allowed: Collection[int]) -> Rung:
    """The first rung from here down whose domains all conflict, or the nearest below it that is allowed."""
    while rung.count > min(allowed) and rung.agreeing:
        rung = below(bench, rung)
    while rung.count > min(allowed) and rung.count not in allowed:
        # With too few experts for the functions, they may overlap, but they are no duplicates.
        rung = replace(below(bench, rung), agreeing=[])
    return rung


def below(bench: Workbench, rung: Rung) -> Rung:
    if rung.agreeing:
        run = moves.merge(bench, rung.run, rung.agreeing[0].a, rung.agreeing[0].b)
    else:
        run = bench.settle(moves.drop(bench, rung.run).mixture, rounds=2)
    return Rung.of(bench, bench.note(run, "merge"))


def above(bench: Workbench, rung: Rung) -> Rung:
    """One more domain, whether or not the data ask for it."""
    run = moves.split(bench, rung.run, rung.count + 1, force=True)
    if bench.settings.expert == "linear" and bench.sampled and not bench.brief:
        # The highest maximum of a sample is often a sliver of rows that lie close by chance.
        run = max(run, scatter(bench, rung.run, rung.count + 1), key=lambda run: run.log_likelihood[0])
    elif bench.settings.expert == "linear":
        # Lines end at a maximum of the likelihood, which a further domain must never lower.
        lower, run = (bench.maximise(start.mixture) for start in (rung.run, run))
        if bench.settings.family != "auto" and not bench.brief:
            rival = bench.maximise(moves.likeliest(bench, rung.run, rung.count + 1))
            run = max(run, rival, key=lambda run: run.log_likelihood[0])
        if run.log_likelihood[0] < lower.log_likelihood[0]:
            largest = int(lower.rows[0].argmax())
            twins = lower.mixture.domains([*range(rung.count), largest])
            halved = np.isin(np.arange(rung.count + 1), [largest, rung.count]) * np.log(0.5)
            run = bench.maximise(replace(twins, gate=twins.gate.shifted(halved)))
    return Rung.of(bench, bench.note(run, "force"))


def polish(bench: Workbench, run: Run) -> Run:
    """Decide again on each part of the noise model, now that no spare expert stands in for it."""
    if "mean" in bench.revised:
        run = bench.run(run.mixture, 4)
        thin = bench.run(run.mixture.with_experts(mean=terms.thinned(run.mixture.experts.mean)), 3)
        # Terms that stand in for each other all look dispensable, and are not.
        dropped = len(run.mixture.experts.mean.basis.terms) - len(thin.mixture.experts.mean.basis.terms)
        run = thin if thin.score > run.score - bench.margin - terms.KEEP * dropped else run
    if bench.revised:
        run = bench.settle(run.mixture)
    run = noise.choose_tails(bench, noise.choose_scale(bench, run))
    return bench.note(noise.choose_slopes(bench, noise.choose_intercepts(bench, run)), "polish")
