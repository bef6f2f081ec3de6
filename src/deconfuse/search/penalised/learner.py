"""Linear and smooth experts: explore with more domains than needed, and let the driver merge them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from deconfuse.core.chunks import Source
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import MAX_DOMAINS, Progress, Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.finish import Data, finish, with_errors
from deconfuse.experts.irls.fitter import Fitter, better
from deconfuse.experts.irls.start import fit_one, with_gate
from deconfuse.experts.mixture import Solution
from deconfuse.experts.penalised.scale import has_bound
from deconfuse.search import conflict
from deconfuse.search.driver import search
from deconfuse.search.learner import Candidate, Final, Learner, Moves
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.branches import NOISE_SHAPING, grow_branches
from deconfuse.search.penalised.explore import add_one, explore
from deconfuse.search.penalised.random_starts import QUORUM, best_start
from deconfuse.search.penalised.rethread import rethread

# The search first allows this many domains, and twice as many whenever nearly all of them conflict.
FIRST_LIMIT = 8
# Before one function is the finding, this many layers are tried: enough to part a dozen parallel ones.
LAYERS = 20


class Fitted(NamedTuple):
    fitter: Fitter  # with which to go on
    run: Run


Penalised = Candidate[Fitted]


def fit(
    rows: Rows,
    sources: Ints,
    settings: Settings,
    progress: Progress | None = None,
    everything: Source | None = None,
) -> Solution:
    """With `everything`, the search works on `rows`, which are a fair part of it, and the fit ends on all."""
    with one_blas_thread():
        return search(PenalisedLearner(rows, sources, settings, everything), progress)


class PenalisedLearner(Learner[Fitted]):
    tabulates = True

    def __init__(self, rows: Rows, sources: Ints, settings: Settings, everything: Source | None) -> None:
        super().__init__(rows, settings)
        self.sources, self.whole = sources, Data.of(rows, settings, everything)
        self.fitter, self.single = fit_one(self.whole.discounted, sources, settings)
        self.data = self.fitter.data

    def fit(self, responsibilities: Floats) -> Penalised:
        blank = moves.loosened(self.single.mixture.domains([0] * len(responsibilities)))
        start = self.fitter.restart(blank, responsibilities[None], self.single.inlier[0])
        return self._enriched(self.fitter.settle(start))

    def explore(self, search: Moves[Fitted]) -> None:
        fitter, single, settings = self.fitter, self.single, self.settings
        if settings.expert == "linear" and len(self.allowed) == 1 and self._random_starts(search):
            return
        most, run = max(FIRST_LIMIT, min(self.allowed) + 2), single
        while True:
            run = explore(fitter, run, most)
            count = search.descend(self._enriched(run)).n_domains
            if run.mixture.n_domains < most or count < most - 2 or most >= max(self.allowed):
                break
            most *= 2
        if count == 1 and single.mixture.n_domains == 1:
            if run.mixture.n_domains > 1:
                # What is left after merging can be worse than the function that was never split.
                search.offer(self._enriched(single))
            layered = fitter.note(moves.layer(fitter, single, LAYERS), "layer")
            if layered.score > run.score + fitter.margin:
                count = search.descend(self._enriched(explore(fitter, layered, MAX_DOMAINS))).n_domains
        if count < min(self.allowed):
            del search.candidates[:-1]  # only growing from here keeps the likelihood from falling
        plain = settings.family == settings.gate == "auto" and self.data.sizes is self.data.known is None
        if run.mixture.n_domains > count + 1 and plain:
            tree = _candidate(*grow_branches(fitter, single))
            if tree.n_domains > 1 and tree.n_domains in self.allowed and self.improves(tree, search.choice()):
                search.candidates[:] = [tree]

    def splits(self, candidate: Penalised) -> Iterator[Penalised]:
        fitter, run = candidate.fit
        yield _candidate(fitter := replace(fitter, frozen=()), add_one(fitter, run))

    def merge(self, candidate: Penalised) -> Penalised:
        fitter, run = candidate.fit
        fitter = replace(fitter, frozen=())
        if candidate.agreeing:
            run = moves.merge(fitter, run, *candidate.agreeing[0])
        else:
            run = fitter.settle(moves.drop(fitter, run).mixture, rounds=2)
        if self.settings.expert == "linear" and not (fitter.searching or fitter.brief):
            run = better(run, best_start(fitter, run, run.mixture.n_domains))
        return _candidate(fitter, fitter.note(run, "merge"))

    def refine(self, candidate: Penalised) -> Penalised:
        (old, run), settings, data = candidate.fit, self.settings, self.data
        if candidate.n_domains == 1 and settings.family == "auto" and has_bound(data.y[0], data.copies):
            # A free noise model would close in on the pile, and pull the one curve away from the other rows.
            plain, run = fit_one(self.whole.discounted, self.sources, replace(settings, family="gaussian"))
            old = replace(plain.enriched(), record=old.record)
        fitter = self._thorough(old)
        run = noise.polish(fitter, run if old.searching else fitter.settle(run.mixture))
        if settings.n_domains is None and settings.criterion == "conflict":
            # Its neighbours only explain the choice, so they get no new terms and few starts.
            fitter = replace(fitter, revised=(), settings=replace(fitter.settings, n_init=3), brief=True)
        return _candidate(fitter, run, candidate.agreeing if old.searching else None)

    def improves(self, more: Penalised, fewer: Penalised) -> bool:
        return _favoured(more) > _favoured(fewer) + self.fitter.margin

    def finish(self, candidate: Penalised, report: Progress) -> Final:
        fitter, run, whole = self._thorough(candidate.fit.fitter), candidate.fit.run, self.whole
        if len(whole.pool) > len(self.data) and (fitter.revised or whole.everything is not None):
            fitter = replace(fitter, data=replace(whole.discounted, dtype=np.float32))
            run = (
                fitter.settle(run.mixture, rounds=2, steps=3)
                if fitter.revised
                else fitter.run(run.mixture, 3)
            )
        run = finish(whole, noise.sharpen(fitter, run).mixture, fitter.settings, fitter.frozen)
        # Curves are finished on discounted weights, and the figures are of the rows as given.
        factor = 1 if whole.everything is not None else whole.pool.copies.sum() / run.rows.sum()
        return Final(
            with_errors(whole, run, fitter.settings),
            factor * run.rows[0],
            run.converged and not fitter.record.cut_short,
            run.n_iter,
            totals=(factor * run.log_likelihood[0], run.n_parameters[0]),
            starts=fitter.agreement(candidate.n_domains),
        )

    def so_far(self, candidate: Penalised | None) -> Final:
        run = candidate.fit.run if candidate else self.fitter.record.best or self.single
        return Final(run.mixture, run.rows[0])

    def _thorough(self, fitter: Fitter) -> Fitter:
        settings = replace(fitter.settings, n_init=self.settings.n_init)
        full = replace(fitter, settings=settings, searching=False, brief=False).enriched()
        return full.freezing("gate") if fitter.frozen else full

    def _random_starts(self, search: Moves[Fitted]) -> bool:
        """Straight lines have few local optima, so starts that agree on conflicting domains are sure."""
        fitter, count = self.fitter, self.allowed[0]
        own = replace(fitter, rng=np.random.default_rng(self.settings.seed + 1))
        run, straight = best_start(own, self.single, count), fitter.straight(self.single)
        found = search.offer(self._enriched(run if straight else rethread(own, run)))
        return (
            straight
            and fitter.agreement(count)[0] >= min(QUORUM, self.settings.n_init)
            and not found.agreeing
        )

    def _enriched(self, run: Run) -> Penalised:
        rich, gate = self.fitter.enriched(), self.settings.gate
        if rich.revised or not isinstance(gate, str):
            run = rich.settle(with_gate(run.mixture, gate))
        return _candidate(rich, rich.note(noise.choose_slopes(rich, noise.choose_tails(rich, run)), "enrich"))


def _candidate(fitter: Fitter, run: Run, agreeing: list[tuple[int, int]] | None = None) -> Penalised:
    agreeing = conflict.agreeing(fitter.data, run) if agreeing is None else agreeing
    figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
    return Candidate(Fitted(fitter, run), run.proba[0], *figures, agreeing)


def _favoured(candidate: Penalised) -> float:
    """A trunk with branches need only do nearly as well as free experts."""
    fitter = candidate.fit.fitter
    return candidate.evidence + NOISE_SHAPING * fitter.data.copies.sum() * bool(fitter.frozen)
