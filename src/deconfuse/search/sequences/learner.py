"""Linear and smooth experts along time.

Splits come from the usual moves, on blocks of consecutive rows that they take for groups. The search without
an order makes one more proposal, and stands unless time raises the evidence.
"""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import logit

from deconfuse.core.chunks import Chunk, InMemory, Source
from deconfuse.core.rows import Floats, Ints, Rows
from deconfuse.core.settings import Progress, Settings
from deconfuse.core.threads import one_blas_thread
from deconfuse.core.timelines import (
    block_numbers,
    gaps,
    in_blocks,
    joined,
    runs,
    timeline,
    unit_of,
    usual_step,
)
from deconfuse.experts.chain.markov import FIRST_STAY, Chain
from deconfuse.experts.irls import noise
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.finish import KEPT_CELLS, MANY_ROWS, TOLERANCE, Data, with_errors
from deconfuse.experts.irls.fitter import CLEAR, Fitter, Record, better, grafted, strong_inputs
from deconfuse.experts.irls.start import SAMPLE_ROWS
from deconfuse.experts.mixture import Mixture, Solution
from deconfuse.experts.penalised.basis import Inputs
from deconfuse.experts.penalised.generalised import GeneralisedExperts
from deconfuse.experts.penalised.surface import Surface
from deconfuse.search import separation, verdict
from deconfuse.search.driver import Search
from deconfuse.search.learner import SUREST, Candidate, Final, Learner, Moves, Pair, gain_of
from deconfuse.search.penalised import learner as penalised
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.learner import PenalisedLearner
from deconfuse.search.penalised.shapes import BENDING_INPUTS, OPEN, released
from deconfuse.search.sequences import em
from deconfuse.search.sequences.drift import switching_gain
from deconfuse.search.sequences.errors import along_time
from deconfuse.search.sequences.memory import memory_of
from deconfuse.search.sequences.plateaus import kept_level, plateaus, with_plateau

# Rows that hang together tell less, so the sample is this many times the usual one.
MORE_ROWS = 2
# A chain that gains this much evidence per row on its own experts needs no rival without an order.
CLEAR_PER_ROW = 0.05
# Splits are proposed on blocks of these numbers of times, where there are this many blocks.
BLOCKS, LEAST_BLOCKS = (6, 40), 12
# Two domains are also compared on blocks of this share of the shorter one's spell, most of which are pure.
PURE = 0.25
# Where those blocks are this long, they are also compared with a drift. Shorter spells may shape the noise.
LASTING = 4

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


def refit(rows: Rows, mixture: Mixture, settings: Settings) -> Solution:
    """The same terms, noise model and chain, fitted to other rows."""
    assert mixture.chain is not None
    with one_blas_thread():
        mixture = replace(mixture, chain=replace(mixture.chain, end=None, unit=unit_of(rows)))
        mixture, run = finished(*timelines(rows, settings, None), mixture, settings)
    return Solution(mixture, run.converged, run.n_iter)


def timelines(rows: Rows, settings: Settings, everything: Source | None) -> tuple[Chunk, Chunk | Source]:
    """A pool of runs of rows, and all rows."""
    if everything is None:
        whole = timeline(rows, unit=unit_of(rows))
        if len(whole) <= MANY_ROWS:
            return whole, whole
        everything = InMemory(whole.split(), remember=len(whole) * (rows.x.shape[1] + 5) ** 2 < KEPT_CELLS)
    share = MANY_ROWS / everything.map_sum(len)
    return joined(everything.map_sum(partial(_runs, share, settings.seed))), everything


def _runs(share: float, seed: int, chunk: Chunk) -> list[Chunk]:
    return [runs(chunk, share, seed)]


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
        self._blocks = cache(self._in_blocks)
        self.clocks = _clocks(self.data, self.single.mixture.experts.mean.basis.inputs)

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
        timeless = tuple(t for t in experts.mean.basis.terms if not self.clocks & dict(t).keys())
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
            if (grown := with_plateau(run.mixture, self.data, self._blocks(BLOCKS[0]))) is None:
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
        steps = int((gaps(self.data) != 0).sum())
        lengths = [length for length in BLOCKS if length * LEAST_BLOCKS <= steps] or [1]
        views = (self._on_blocks(run, length) for length in lengths)
        tried = (self._started(_split(replace(fitter, revised=revised), own)) for fitter, own in views)
        return self._candidate(self._enriched(better(*tried)))

    def _in_blocks(self, length: int) -> Chunk:
        return in_blocks(self.data, block_numbers(gaps(self.data), length, 2 * length * self.step))

    def _on_blocks(self, run: Run, length: int) -> tuple[Fitter, Run]:
        data = self._blocks(length)
        proba = data.total(run.proba) / data.mass
        return replace(self.alone, data=data), replace(
            run, mixture=replace(run.mixture, chain=None), proba=proba
        )

    def _candidate(self, run: Run) -> Sequential:
        figures = float(run.log_likelihood[0]), run.score, float(run.n_parameters[0])
        return Candidate(run, run.proba[0], *figures, self._pairs(run))

    def _pairs(self, run: Run) -> list[Pair]:
        """Each as it is clearest: row by row, or in blocks. Blocks are cut without regard to the fit."""
        assert run.mixture.chain is not None
        if run.mixture.n_domains == 1:
            return []
        spells = 1 / (1 - run.mixture.chain.transitions.diagonal())
        spells = np.minimum(spells, run.proba[0][:, gaps(self.data) != 0].sum(axis=1))
        lengths = 2 ** np.log2((PURE * spells).clip(1)).round().astype(int)
        best: dict[tuple[int, int], tuple[float, Pair]] = {}
        # A plateau was found where the inputs do not tell, and that the time tells a spell is no flaw.
        untold = plateaus(run.mixture) | bool(self.clocks & set(strong_inputs(run.mixture.experts.mean)))
        shorter = np.sort(lengths)[:-1]
        for length in np.unique([*shorter, *(shorter + 1) // 2, 1])[::-1].tolist():
            for pair in separation.pairs(*self._on_blocks(run, length)):
                if untold[[pair.a, pair.b]].any():
                    pair = replace(pair, statistics={**pair.statistics, "mixing": np.inf})
                if length <= lengths[[pair.a, pair.b]].min():
                    own = verdict.weakest([pair], verdict.AMPLE)[0], pair
                    best[pair.a, pair.b] = max(own, best.get((pair.a, pair.b), own))
            if length <= shorter[0] and all(log_odds > logit(SUREST) for log_odds, _ in best.values()):
                break
        plain = run.mixture.chain.correlation is None
        return [
            self._against_drift(run, pair)
            if plain and log_odds < logit(SUREST) and lengths[[pair.a, pair.b]].min() >= LASTING
            else pair
            for log_odds, pair in best.values()
        ]

    def _against_drift(self, run: Run, pair: Pair) -> Pair:
        """Blocks that straddle a switch fill the gap, which this ratio of likelihoods still sees."""
        root = np.sqrt(2 * max(switching_gain(run, self.data, pair.a, pair.b), 0))
        return replace(
            pair, statistics={**pair.statistics, "dip": max(pair.statistics["dip"], min(root, 10))}
        )

    def _memory(self, candidate: Sequential) -> float:
        return memory_of(candidate.fit.mixture.expect(self.data), self.data)


def _split(fitter: Fitter, run: Run) -> Mixture:
    """With one more domain. Plateaus take no part, and stay as they are."""
    whole, others = released(run.mixture), np.flatnonzero(~plateaus(run.mixture)).tolist()
    if fitter.revised:
        whole = kept_level(whole.with_experts(mean=with_every_input(fitter, whole.experts.mean)), whole)
    run = replace(run, mixture=whole)
    if len(others) in (0, whole.n_domains):
        return moves.split(fitter, run, whole.n_domains + 1, force=True).mixture
    part = moves.split(*fitter.focus(run, others), len(others) + 1, force=True).mixture
    for name, surface in part.surfaces().items():
        whole = whole.with_surface(name, whole.surfaces()[name].on(surface.basis.terms))
    return grafted(whole, others, part)


def with_every_input(fitter: Fitter, mean: Surface) -> Surface:
    """Opposite functions cancel in a fit of both, which has then dropped their inputs."""
    inputs = mean.basis.inputs
    bands = (0, 1) if "mean" in fitter.revised and len(inputs.columns) <= BENDING_INPUTS else (0,)
    terms = filter(inputs.width, [((source, band),) for source in inputs.columns for band in bands])
    return mean.on(tuple(dict.fromkeys([*mean.basis.terms, *terms])), OPEN)


def _clocks(line: Chunk, inputs: Inputs) -> set[int]:
    """The inputs that only ever rise, or only fall, along each sequence: the order itself, or a counter."""
    steps = np.diff(line.x, axis=0)[gaps(line)[1:] > 0]
    return set(inputs.sources[(steps > 0).all(axis=0) | (steps < 0).all(axis=0)].tolist()) - {-1}


def finished(pool: Chunk, whole: Chunk | Source, mixture: Mixture, settings: Settings) -> tuple[Mixture, Run]:
    """The last fit, on all rows, and its mixture with errors."""
    smooth = settings.expert == "smooth" or len(pool) <= mixture.experts.mean.basis.size + 1
    tuned = not mixture.experts.log_variance.constant
    tol = (
        TOLERANCE["smooth" if smooth else "tuned" if tuned else "linear"]
        if settings.tol is None
        else settings.tol
    )
    if settings.family != "auto":
        mixture = mixture.with_experts(scale=mixture.experts.scale.unrounded(pool.y))
    run = em.run(whole, mixture if smooth else released(mixture), settings.max_iter, tol, smooth)
    if smooth and em.off_centre(run, pool):
        run = em.run(whole, run.mixture, settings.max_iter, tol, whiten=False)
    run = replace(run, mixture=released(run.mixture))
    return along_time(with_errors(Data(pool, None), run, settings), pool, run.rows.sum()), run
