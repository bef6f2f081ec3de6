"""Splitting and comparing domains along time, on blocks of consecutive rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import logit

from deconfuse.core.chunks import Chunk
from deconfuse.core.timelines import block_numbers, gaps, in_blocks
from deconfuse.experts.irls.em import Run
from deconfuse.experts.irls.fitter import CLEAR, Fitter, grafted, strong_inputs
from deconfuse.experts.mixture import Mixture
from deconfuse.experts.penalised.basis import Inputs
from deconfuse.search import separation, verdict
from deconfuse.search.learner import SUREST, Pair
from deconfuse.search.penalised import moves
from deconfuse.search.penalised.shapes import released, with_every_input
from deconfuse.search.sequences.drift import switching_gain
from deconfuse.search.sequences.plateaus import kept_level, plateaus

# Splits are proposed on blocks of these numbers of times, where there are this many blocks.
BLOCKS, LEAST_BLOCKS = (6, 40), 12
# Two domains are also compared on blocks whose length is this share of the shorter mean spell, so that most
# blocks lie within one spell.
PURE = 0.25
# Where those blocks are at least this long, switches are also tested against a drift. Shorter spells may just
# be the shape of the noise.
LASTING = 4


class Blocks:
    """A timeline cut into blocks, which the search and the verdict without an order treat as groups."""

    def __init__(self, independent: Fitter, inputs: Inputs, step: float) -> None:
        self.independent, self.data, self.step = independent, independent.data, step
        self.monotone_inputs = _monotone_inputs(independent.data, inputs)
        self.of_length = cache(self._in_blocks)

    def splits(self, run: Run, revised: tuple[str, ...]) -> Iterator[Mixture]:
        """Proposals with one more domain: one for each length of block."""
        steps = int((gaps(self.data) != 0).sum())
        for length in [length for length in BLOCKS if length * LEAST_BLOCKS <= steps] or [1]:
            fitter, own = self.grouped(run, length)
            yield _split(replace(fitter, revised=revised), own)

    def _in_blocks(self, length: int) -> Chunk:
        return in_blocks(self.data, block_numbers(gaps(self.data), length, 2 * length * self.step))

    def grouped(self, run: Run, length: int) -> tuple[Fitter, Run]:
        """The fitter and the run without a chain, on blocks of this length."""
        data = self.of_length(length)
        proba = data.total(run.proba) / data.mass
        return replace(self.independent, data=data), replace(
            run, mixture=replace(run.mixture, chain=None), proba=proba
        )

    def pairs(self, run: Run) -> list[Pair]:
        """The verdict's statistics for each pair of domains, at the length of block that separates it best.

        Blocks are cut without regard to the fit.
        """
        assert run.mixture.chain is not None
        if run.mixture.n_domains == 1:
            return []
        spells = 1 / (1 - run.mixture.chain.transitions.diagonal())
        spells = np.minimum(spells, run.proba[0][:, gaps(self.data) != 0].sum(axis=1))
        lengths = 2 ** np.log2((PURE * spells).clip(1)).round().astype(int)
        best: dict[tuple[int, int], tuple[float, Pair]] = {}
        # Domains usually must overlap in the inputs. A plateau has passed that test already, and spells
        # cannot overlap in an input that is time itself.
        exempt = plateaus(run.mixture) | bool(
            self.monotone_inputs & set(strong_inputs(run.mixture.experts.mean))
        )
        shorter = np.sort(lengths)[:-1]
        for length in np.unique([*shorter, *(shorter + 1) // 2, 1])[::-1].tolist():
            for pair in separation.pairs(*self.grouped(run, length)):
                if exempt[[pair.a, pair.b]].any():
                    pair = replace(pair, statistics={**pair.statistics, "mixing": np.inf})
                if length <= lengths[[pair.a, pair.b]].min():
                    own = verdict.weakest([pair], verdict.AMPLE)[0], pair
                    best[pair.a, pair.b] = max(own, best.get((pair.a, pair.b), own))
            if length <= shorter[0] and all(log_odds > logit(SUREST) for log_odds, _ in best.values()):
                break
        uncorrelated = run.mixture.chain.correlation is None
        return [
            self._against_drift(run, pair)
            if uncorrelated and log_odds < logit(SUREST) and lengths[[pair.a, pair.b]].min() >= LASTING
            else pair
            for log_odds, pair in best.values()
        ]

    def _against_drift(self, run: Run, pair: Pair) -> Pair:
        """Correct the dip by a likelihood ratio of switches against a drift.

        Blocks that straddle a switch fill the dip between two domains, but do not affect this ratio.
        """
        gain = switching_gain(run, self.data, pair.a, pair.b)
        root = float(np.clip(np.sign(gain) * np.sqrt(2 * abs(gain)), -2, 10))  # on the scale of the dip
        dip = root if gain < -CLEAR else max(pair.statistics["dip"], root)
        return replace(pair, statistics={**pair.statistics, "dip": dip})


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


def _monotone_inputs(line: Chunk, inputs: Inputs) -> set[int]:
    """The inputs that only ever rise, or only fall, along each sequence: the order itself, or a counter."""
    steps = np.diff(line.x, axis=0)[gaps(line)[1:] > 0]
    return set(inputs.sources[(steps > 0).all(axis=0) | (steps < 0).all(axis=0)].tolist()) - {-1}
