"""The search for linear and smooth experts along time.

Splits come from the usual moves, which treat blocks of consecutive rows as groups. The search without an
order gives one more proposal, and is kept unless the chain has clearly more evidence.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk, Source
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.core.timelines import runs, usual_step
from deconfuse.experts.chain.markov import FIRST_STAY, Chain
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import CLEAR, Record, better
from deconfuse.experts.irls.start import SAMPLE_ROWS
from deconfuse.experts.mixture import Mixture, Solution
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.search import verdict
from deconfuse.search.driver import Search
from deconfuse.search.learner import Candidate, Final, Learner, Moves, gain_of
from deconfuse.search.penalised import learner as penalised
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.learner import PenalisedLearner
from deconfuse.search.penalised.shapes import released
from deconfuse.search.sequences import em
from deconfuse.search.sequences.blocks import BLOCKS, Blocks
from deconfuse.search.sequences.finish import finished, timelines
from deconfuse.search.sequences.memory import memory_of
from deconfuse.search.sequences.plateaus import with_plateau

# Correlated rows carry less information, so the sample is this many times the usual size.
MORE_ROWS = 2
# If a chain gains this much evidence per row over the same experts on independent rows, the search without an
# order is skipped.
CLEAR_PER_ROW = 0.05

Sequential = Candidate[Run]


def fit(
    rows: Rows,
    sources: Ints,
    settings: Settings,
    progress: Progress | None = None,
    everything: Source | None = None,
) -> Solution:
    """With `everything`, whose chunks are timelines, `rows` are a fair part of it."""
    pool, whole = timelines(rows, settings, everything)
    independent, onward = replace(rows, group=None, order=None), partial(_with_time, rows, pool, whole)
    found = penalised.fit(independent, sources, settings, progress, everything, onward)
    chain = found.mixture.chain or Chain(usual_step(pool))
    return replace(found, mixture=replace(found.mixture, chain=chain))


def _with_time(
    rows: Rows, pool: Chunk, whole: Chunk | Source, unordered: PenalisedLearner, without_order: Search[Run]
) -> Search[Any]:
    """The search along time, unless the one without the order has about as much evidence."""
    learner = SequenceLearner(rows, unordered, pool, whole)
    with_order = Search(learner).explored()
    if learner.settings.expert == "linear" and len(learner.allowed) == 1:
        # A given number of lines has few maxima, so a chain that clearly gains on its own lines has won.
        chosen = with_order.choice()
        independent = learner.independent.run(replace(chosen.fit.mixture, chain=None), 4)
        if chosen.evidence > independent.score + CLEAR + CLEAR_PER_ROW * learner.data.weight.sum():
            return with_order
    unordered_fit = learner.independent.run(without_order.explored().choice().fit.mixture, 3)
    if unordered_fit.mixture.n_domains > learner.single.mixture.n_domains:
        with_order.descend(learner.chained(unordered_fit.mixture))
        learner.grow(with_order)
    chosen = with_order.choice()
    return (
        with_order
        if chosen.evidence + learner.memory(chosen) > unordered_fit.score + CLEAR
        else without_order
    )


class SequenceLearner(Learner[Run]):
    tabulates = True

    def __init__(self, rows: Rows, unordered: PenalisedLearner, pool: Chunk, whole: Chunk | Source) -> None:
        super().__init__(rows, replace(unordered.settings, gate="constant", random_effects=None))
        settings, self.pool, self.whole, self.step = self.settings, pool, whole, usual_step(pool)
        lines = settings.expert == "linear"
        size = max(SAMPLE_ROWS[settings.expert], len(unordered.data)) * (
            1 if lines and self.compares else MORE_ROWS
        )
        self.data = replace(runs(pool, size / len(pool), settings.seed + 1), dtype=np.float32)
        rng = np.random.default_rng(settings.seed)
        self.independent = replace(
            unordered.fitter, data=self.data, rng=rng, settings=settings, record=Record()
        )
        self.fitter = em.ChainFitter(**vars(self.independent))
        self.single = self.independent.run(unordered.single.mixture, 3)
        # Lines of a named family and number are the textbook's Markov regression.
        textbook = lines and settings.family != "auto" and min(self.allowed) == max(self.allowed) > 1
        self.correlated = not (textbook or isinstance(self.single.mixture.experts, GeneralisedExperts))
        self.memory, self._split = cache(self._memory), cache(self._best_split)
        self.blocks = Blocks(self.independent, self.single.mixture.experts.mean.basis.inputs, self.step)

    def fit(self, responsibilities: Floats) -> Sequential:
        blank = moves.loosened(self.single.mixture.domains([0] * len(responsibilities)))
        return self.chained(self.independent.restart(blank, responsibilities[None], self.single.inlier[0]))

    def chained(self, mixture: Mixture) -> Sequential:
        """A candidate with a chain, from a fit of independent rows."""
        return self._candidate(self._enriched(self._with_chain(mixture)))

    def explore(self, search: Moves[Run]) -> None:
        experts = self.single.mixture.experts
        run = self._enriched(self._with_chain(self.single.mixture))
        if run.mixture.chain and run.mixture.chain.correlation is not None:
            # A scale and a curve that were fitted to independent rows have overfitted the correlated noise,
            # and EM undoes that slowly. So also start from straight lines.
            lines = tuple(term for term in experts.mean.basis.terms if sum(1 + band for _, band in term) <= 1)
            straight = self._with_chain(self.single.mixture.with_experts(mean=experts.mean.on(lines)))
            run = better(run, self._enriched(noise.choose_scale(self.fitter, straight)))
        self._plateaus(search, search.offer(self._candidate(run)).fit)
        timeless = tuple(
            t for t in experts.mean.basis.terms if not self.blocks.monotone_inputs & dict(t).keys()
        )
        if len(timeless) < len(experts.mean.basis.terms) and run.mixture.n_domains < max(self.allowed):
            # A curve in time smooths a lasting change over, and leaves nothing to split.
            level = self._with_chain(self.single.mixture.with_experts(mean=experts.mean.on(timeless)))
            search.offer(self._from_blocks(level, revised=()))
        self.grow(search)

    def grow(self, search: Moves[Run]) -> None:
        """Each number of domains from the best fit with one fewer, up to one beyond the likeliest."""
        count = self.single.mixture.n_domains
        while count < max(self.allowed) and count <= max(search.lead()[0].n_domains, min(self.allowed) - 1):
            if (more := self.split(search.lead((count,))[0])) not in search.candidates:
                search.offer(more)
            count += 1

    def split(self, candidate: Sequential) -> Sequential:
        return self._split(candidate)

    def merge(self, candidate: Sequential, agreeing: list[tuple[int, int]]) -> Sequential:
        a, b = (agreeing or [(pair.a, pair.b) for pair in sorted(candidate.pairs)])[0]
        run = replace(candidate.fit, mixture=replace(candidate.fit.mixture, chain=None))
        proba, order = run.proba.copy(), np.arange(candidate.n_domains)
        proba[:, a] += proba[:, b]
        kept, order[a] = order != b, max((a, b), key=lambda k: run.rows[0, k])
        start = self.independent.restart(
            moves.pooled(run.mixture).domains(order[kept]), proba[:, kept], run.inlier[0]
        )
        return self.chained(start)

    def judge(self, more: Sequential, fewer: Sequential) -> tuple[float, str]:
        # Discount what long-memory noise would gain with fewer domains, beyond what it would gain with more.
        gain = more.evidence - fewer.evidence - max(self.memory(fewer) - self.memory(more), 0)
        # The verdict's conditions were calibrated on independent groups. Blocks are such if the noise is
        # uncorrelated.
        uncorrelated = (
            more.fit.mixture.chain and more.fit.mixture.chain.correlation is None and not self.memory(more)
        )
        first = uncorrelated and fewer.n_domains == self.single.mixture.n_domains
        found = verdict.weakest(
            more.pairs, gain_of(more.evidence - self.single.score if first else gain, self.data)
        )
        return min(found, (gain, "small gain")) if more.pairs else found

    def patient(self, more: Sequential, fewer: Sequential) -> bool:
        """A split may go to a calm and a noisy spell of one function before it finds the next."""
        return more.evidence > fewer.evidence + self.memory(fewer) + CLEAR

    def finish(self, candidate: Sequential, report: Progress) -> Final:
        fitter = replace(self.fitter, searching=False).enriched()
        run = noise.polish(fitter, candidate.fit)
        if len(self.pool) > len(self.data) and fitter.revised:
            fitter = replace(fitter, data=replace(self.pool, dtype=np.float32))
            run = fitter.settle(run.mixture, rounds=2, steps=3)
        mixture, run = finished(self.pool, self.whole, noise.sharpen(fitter, run).mixture, self.settings)
        totals = run.log_likelihood[0], run.n_parameters[0]
        return Final(
            mixture, run.rows[0], run.converged and not fitter.record.cut_short, run.n_iter, totals=totals
        )

    def so_far(self, candidate: Sequential | None) -> Final:
        run = candidate.fit if candidate else self.single
        return Final(released(run.mixture), run.rows[0])

    def _plateaus(self, search: Moves[Run], run: Run) -> None:
        """Offer plateaus one after another, with few steps of EM between, lest one absorb the next."""
        while (
            self.correlated and self.settings.noise != "shared" and run.mixture.n_domains < max(self.allowed)
        ):
            if (grown := with_plateau(run.mixture, self.data, self.blocks.of_length(BLOCKS[0]))) is None:
                break
            fewer, run = run, self._with_chain(grown, steps=4)
            if run.score < fewer.score + CLEAR:
                break
            search.offer(self._candidate(self._enriched(run)))

    def _with_chain(self, mixture: Mixture, steps: int = 12) -> Run:
        """Add a chain to a fit of independent rows or blocks, and run EM."""
        shares = mixture.gate_proba(self.data.x).mean(axis=0).clip(1e-6)
        chain = Chain.staying(self.step, shares / shares.sum(), FIRST_STAY)
        if self.correlated:
            chain = replace(chain, correlation=np.zeros((len(shares), len(self.data.y))))
        gate = mixture.gate.on(((),))
        return self.fitter.run(
            replace(mixture, gate=gate.shifted(np.log(shares) - gate.coef[..., 0]), chain=chain), steps
        )

    def _enriched(self, run: Run) -> Run:
        fitter = self.fitter.enriched()
        run = self._simplified(fitter.settle(run.mixture, rounds=3))
        return fitter.note(noise.choose_tails(fitter, run), "chain")

    def _simplified(self, run: Run) -> Run:
        """Drop the correlation of the noise, and share one noise level, where that raises the evidence."""
        chain = run.mixture.chain
        if chain and chain.correlation is not None:
            run = better(
                run, self.fitter.run(replace(run.mixture, chain=replace(chain, correlation=None)), 4)
            )
        spread, free = run.mixture.experts.log_variance, self.settings.expert == "linear" and self.compares
        if run.mixture.n_domains > 1 and self.correlated and spread.constant and not free:
            shared = run.mixture.with_experts(log_variance=replace(spread, proportional=True))
            run = better(run, self.fitter.run(shared, 4))
        return run

    def _best_split(self, candidate: Sequential) -> Sequential:
        return self._from_blocks(candidate.fit, self.independent.revised)

    def _from_blocks(self, run: Run, revised: tuple[str, ...]) -> Sequential:
        return self._candidate(
            self._enriched(better(*map(self._with_chain, self.blocks.splits(run, revised))))
        )

    def _candidate(self, run: Run) -> Sequential:
        figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
        return Candidate(run, run.proba[0], *figures, self.blocks.pairs(run))

    def _memory(self, candidate: Sequential) -> float:
        return memory_of(candidate.fit.mixture.expect(self.data), self.data)
