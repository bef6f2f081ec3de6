"""Linear and smooth experts along time.

Splits come from the usual moves, on blocks of consecutive rows that they take for groups. The search without
an order makes one more proposal, and stands unless time raises the evidence.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from deconfuse.core.chunks import Chunk, Source
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.core.timelines import (
    runs,
    usual_step,
)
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
from deconfuse.search.sequences.finish import finished, timelines
from deconfuse.search.sequences.memory import memory_of
from deconfuse.search.sequences.plateaus import with_plateau
from deconfuse.search.sequences.views import BLOCKS, Blocks

# Rows that hang together tell less, so the sample is this many times the usual one.
MORE_ROWS = 2
# A chain that gains this much evidence per row on its own experts needs no rival without an order.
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
    alone, onward = replace(rows, group=None, order=None), partial(_with_time, rows, pool, whole)
    found = penalised.fit(alone, sources, settings, progress, everything, onward)
    chain = found.mixture.chain or Chain(usual_step(pool))
    return replace(found, mixture=replace(found.mixture, chain=chain))


def _with_time(
    rows: Rows, pool: Chunk, whole: Chunk | Source, plain: PenalisedLearner, first: Search[Run]
) -> Search[Any]:
    """The search along time, or the `first` one, without the order, if that has about as much evidence."""
    learner = SequenceLearner(rows, plain, pool, whole)
    second = Search(learner).explored()
    if learner.settings.expert == "linear" and len(learner.allowed) == 1:
        # A given number of lines has few maxima, so a chain that clearly gains on its own lines has won.
        chosen = second.choice()
        alone = learner.alone.run(replace(chosen.fit.mixture, chain=None), 4)
        if chosen.evidence > alone.score + CLEAR + CLEAR_PER_ROW * learner.data.weight.sum():
            return second
    guide = learner.alone.run(first.explored().choice().fit.mixture, 3)
    if guide.mixture.n_domains > learner.single.mixture.n_domains:
        second.descend(learner.chained(guide.mixture))
        learner.grow(second)
    chosen = second.choice()
    return second if chosen.evidence + learner.memory(chosen) > guide.score + CLEAR else first


class SequenceLearner(Learner[Run]):
    tabulates = True

    def __init__(self, rows: Rows, plain: PenalisedLearner, pool: Chunk, whole: Chunk | Source) -> None:
        super().__init__(rows, replace(plain.settings, gate="constant", random_effects=None))
        settings, self.pool, self.whole, self.step = self.settings, pool, whole, usual_step(pool)
        lines = settings.expert == "linear"
        size = max(SAMPLE_ROWS[settings.expert], len(plain.data)) * (
            1 if lines and self.compares else MORE_ROWS
        )
        self.data = replace(runs(pool, size / len(pool), settings.seed + 1), dtype=np.float32)
        rng = np.random.default_rng(settings.seed)
        self.alone = replace(plain.fitter, data=self.data, rng=rng, settings=settings, record=Record())
        self.fitter, self.single = em.ChainFitter(**vars(self.alone)), self.alone.run(plain.single.mixture, 3)
        # Lines of a named family and number are the textbook's Markov regression.
        textbook = lines and settings.family != "auto" and min(self.allowed) == max(self.allowed) > 1
        self.correlated = not (textbook or isinstance(self.single.mixture.experts, GeneralisedExperts))
        self.memory, self._split = cache(self._memory), cache(self._best_split)
        self.blocks = Blocks(self.alone, self.single.mixture.experts.mean.basis.inputs, self.step)

    def fit(self, responsibilities: Floats) -> Sequential:
        blank = moves.loosened(self.single.mixture.domains([0] * len(responsibilities)))
        return self.chained(self.alone.restart(blank, responsibilities[None], self.single.inlier[0]))

    def chained(self, mixture: Mixture) -> Sequential:
        """From a fit of independent rows."""
        return self._candidate(self._enriched(self._started(mixture)))

    def explore(self, search: Moves[Run]) -> None:
        experts = self.single.mixture.experts
        run = self._enriched(self._started(self.single.mixture))
        if run.mixture.chain and run.mixture.chain.correlation is not None:
            # The scale and the curve of independent rows have followed their noise, and are slow to let go.
            lines = tuple(term for term in experts.mean.basis.terms if sum(1 + band for _, band in term) <= 1)
            straight = self._started(self.single.mixture.with_experts(mean=experts.mean.on(lines)))
            run = better(run, self._enriched(noise.choose_scale(self.fitter, straight)))
        self._plateaus(search, search.offer(self._candidate(run)).fit)
        timeless = tuple(t for t in experts.mean.basis.terms if not self.blocks.clocks & dict(t).keys())
        if len(timeless) < len(experts.mean.basis.terms) and run.mixture.n_domains < max(self.allowed):
            # A curve in time smooths a lasting change over, and leaves nothing to split.
            level = self._started(self.single.mixture.with_experts(mean=experts.mean.on(timeless)))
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
        start = self.alone.restart(
            moves.pooled(run.mixture).domains(order[kept]), proba[:, kept], run.inlier[0]
        )
        return self.chained(start)

    def judge(self, more: Sequential, fewer: Sequential) -> tuple[float, str]:
        # Memory in the noise counts for the rival, but for what the further domain leaves unexplained too.
        gain = more.evidence - fewer.evidence - max(self.memory(fewer) - self.memory(more), 0)
        # The usual conditions were fitted to independent groups, which blocks are if no noise is correlated.
        plain = (
            more.fit.mixture.chain and more.fit.mixture.chain.correlation is None and not self.memory(more)
        )
        first = plain and fewer.n_domains == self.single.mixture.n_domains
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
        """One after another, and each before the last has had time to bend towards the next."""
        while (
            self.correlated and self.settings.noise != "shared" and run.mixture.n_domains < max(self.allowed)
        ):
            if (grown := with_plateau(run.mixture, self.data, self.blocks.of_length(BLOCKS[0]))) is None:
                break
            fewer, run = run, self._started(grown, steps=4)
            if run.score < fewer.score + CLEAR:
                break
            search.offer(self._candidate(self._enriched(run)))

    def _started(self, mixture: Mixture, steps: int = 12) -> Run:
        """From a fit of independent rows or blocks."""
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
        run = self._plainer(fitter.settle(run.mixture, rounds=3))
        return fitter.note(noise.choose_tails(fitter, run), "chain")

    def _plainer(self, run: Run) -> Run:
        """Without correlated noise, and with one noise for all domains, where these have more evidence."""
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
        return self._from_blocks(candidate.fit, self.alone.revised)

    def _from_blocks(self, run: Run, revised: tuple[str, ...]) -> Sequential:
        return self._candidate(self._enriched(better(*map(self._started, self.blocks.splits(run, revised)))))

    def _candidate(self, run: Run) -> Sequential:
        figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
        return Candidate(run, run.proba[0], *figures, self.blocks.pairs(run))

    def _memory(self, candidate: Sequential) -> float:
        return memory_of(candidate.fit.mixture.expect(self.data), self.data)
