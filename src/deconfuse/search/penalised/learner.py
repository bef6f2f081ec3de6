"""Linear and smooth experts: domains that share a shape, free ones, and rare ones among the strays."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from deconfuse.core.chunks import Source
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.sampling import sample
from deconfuse.core.settings import Progress, Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.finish import Data, finish, with_errors
from deconfuse.experts.irls.fitter import CLEAR, Fitter, better
from deconfuse.experts.irls.start import SAMPLE_ROWS, fit_one, with_gate
from deconfuse.experts.mixture import Solution
from deconfuse.experts.penalised.experts import Experts
from deconfuse.search import separation, verdict
from deconfuse.search.driver import Search, search
from deconfuse.search.learner import Candidate, Final, Learner, Moves
from deconfuse.search.penalised import families, moves
from deconfuse.search.penalised.explore import add_one, explore
from deconfuse.search.penalised.growth import likeliest_classes
from deconfuse.search.penalised.random_starts import QUORUM, best_start, gated_start
from deconfuse.search.penalised.rethread import rethread
from deconfuse.search.penalised.shapes import freed, released, shared_shapes
from deconfuse.search.penalised.strays import LEAST_STRAYS, from_strays, strays_of
from deconfuse.search.verdict import NOISE_SHAPING

# The search first allows this many domains, and twice as many whenever nearly all of them conflict.
FIRST_LIMIT = 8
# The second way to search is left out where the first has found domains that are this probable.
SURE = 0.9
# With more coefficients than this in one function, free experts are tried first.
RICH = 60
# Two fits are different candidates if their responsibilities differ by this much for each group.
MOVED = 0.1
# Free experts that gain less than this per row over one function, and do not conflict, only shape its noise.
SHAPING = 0.15


Penalised = Candidate[Run]


def fit(
    rows: Rows,
    sources: Ints,
    settings: Settings,
    progress: Progress | None = None,
    everything: Source | None = None,
    onward: Callable[["PenalisedLearner", Search[Run]], Search[Any]] | None = None,
) -> Solution:
    """The best of a search for each family that the settings and the target allow.

    With `everything`, the search works on `rows`, which are a fair part of it, and the fit ends on all.
    `onward` is the driver's, and also takes the learner.
    """
    with one_blas_thread():
        whole, found = Data.of(rows, settings, everything), list[tuple[float, Solution]]()
        rivals = list(families.rivals(whole.pool, settings))
        for i, rival in enumerate(rivals):
            learner = PenalisedLearner(rows, sources, rival, whole)
            solution = search(learner, _part(progress, i, len(rivals)), onward and partial(onward, learner))
            if solution.interrupted:
                return replace(found[0][1], notices=solution.notices) if found else solution
            own = next(row for row in solution.selection if row["n_domains"] == solution.mixture.n_domains)
            found.append((own["evidence"] - (CLEAR if found else 0), solution))
        return max(found, key=lambda pair: pair[0])[1]


def fit_like(rows: Rows, sources: Ints, settings: Settings, experts: Experts) -> Solution:
    """A fresh search, with the family and the bounds that these experts have."""
    with one_blas_thread():
        return search(PenalisedLearner(rows, sources, families.like(experts, settings)))


def _part(progress: Progress | None, place: int, count: int) -> Progress | None:
    return progress and (lambda stage, done: progress(stage, (place + done) / count))


class PenalisedLearner(Learner[Run]):
    tabulates = True

    def __init__(self, rows: Rows, sources: Ints, settings: Settings, whole: Data | None = None) -> None:
        super().__init__(rows, settings)
        self.sources, self.whole = sources, whole or Data.of(rows, settings)
        self.fitter, self.single = fit_one(self.whole.discounted, sources, settings)
        self.data, self._classes = self.fitter.data, cache(self._likeliest)
        # A growth mixture with given numbers of classes is asked for its maximum likelihood at each.
        named = self.fitter.has_classes(self.single) and settings.n_domains is not None
        self.growth = named and self.fitter.straight(self.single)

    def fit(self, responsibilities: Floats) -> Penalised:
        blank = moves.loosened(self.single.mixture.domains([0] * len(responsibilities)))
        start = self.fitter.restart(blank, responsibilities[None], self.single.inlier[0])
        return self._enriched(self.fitter.settle(start))

    def explore(self, search: Moves[Run]) -> None:
        lines = self.settings.expert == "linear"
        if self.growth:
            search.offer(self._classes(min(self.allowed)))
            return
        if lines and len(self.allowed) == 1 and self._random_starts(search):
            return
        single = search.offer(self._enriched(self.single))
        if max(self.allowed) == 1:
            return
        # Rows that determine so rich a function need no shared shape, and each start costs much.
        rich = self.single.mixture.experts.mean.basis.size * len(self.data.y) > RICH
        n_rows = self.fitter.n_rows
        for way in [self._free_experts, self._shapes] if rich else [self._shapes, self._free_experts]:
            others = [c.evidence - moves.CONTENDER * n_rows for c in search.candidates]
            self.fitter.record.rival = max(single.evidence + SHAPING * n_rows, *others)
            way(search)
            lead, chance = search.lead()
            sure = chance > SURE and lead.n_domains >= max(min(self.allowed), 2)
            if sure and not lines and (rich or lead.fit.mixture.experts.mean.proportional):
                break
        if chance < SURE and lead is not single:
            self._strays(search, single)
        if self.settings.gate == "auto" and self.data.sizes is None and not sure:
            search.offer(self._enriched(gated_start(self.fitter, self.single)))
        self._strays(search, search.lead()[0])
        if lines and search.lead()[0].n_domains < max(self.settings.n_domains or [0]):
            self._forced_lines(search)

    def split(self, candidate: Penalised) -> Penalised:
        if self.growth:
            return self._classes(candidate.n_domains + 1)
        run = replace(candidate.fit, mixture=released(candidate.fit.mixture))
        return self._candidate(add_one(self._neighbour_fitter(), run))

    def merge(self, candidate: Penalised, agreeing: list[tuple[int, int]]) -> Penalised:
        if self.growth:
            return self._classes(candidate.n_domains - 1)
        fitter, run, settings = self.fitter.enriched(), candidate.fit, self.settings
        if not agreeing and not self.compares:
            nearest = min(candidate.pairs)
            return self._candidate(moves.merge(self._neighbour_fitter(), run, nearest.a, nearest.b))
        if agreeing:
            return self._candidate(fitter.note(moves.merge(fitter, run, *agreeing[0]), "merge"))
        run = fitter.settle(moves.drop(fitter, run).mixture, rounds=2)
        if settings.expert == "linear":
            run = replace(run, mixture=released(run.mixture))
            run = better(run, best_start(fitter, run, run.mixture.n_domains))
            run = run if fitter.sampled else fitter.maximise(run.mixture)
        return self._candidate(run)

    def finish(self, candidate: Penalised, report: Progress) -> Final:
        fitter, run, whole, settings = self.fitter, candidate.fit, self.whole, self.settings
        fitter = replace(fitter, searching=False).enriched()
        run = noise.polish(fitter, run)
        if len(whole.pool) > len(self.data) and (fitter.revised or whole.everything is not None):
            fitter = replace(fitter, data=whole.single)
            run = (
                fitter.settle(run.mixture, rounds=2, steps=2)
                if fitter.revised
                else fitter.run(run.mixture, 3)
            )
        mixture = noise.sharpen(fitter, run).mixture
        run = finish(whole, released(mixture) if settings.expert == "linear" else mixture, fitter.settings)
        # Curves are finished on discounted weights, and the figures are of the rows as given.
        factor = 1 if whole.everything is not None else whole.pool.copies.sum() / run.rows.sum()
        return Final(
            with_errors(whole, replace(run, mixture=released(run.mixture)), fitter.settings),
            factor * run.rows[0],
            run.converged and not self.fitter.record.cut_short,
            run.n_iter,
            totals=(factor * run.log_likelihood[0], run.n_parameters[0]),
            starts=self.fitter.agreement(candidate.n_domains),
        )

    def so_far(self, candidate: Penalised | None) -> Final:
        run = candidate.fit if candidate else self.fitter.record.best or self.single
        return Final(released(run.mixture), run.rows[0])

    def _likeliest(self, count: int) -> Penalised:
        """Each grows from the one before, so that a further class never lowers the likelihood."""
        if count <= max(self.n_known, 1):
            return self._enriched(self.single)
        fewer = self._classes(count - 1).fit
        if count > min(self.allowed):
            return self._enriched(add_one(self.fitter, fewer))
        return self._enriched(likeliest_classes(self.fitter, fewer, count))

    def _random_starts(self, search: Moves[Run]) -> bool:
        """Straight lines have few local optima, so starts that agree on distinct domains are sure."""
        fitter, count = self.fitter, self.allowed[0]
        own = replace(fitter, rng=np.random.default_rng(self.settings.seed + 1))
        straight = fitter.straight(self.single)
        if straight and count > 1 and self.single.mixture.experts.between is not None:
            search.offer(self._enriched(likeliest_classes(own, self.single, count)))
        run = best_start(own, self.single, count)
        found = search.offer(self._enriched(run if straight else rethread(own, run)))
        agreed = fitter.agreement(count)[0] >= min(QUORUM, self.settings.n_init)
        return straight and agreed and not verdict.agreeing(found.pairs)

    def _shapes(self, search: Moves[Run]) -> None:
        fitter, best, n_rows = self.fitter, -np.inf, self.fitter.n_rows
        for shared in shared_shapes(fitter, self.single):
            if shared.score < best - NOISE_SHAPING * n_rows:
                break
            free = freed(fitter, shared)
            moved = np.abs(free.proba - shared.proba).sum(axis=1).mean() > MOVED
            close = shared.score > free.score - NOISE_SHAPING * n_rows and self.settings.expert != "linear"
            for run in [shared, free] if moved and close else [free]:
                run = noise.choose_effects(fitter, run, self.single.mixture)
                search.offer(
                    self._enriched(run)
                    if run.score > max(best, self.single.score) - fitter.margin
                    else self._candidate(run)
                )
            best = max(best, run.score)

    def _free_experts(self, search: Moves[Run]) -> None:
        most, run = max(FIRST_LIMIT, min(self.allowed) + 2), self.single
        while True:
            run = explore(self.fitter, run, most)
            count = search.descend(self._enriched(run)).n_domains if run is not self.single else 1
            if run.mixture.n_domains < most or count < most - 2 or most >= max(self.allowed):
                break
            most *= 2

    def _strays(self, search: Moves[Run], lead: Penalised) -> None:
        """On the sample, or on the pool where only that has enough of them."""
        fitter = self.fitter
        run, strays = lead.fit, strays_of(fitter, lead.fit)
        if len(strays) < 2 * LEAST_STRAYS and fitter.sampled:
            fitter = replace(fitter, data=self.whole.single)
            run, strays = fitter.run(run.mixture, 1), strays_of(fitter, run)
        if len(strays) < LEAST_STRAYS or lead.n_domains >= max(self.allowed):
            return
        if (grown := from_strays(fitter, run, strays)) is None:
            return
        if fitter is not self.fitter and not verdict.agreeing(separation.pairs(fitter, grown)):
            self.fitter, self.data = fitter, fitter.data
            search.candidates[:] = [self._candidate(run)]
        if fitter is self.fitter:
            search.offer(self._candidate(grown))

    def _forced_lines(self, search: Moves[Run]) -> None:
        """Domains that the data do not ask for have many maxima of nearly one height.

        So they are sought on more rows, and grown one by one, which keeps the likelihood from falling.
        """
        lead, pool = search.lead()[0], self.whole.discounted
        kept = [c for c in search.candidates if c.n_domains <= lead.n_domains or c.evidence > lead.evidence]
        if self.fitter.sampled and len(self.data) < SAMPLE_ROWS["smooth"]:
            self.data = sample(pool, SAMPLE_ROWS["smooth"], self.fitter.rng)
            self.fitter = replace(self.fitter, data=self.data, sampled=len(self.data) < len(pool))
            moved = {c: self._candidate(self.fitter.run(c.fit.mixture, 4)) for c in kept}
            lead, kept = moved[lead], list(moved.values())
        search.candidates[:] = kept
        search.grow(lead, min(self.allowed))

    def _neighbour_fitter(self) -> Fitter:
        """Fits that only explain the choice get no new terms and few starts."""
        if self.compares:
            return self.fitter.enriched()
        return replace(self.fitter, revised=(), settings=replace(self.settings, n_init=3))

    def _enriched(self, run: Run) -> Penalised:
        rich, gate = self.fitter.enriched(), self.settings.gate
        if rich.revised or not isinstance(gate, str):
            run = rich.settle(run if isinstance(gate, str) else with_gate(run.mixture, gate))
        return self._candidate(rich.note(noise.choose_slopes(rich, noise.choose_tails(rich, run)), "enrich"))

    def _candidate(self, run: Run) -> Penalised:
        figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
        return Candidate(run, run.proba[0], *figures, separation.pairs(self.fitter, run))
